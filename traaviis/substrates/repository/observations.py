"""Running test commands over a changed tree, and reading what each one showed."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from traaviis.objects.refusal import Refusal, ToolUnavailable
from traaviis.objects.store import Transaction
from traaviis.objects.trees import Changes
from traaviis.sandbox.launch import Launch, LaunchFailed, Outcome
from traaviis.sandbox.workspace import Workspace
from traaviis.substrates.repository import bytecode
from traaviis.substrates.repository.changes import is_cache
from traaviis.substrates.repository.plan import Command, Plan
from traaviis.substrates.repository.prepared import PreparedTask
from traaviis.substrates.repository.runners.probing import Orders, Probed, ProbeReport, run_probed

MAX_LOG_BYTES = 256 << 10

_QUOTED_LINES = 15


class Observation(msgspec.Struct, omit_defaults=True):
    """What one command, or a grader, showed."""

    exit_code: int | None = None
    # Why there are no outcomes: `timed_out`, a limit, `not_started` or `no_report`.
    error: str | None = None
    tests: dict[str, str] | None = None
    report: ProbeReport | None = None
    # The test in which it hung or died. `(all)` is the loading of tests.
    stuck: str | None = None
    # On a baseline: the error, which is known to be the subject's own doing.
    halted: str | None = None
    # Files that were there before the command, and that it wrote to or removed.
    altered: list[str] = []
    # What a grader wrote, by the file's name.
    rewards: dict[str, float] = {}

    @property
    def reward(self) -> float | None:
        return self.rewards.get("reward.json", self.rewards.get("reward.txt"))

    @property
    def told(self) -> ProbeReport:
        return self.report or ProbeReport()

    @property
    def uncollected(self) -> list[str]:
        return self.told.uncollected

    @property
    def ending(self) -> object:
        """Return what a repeat must agree on, besides the tests' outcomes."""
        return self.exit_code, self.error, self.halted, self.uncollected, self.reward


class CommandRun(NamedTuple):
    """One run of a test command or a grader."""

    seen: Observation
    log: bytes = b""
    # How the machine changed meanwhile, if it did.
    disturbed: str | None = None


class Trial(NamedTuple):
    """How to run the tests once."""

    change: Changes
    orders: Orders
    transaction: Transaction
    # What time limits are multiplied by, on a machine that is that much slower than usual.
    slack: float = 1
    # In a plain copy, where files and folders can be renamed from anywhere.
    as_copy: bool = False


def run_plan(prepared: PreparedTask, plan: Plan, trial: Trial) -> list[CommandRun]:
    """Run the commands in order, in one fresh workspace."""
    imposed, runs = prepared.imposed, []
    for target in (b"", *(target.encode() for target in imposed.symlinks.values())):
        trial.transaction.put(target)
    hidden = {path: imposed.entry(path) for path in imposed.paths}
    with trial_workspace(prepared, trial, hidden) as (workspace, altered):
        for command in plan.commands:
            try:
                runs.append(_run(prepared, plan, command, workspace, trial))
            except LaunchFailed as failure:
                runs.append(CommandRun(Observation(error="not_started"), failure.cause.encode()))
            if runs[-1].seen.exit_code is None and trial.change:
                break
        reports = {command.in_tree(command.report) for command in plan.commands if command.report}
        runs[-1].seen.altered = [path for path in altered() if path not in reports]
        if not trial.change and bytecode.is_wanted(prepared) and all(map(_went_well, runs)):
            bytecode.keep(prepared, workspace)
    return runs


@contextlib.contextmanager
def trial_workspace(
    prepared: PreparedTask, trial: Trial, hidden: Changes
) -> Iterator[tuple[Workspace, Callable[[], list[str]]]]:
    """Lend a workspace that holds a change and hidden files, and a way to list what is altered."""
    laid = {**prepared.rebuilt(trial.change, trial.transaction), **hidden}
    start = prepared.start
    laid = {**bytecode.outdated(start, laid), **laid}
    with prepared.workspace(as_copy=trial.as_copy, for_tests=True) as workspace:
        workspace.lay(trial.transaction, *start.edits(laid))
        bytecode.lend(prepared, workspace, laid)
        rewritten = watch(workspace.root, list(hidden))

        def altered() -> list[str]:
            touched = workspace.touched(lambda path: is_cache(path) or not start.below(path))
            gone = (path for each in touched.cleared for path in (each, *start.below(each)))
            # pytest would load a new conftest that it finds on its way.
            steers = (path for path in touched.written if path.endswith("conftest.py"))
            own = {path for path in (*touched.written, *gone) if path in start}
            return sorted({*own, *steers} - laid.keys() | {*rewritten()})

        yield workspace, altered


def watch(root: Path, names: list[str]) -> Callable[[], list[str]]:
    """Return a way to list which of some files were written to, even if they were put back."""

    def stamp(path: str) -> object:
        with contextlib.suppress(OSError):
            status = os.lstat(f"{root}/{path}")
            return status.st_ino, status.st_ctime_ns, status.st_size
        return None

    before = {path: stamp(path) for path in names}
    return lambda: [path for path in names if stamp(path) != before[path]]


def observe(
    prepared: PreparedTask, launch: Launch, orders: Orders, *, direct: bool = False
) -> CommandRun:
    """Launch a command, and read what any Python test runner below it reports."""
    if direct or prepared.has_python:
        outcome, report, started, stuck = run_probed(
            prepared.sandbox, launch, orders, direct=direct
        )
    else:
        outcome, report, started, stuck = Probed(prepared.sandbox.run(launch), None, False, None)
    if outcome.exit_code is None:
        seen = Observation(error=outcome.termination, stuck=stuck)
    elif report:
        seen = Observation(outcome.exit_code, tests=dict(report.tests), report=report)
    elif started:
        seen = Observation(outcome.exit_code, "no_report", stuck=stuck)
    else:
        is_missing = direct or _runner_is_missing(outcome)
        seen = Observation(outcome.exit_code, "not_started" if is_missing else None)
    return CommandRun(seen, outcome.stdout + outcome.stderr, outcome.disturbed)


def last_lines(log: bytes) -> str:
    return "\n".join(log.decode(errors="replace").strip().splitlines()[-_QUOTED_LINES:])


def runner_missing(log: bytes) -> Refusal:
    said = " ".join(log.decode(errors="replace").split())[-400:]
    return ToolUnavailable(
        "TOOL_MISSING",
        f"the test runner did not start: {said}",
        "list it in the task's `requirements`, or install it on this machine",
    )


def _went_well(run: CommandRun) -> bool:
    return not (run.seen.error or run.disturbed)


def _run(
    prepared: PreparedTask, plan: Plan, command: Command, workspace: Workspace, trial: Trial
) -> CommandRun:
    toolchain = prepared.toolchain
    variables = prepared.preferring_the_workspace(plan.run_policy.environment)
    launch = Launch(
        [*toolchain.commands.get(command.tool, [command.tool]), *command.runner.arguments(command)],
        command.timeout_seconds * trial.slack,
        {"PYTHONHASHSEED": "0", **variables, "PATH": toolchain.path},
        workspace,
        command.cwd,
        toolchain.mounts,
        max_output=MAX_LOG_BYTES,
        keep_tail=True,
        tmp_in_workspace=trial.as_copy,
    )
    run = observe(prepared, launch, trial.orders, direct=command.runner.is_probed)
    if not run.seen.error:
        run.seen.tests = command.runner.outcomes(command, workspace.root, run.seen.report)
        if run.seen.tests is None and command.runner.has_outcomes:
            run.seen.error = "no_report"
    return run


def _runner_is_missing(outcome: Outcome) -> bool:
    """A shell exits 127, and Python 1 when `-m` finds nothing, just as a failing test would."""
    if outcome.exit_code == 127 and outcome.stderr.rstrip().endswith(b"not found"):
        return True
    complaint = re.match(rb"\S*(python|pypy)[\d.]*: No module named", outcome.stderr)
    return outcome.exit_code == 1 and not outcome.stdout and complaint is not None
