"""The same episodes under Inspect AI. Prints the seconds that `eval` took, less all imports.

usage: inspect_peer.py SAMPLES AT_A_TIME SUBJECT AGENT_SCRIPT TEST_SCRIPT

SUBJECT is a folder, whose files each sample gets, or an archive, which each sample unpacks.
"""

import sys
import tempfile
import time
from pathlib import Path

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Score, accuracy, scorer
from inspect_ai.solver import solver
from inspect_ai.util import sandbox

samples, at_a_time, subject, agent_script, test_script = sys.argv[1:]


@solver
def shell_agent():
    async def solve(state, generate):
        await sandbox().exec(["sh", "-c", agent_script])
        return state

    return solve


@scorer(metrics=[accuracy()])
def shell_test():
    async def score(state, target):
        return Score(value=float((await sandbox().exec(["sh", "-c", test_script])).success))

    return score


if Path(subject).is_dir():
    given = {"files": {file.name: str(file) for file in Path(subject).iterdir()}}
else:
    given = {"setup": f"#!/bin/sh\ntar xzf {subject} --strip-components=1\n"}

dataset = [Sample(input="Answer.", **given) for _ in range(int(samples))]
task = inspect_ai.Task(dataset, solver=shell_agent(), scorer=shell_test(), sandbox="local")
with tempfile.TemporaryDirectory() as logs:
    began = time.perf_counter()
    [log] = inspect_ai.eval(
        task,
        model="mockllm/model",
        display="none",
        log_dir=logs,
        log_realtime=False,
        max_samples=int(at_a_time),
    )
    elapsed = time.perf_counter() - began
assert log.results.scores[0].metrics["accuracy"].value == 1
print(elapsed)
