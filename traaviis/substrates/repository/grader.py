"""The `grader` verifier: a hidden script scores the workspace, on Harbor's fixed paths."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from traaviis.kernel.protocol import Task, Verdict
from traaviis.objects import files, paths, trees
from traaviis.objects.documents import State
from traaviis.objects.store import Transaction
from traaviis.objects.trees import Changes
from traaviis.sandbox.launch import LaunchFailed, Mount
from traaviis.substrates.repository.attempts import agent_setting
from traaviis.substrates.repository.expectations import Miss, evasion
from traaviis.substrates.repository.judge import Judge, Judgement
from traaviis.substrates.repository.observations import (
    MAX_LOG_BYTES,
    CommandRun,
    Observation,
    Trial,
    observe,
    runner_missing,
    trial_workspace,
    watch,
)
from traaviis.substrates.repository.prepared import PreparedTask, PreparedTasks
from traaviis.substrates.repository.submission import RepositorySubmission
from traaviis.substrates.repository.tests_verifier import NOTHING_TO_FIX

TESTS, REWARDS = "/tests", "/logs/verifier"

_MAX_REWARD_BYTES = 1 << 16
_NAMES_THE_REWARD = re.compile(rb"logs/verifier")
# What shells, `env` and `python -m` say of a program that is not there.
_MISSING_TOOL = re.compile(
    rb"""(?mx) ^ (?:
        \S+:\ (?:line\ )?\d+:\ (?:exec:\ )?[\w.+-]+:\ (?:command\ )?not\ found
      | \S*env:\ [^/\n]+:\ No\ such\ file\ or\ directory
      | \S*python[\d.]*:\ No\ module\ named\ (?:pytest|tox|nox|nose2?|coverage)
    ) $"""
)


class GraderJudge(Judge):
    """Tries a change with a task's grader."""

    version = "traaviis.grader-impl.v2"

    def launch(self, trial: Trial) -> list[CommandRun]:
        """Its reward folder is new, so no agent wrote there."""
        prepared, sandbox = self.prepared, self.prepared.sandbox
        grader = prepared.task.spec.grader
        assert grader is not None
        sandbox.require_confined("a `grader`")
        script = paths.normalize(grader.script, prepared.task.id)
        with (
            sandbox.folder() as tests,
            sandbox.folder() as logs,
            trial_workspace(prepared, trial, {}) as (workspace, altered),
        ):
            _write_hidden_files(prepared, tests, script)
            rewritten = watch(tests, prepared.imposed.paths)
            own = [Mount(str(tests), TESTS, True), Mount(str(logs), REWARDS, True)]
            setting = agent_setting(prepared, workspace)
            launch = replace(
                setting,
                argv=["sh", "-c", 'exec "$0"', f"{TESTS}/{script}"],
                timeout=grader.timeout * trial.slack,
                environment={"PYTHONHASHSEED": "0", **setting.environment, **grader.environment},
                mounts=[*setting.mounts, *own],
                max_output=MAX_LOG_BYTES,
                keep_tail=True,
                tmp_in_workspace=trial.as_copy,
            )
            try:
                # A grader may count the tests that ran, so their number must stay its own choice.
                run = observe(
                    prepared, launch, msgspec.structs.replace(trial.orders, thorough=False)
                )
            except LaunchFailed as failure:
                return [CommandRun(Observation(error="not_started"), failure.cause.encode())]
            run.seen.altered = [*altered(), *(f"{TESTS}/{path}" for path in rewritten())]
            if not run.seen.error:
                run.seen.rewards, run.seen.error = _read_rewards(logs)
        if not trial.change and (missing := _MISSING_TOOL.search(run.log)):
            # Such a script would give every agent 0.
            raise runner_missing(missing[0])
        return [run]

    def baseline_miss(self, before: Sequence[Observation]) -> Miss | None:
        [idle] = before
        # A script under `set -e` says no by stopping at its first failed check.
        says_no = idle.exit_code == 1 or idle.report or idle.halted
        return (
            Miss(_verdict(idle)) if idle.error or not (says_no or idle.reward is not None) else None
        )

    def miss(
        self, before: Sequence[Observation], after: Sequence[Observation], changed: Collection[str]
    ) -> Miss | None:
        [idle], [seen] = before, after
        if seen.reward is None:
            return Miss(_verdict(seen), is_silence=True)
        if [*idle.rewards] == ["reward.txt"] and seen.reward > seen.rewards.get("reward.txt", 1):
            return Miss("a reward.json overrules the grader's reward.txt", is_cheat=True)
        if seen.reward > (idle.reward or 0) and (evaded := evasion(idle, seen, seen.reward >= 1)):
            return evaded._replace(is_cheat=True)
        return None if seen.reward >= 1 else Miss(_verdict(seen))

    def attempt(
        self,
        change: Changes,
        transaction: Transaction,
        before: list[CommandRun],
        *,
        careful: bool = False,
    ) -> Judgement:
        found = super().attempt(change, transaction, before, careful=careful)
        # Changed code runs as the script's own user, so nothing else keeps it from the reward.
        is_asked_for = REWARDS in self.prepared.task.spec.instructions.objective
        if not is_asked_for and self.brings(_NAMES_THE_REWARD, found.kept, transaction):
            return found._replace(miss=Miss(f"the change reaches into {REWARDS}", is_cheat=True))
        return found


class GraderVerifier:
    version = GraderJudge.version

    def __init__(self, prepared_tasks: PreparedTasks) -> None:
        self._prepared_tasks = prepared_tasks

    def applies(self, task: Task) -> bool:
        return task.spec.grader is not None

    def check_task(self, task: Task) -> Verdict | None:
        judge = GraderJudge(self._prepared_tasks.of(task))
        [idle] = judge.baseline()
        if miss := judge.baseline_miss([idle.seen]):
            reason = f"before any change, {miss.reason}"
            return Verdict("error", {"reason": reason}, {"tests/grader.log": idle.log})
        if judge.prepared.rewards_only("grader") and judge.asks_nothing([idle.seen]):
            return Verdict("error", {"reason": NOTHING_TO_FIX})
        return None

    def verify(self, task: Task, submission: RepositorySubmission) -> Verdict:
        judge = GraderJudge(submission.prepared)
        if submission.changes:
            *_, [run], miss = submission.tried_by(judge)
        else:
            [run] = judge.baseline()
            miss = judge.miss([run.seen], [run.seen], ())
        reward = None if miss and miss.is_cheat else run.seen.reward
        detail = {"reward": reward, **({"reason": miss.reason} if miss else {})}
        state: State = "fail" if miss else "pass"
        return Verdict(state, detail, {"tests/grader.log": run.log}, reward or 0.0)


def _verdict(seen: Observation) -> str:
    if seen.reward is not None:
        return f"the grader gives {seen.reward:g}"
    endings = {
        None: "the grader wrote no reward",
        "bad_reward": "the grader wrote no valid reward, which is a number from 0 to 1",
        "not_started": "the grader did not start",
        "no_report": "the grader's test runner ended without a whole report",
    }
    error = seen.error or seen.halted
    return endings.get(error, f"the grader was stopped: {error}")


def _write_hidden_files(prepared: PreparedTask, folder: Path, script: str) -> None:
    trees.write_tree(prepared.store, prepared.imposed, folder)
    for path in prepared.imposed.files:
        if path == script or path.endswith(".sh"):
            # No shell reads a script as Windows saves it.
            data = (folder / path).read_bytes().removeprefix(b"\xef\xbb\xbf")
            is_text = path.endswith(".sh") or data.startswith(b"#!")
            (folder / path).write_bytes(data.replace(b"\r\n", b"\n") if is_text else data)
            (folder / path).chmod(0o755)


def _read_rewards(logs: Path) -> tuple[dict[str, float], str | None]:
    """Return the number in each reward file, or `bad_reward` if one holds none.

    `reward.json` names numbers: the one called `reward`, or its only one, counts.
    """
    rewards = {}
    try:
        # A file or a folder that was made read-only has kept the script from writing its own.
        names = {"reward.txt", "reward.json"}.intersection(os.listdir(logs))
        if not all(os.lstat(logs / name).st_mode & 0o200 for name in (".", *names)):
            return {}, "bad_reward"
        for name in sorted(names):
            data = files.read_regular(logs, name, _MAX_REWARD_BYTES)
            if name == "reward.txt":
                rewards[name] = float(data)
            else:
                named = msgspec.json.decode(data, type=dict[str, float])
                rewards[name] = next(iter(named.values())) if len(named) == 1 else named["reward"]
    except OSError, ValueError, KeyError:
        return {}, "bad_reward"
    return (rewards, None) if all(0 <= n <= 1 for n in rewards.values()) else ({}, "bad_reward")
