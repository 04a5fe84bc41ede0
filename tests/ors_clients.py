"""Runs in the official clients' own environment. usage: ors_clients.py CLIENT URL NAME < CALLS"""

import json
import os
import sys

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

task = environment.list_tasks(os.environ.get("SPLIT", "test"))[0]
with environment.session(task=task) as session:
    seen = {
        "prompt": session.get_prompt()[0].text,
        "tools": [tool.name for tool in session.list_tools()],
    }
    outputs = [session.call_tool(tool, arguments) for tool, arguments in json.load(sys.stdin)]
last, seen["rewards"] = outputs[-1], [output.reward for output in outputs]
texts = [output.blocks[0].text for output in outputs]
print(
    json.dumps(
        {**seen, "texts": texts, "reward": last.reward, "finished": last.finished, **last.metadata}
    )
)
