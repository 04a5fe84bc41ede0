"""The `grader` verifier: a hidden script scores the workspace, on Harbor's fixed paths."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from traaviis.kernel.protocol import Task, Verdict
from traaviis.objects import files, paths, trees
from traaviis.objects.documents import State
from traaviis.objects.once import Once
from traaviis.objects.store import Batch
from traaviis.objects.trees import Changes
from traaviis.sandbox.launch import LaunchFailed, Mount
from traaviis.substrates.problems import Problem, Solution
from traaviis.substrates.repository.checking import as_change
from traaviis.substrates.repository.fixture import Fixture, Fixtures
from traaviis.substrates.repository.observations import MAX_LOG_BYTES, runner_missing
from traaviis.substrates.repository.runner import agent_setting
from traaviis.substrates.repository.submission import RepositorySubmission

TESTS = "/tests"

_MAX_REWARD_BYTES = 1 << 16
_Number = Annotated[float, msgspec.Meta(ge=-1e9, le=1e9)]
_MISSING_TOOL = re.compile(rb"(?m)^/tests/\S+: line \d+: [\w.+-]+: command not found$")


class Grade(NamedTuple):
    reward: float | None
    # Why there is no reward.
    fault: str | None
    log: bytes

    @property
    def passes(self) -> bool:
        return (self.reward or 0) >= 1

    def __str__(self) -> str:
        return self.fault or f"the grader gives {self.reward:g}"


class GraderVerifier:
    version = "traaviis.grader-impl.v1"

    def __init__(self, fixtures: Fixtures) -> None:
        self._fixtures = fixtures
        self._idle: Once[Grade] = Once(keep=256)

    def applies(self, task: Task) -> bool:
        return task.spec.grader is not None

    def check_fixture(self, task: Task) -> Verdict | None:
        self._idle_grade(self._fixtures.of(task))
        return None

    def verify(self, task: Task, submission: RepositorySubmission) -> Verdict:
        fixture, change = submission.fixture, submission.changes
        found = grade(fixture, change, submission.batch) if change else self._idle_grade(fixture)
        detail = {"reward": found.reward, **({} if found.passes else {"reason": str(found)})}
        state: State = "pass" if found.passes else "fail"
        return Verdict(state, detail, {"tests/grader.log": found.log}, found.reward or 0.0)

    def _idle_grade(self, fixture: Fixture) -> Grade:
        return self._idle.get(fixture.baseline_key, lambda: idle_grade(fixture))


def idle_grade(fixture: Fixture) -> Grade:
    """Grade the unchanged subject. A script that lacks a program would give every agent 0."""
    found = grade(fixture, {}, Batch(fixture.store))
    if missing := _MISSING_TOOL.search(found.log):
        raise runner_missing(missing[0])
    return found


def grade(fixture: Fixture, change: Changes, batch: Batch) -> Grade:
    """Run the script over a change. Its reward folder is new, so no agent wrote there."""
    grader, sandbox = fixture.task.spec.grader, fixture.sandbox
    assert grader is not None
    sandbox.require_confined("a `grader`")
    script = paths.normalize(grader.script, fixture.task.id)
    with sandbox.folder() as tests, sandbox.folder() as logs, fixture.workspace() as workspace:
        trees.write_tree(fixture.store, fixture.imposed, tests)
        workspace.lay(batch, *fixture.start.edits(fixture.rebuilt(change, batch)))
        own = [Mount(str(tests), TESTS, True), Mount(str(logs), "/logs/verifier", True)]
        setting = agent_setting(fixture, workspace)
        launch = replace(
            setting,
            argv=["sh", "-c", 'chmod +x "$0" && exec "$0"', f"{TESTS}/{script}"],
            timeout=grader.timeout,
            environment={**setting.environment, **grader.environment},
            mounts=[*setting.mounts, *own],
            max_output=MAX_LOG_BYTES,
            keep_tail=True,
        )
        try:
            outcome = sandbox.run(launch)
        except LaunchFailed:
            if not change:
                raise
            return Grade(None, "the grader did not start", b"")
        log = outcome.stdout + outcome.stderr
        if outcome.exit_code is None:
            return Grade(None, f"the grader was stopped: {outcome.termination}", log)
        reward = _read_reward(logs)
    return Grade(reward, None if reward is not None else "the grader wrote no valid reward", log)


def check_grader(fixture: Fixture, solution: Solution, repeat: int) -> Iterator[Problem]:
    if fixture.task.spec.grader is None:
        return
    batch = Batch(fixture.store)
    change = as_change(fixture, solution, batch)
    idle = [idle_grade(fixture) for _ in range(repeat)]
    solved = [grade(fixture, change, batch) for _ in range(repeat) if isinstance(change, dict)]
    if any(len({each.reward for each in grades}) > 1 for grades in (idle, solved)):
        yield Problem("FLAKY", "the grader's reward changes between repeats")
    if idle[0].passes:
        yield Problem("NOTHING_PASSES", f"doing nothing passes: {idle[0]}")
    elif solved and not solved[0].passes:
        log = solved[0].log.decode(errors="replace")[-1500:].strip()
        yield Problem("SOLUTION_FAILS", f"the solution fails: {solved[0]}", log=log)
    elif not solved and idle[0].fault:
        yield Problem("BASELINE_MISS", f"before any change, {idle[0]}")


def _read_reward(logs: Path) -> float | None:
    """`reward.json` wins. It names numbers: the one called `reward`, or its only one, counts."""
    logs.chmod(0o700)
    name = "reward.json" if (logs / "reward.json").exists() else "reward.txt"
    try:
        data = files.read_regular(logs, name, _MAX_REWARD_BYTES)
        if name == "reward.txt":
            return msgspec.convert(float(data), _Number)
        named = msgspec.json.decode(data, type=dict[str, _Number])
    except OSError, ValueError:
        return None
    return next(iter(named.values())) if len(named) == 1 else named.get("reward")
