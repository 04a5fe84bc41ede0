"""Time an official ORS client's steps, in its own environment.

usage: ors_client.py CLIENT URL NAME < INPUTS
"""

import json
import os
import sys
import time

client, url, name = sys.argv[1:]
os.environ["OPENREWARD_DISABLE_UPDATE_CHECK"] = "1"
os.environ["OPENREWARD_SESSION_URL"] = os.environ["OPENREWARD_API_URL"] = url
if client == "openreward":
    import openreward

    connection = openreward.OpenReward(api_key="unused")
    environment = connection.environments.get(name, base_url=url)
else:
    import ors.client

    connection = ors.client.ORS(base_url=url, api_key="unused")
    environment = connection.environment(name)

tasks = environment.list_tasks("test")
task = next((each for each in tasks if each.task_spec.get("name") == os.environ["TASK"]), tasks[0])
times = []
with environment.session(task=task) as session:
    for given in json.load(sys.stdin):
        began = time.perf_counter()
        session.call_tool("step", given)
        times.append(time.perf_counter() - began)
print(json.dumps(times))
