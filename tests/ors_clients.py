"""Runs in the official clients' own environment. usage: ors_clients.py CLIENT URL NAME < CALLS"""

import json
import os
import sys
import time

client, url, name = sys.argv[1:]
os.environ["OPENREWARD_DISABLE_UPDATE_CHECK"] = "1"
os.environ["OPENREWARD_SESSION_URL"] = os.environ["OPENREWARD_API_URL"] = url
if client == "openreward":
    import openreward

    connection = openreward.OpenReward(api_key="test-key")
    environment = connection.environments.get(name, base_url=url)
else:
    import ors.client

    connection = ors.client.ORS(base_url=url, api_key="test-key")
    environment = connection.environment(name)

tasks = environment.list_tasks(os.environ.get("SPLIT", "test"))
task = next((each for each in tasks if each.task_spec.get("name") == os.getenv("TASK")), tasks[0])
with environment.session(task=task) as session:
    seen = {
        "prompt": session.get_prompt()[0].text,
        "tools": [tool.name for tool in session.list_tools()],
    }
    outputs, seen["seconds"] = [], []
    for tool, arguments in json.load(sys.stdin):
        began = time.perf_counter()
        outputs.append(session.call_tool(tool, arguments))
        seen["seconds"].append(time.perf_counter() - began)
last, seen["rewards"] = outputs[-1], [output.reward for output in outputs]
texts = [output.blocks[0].text for output in outputs]
print(
    json.dumps(
        {
            **seen,
            "texts": texts,
            "reward": last.reward,
            "finished": last.finished,
            **(last.metadata or {}),
        }
    )
)
