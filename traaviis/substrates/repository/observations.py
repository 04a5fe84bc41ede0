"""Running test commands over a changed tree, and reading what each one showed."""

import contextlib
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec

from traaviis.objects import files
from traaviis.objects.refusal import Refusal, ToolUnavailable
from traaviis.objects.store import Batch
from traaviis.objects.trees import Changes
from traaviis.sandbox.launch import Launch, LaunchFailed, Outcome
from traaviis.sandbox.workspace import Workspace
from traaviis.substrates.repository import bytecode
from traaviis.substrates.repository.changes import is_cache
from traaviis.substrates.repository.fixture import Fixture
from traaviis.substrates.repository.plan import SCRIPTS, Command, Plan
from traaviis.substrates.repository.probing import (
    MAX_REPORT_BYTES,
    PROBES,
    Orders,
    Probed,
    Report,
    run_probed,
)

MAX_LOG_BYTES = 256 << 10

_QUOTED_LINES = 15


class Observation(msgspec.Struct, omit_defaults=True):
    """What one command, or a grader, showed."""

    exit_code: int | None = None
    # Why there are no outcomes: `timed_out`, a limit, `not_started` or `no_report`.
    error: str | None = None
    tests: dict[str, str] | None = None
    report: Report | None = None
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
    def told(self) -> Report:
        return self.report or Report()

    @property
    def uncollected(self) -> list[str]:
        return self.told.uncollected

    @property
    def ending(self) -> object:
        """Return what a repeat must agree on, besides the tests' outcomes."""
        return self.exit_code, self.error, self.halted, self.uncollected, self.reward


class Run(NamedTuple):
    seen: Observation
    log: bytes = b""
    # How the machine changed meanwhile, if it did.
    disturbed: str | None = None


class Trial(NamedTuple):
    """How to run the tests once."""

    change: Changes
    orders: Orders
    batch: Batch
    # What time limits are multiplied by, on a machine that is that much slower than usual.
    slack: float = 1
    # In a plain copy, where files and folders can be renamed from anywhere.
    as_copy: bool = False


def run_plan(fixture: Fixture, plan: Plan, trial: Trial) -> list[Run]:
    """Run the commands in order, in one fresh workspace."""
    imposed, runs = fixture.imposed, []
    for target in (b"", *(target.encode() for target in imposed.symlinks.values())):
        trial.batch.put(target)
    hidden = {path: imposed.entry(path) for path in imposed.paths}
    with prepared(fixture, trial, hidden) as (workspace, altered):
        for command in plan.commands:
            try:
                runs.append(_run(fixture, plan, command, workspace, trial))
            except LaunchFailed as failure:
                runs.append(Run(Observation(error="not_started"), failure.cause.encode()))
            if runs[-1].seen.exit_code is None and trial.change:
                break
        reports = {command.in_tree(command.report) for command in plan.commands if command.report}
        runs[-1].seen.altered = [path for path in altered() if path not in reports]
        if not trial.change and bytecode.is_wanted(fixture) and all(map(_went_well, runs)):
            bytecode.keep(fixture, workspace)
    return runs


@contextlib.contextmanager
def prepared(
    fixture: Fixture, trial: Trial, hidden: Changes
) -> Iterator[tuple[Workspace, Callable[[], list[str]]]]:
    """Lend a workspace that holds a change and hidden files, and a way to list what is altered."""
    laid = {**fixture.rebuilt(trial.change, trial.batch), **hidden}
    start = fixture.start
    laid = {**bytecode.outdated(start, laid), **laid}
    with fixture.workspace(as_copy=trial.as_copy, for_tests=True) as workspace:
        workspace.lay(trial.batch, *start.edits(laid))
        bytecode.lend(fixture, workspace, laid)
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


def observe(fixture: Fixture, launch: Launch, orders: Orders, *, direct: bool = False) -> Run:
    """Launch a command, and read what any Python test runner below it reports."""
    if direct or fixture.has_python:
        outcome, report, started, stuck = run_probed(fixture.sandbox, launch, orders, direct=direct)
    else:
        outcome, report, started, stuck = Probed(fixture.sandbox.run(launch), None, False, None)
    if outcome.exit_code is None:
        seen = Observation(error=outcome.termination, stuck=stuck)
    elif report:
        seen = Observation(outcome.exit_code, tests=dict(report.tests), report=report)
    elif started:
        seen = Observation(outcome.exit_code, "no_report", stuck=stuck)
    else:
        is_missing = direct or _runner_is_missing(outcome)
        seen = Observation(outcome.exit_code, "not_started" if is_missing else None)
    return Run(seen, outcome.stdout + outcome.stderr, outcome.disturbed)


def last_lines(log: bytes) -> str:
    return "\n".join(log.decode(errors="replace").strip().splitlines()[-_QUOTED_LINES:])


def runner_missing(log: bytes) -> Refusal:
    said = " ".join(log.decode(errors="replace").split())[-400:]
    return ToolUnavailable(
        "TOOL_MISSING",
        f"the test runner did not start: {said}",
        "list it in the task's `requirements`, or install it on this machine",
    )


def _went_well(run: Run) -> bool:
    return not (run.seen.error or run.disturbed)


def _run(fixture: Fixture, plan: Plan, command: Command, workspace: Workspace, trial: Trial) -> Run:
    toolchain = fixture.toolchain
    variables = fixture.preferring_the_workspace(plan.run_policy.environment)
    arguments = _probed(command) if command.is_probed else command.args
    launch = Launch(
        [*toolchain.commands.get(command.tool, [command.tool]), *arguments],
        command.timeout_seconds * trial.slack,
        {"PYTHONHASHSEED": "0", **variables, "PATH": toolchain.path},
        workspace,
        command.cwd,
        toolchain.mounts,
        max_output=MAX_LOG_BYTES,
        keep_tail=True,
        tmp_in_workspace=trial.as_copy,
    )
    run = observe(fixture, launch, trial.orders, direct=command.is_probed)
    if command.runner == "junit" and not run.seen.error:
        tests = _junit_report(workspace.root, str(command.in_tree(command.report or "")))
        if tests and run.seen.told.wrote_junit:
            tests |= _unwitnessed(tests, run.seen.told.tests)
        run.seen.tests, run.seen.error = tests, "no_report" if tests is None else None
    return run


def _probed(command: Command) -> list[str]:
    probe = f"{PROBES.target}/_trvs_{command.runner}.py"
    if command.runner in SCRIPTS.values():
        return [*command.args[: command.script_at], probe, *command.args[command.script_at :]]
    at = command.module_at(command.runner)
    if at is None:
        return ["-p", "_trvs_pytest", *command.args]
    before, after = command.args[:at], command.args[at + 2 :]
    if command.runner == "unittest":
        return [*before, probe, *after]
    return [*before, "-m", "pytest", "-p", "_trvs_pytest", *after]


def _runner_is_missing(outcome: Outcome) -> bool:
    """A shell exits 127, and Python 1 when `-m` finds nothing, just as a failing test would."""
    if outcome.exit_code == 127 and outcome.stderr.rstrip().endswith(b"not found"):
        return True
    complaint = re.match(rb"\S*(python|pypy)[\d.]*: No module named", outcome.stderr)
    return outcome.exit_code == 1 and not outcome.stdout and complaint is not None


def _junit_report(root: Path, path: str) -> dict[str, str] | None:
    from defusedxml import ElementTree

    try:
        suites = ElementTree.fromstring(files.read_regular(root, path, MAX_REPORT_BYTES))
        os.truncate(root / path, 0)  # The next command may name the same report.
    except OSError, ValueError, LookupError, ElementTree.ParseError:
        return None
    tests: dict[str, str] = {}
    for case in suites.iter("testcase"):
        name = "::".join(filter(None, (case.get("classname"), case.get("name"))))
        marks = {child.tag for child in case}
        if any(child.get("message") == "collection failure" for child in case):
            continue  # To pytest, a module that it cannot import is a test.
        outcome = "skipped" if "skipped" in marks else "passed"
        if marks & {"failure", "error"}:
            outcome = "failed"
        # Where tests share a name, one that did not pass speaks for all.
        if tests.setdefault(name, outcome) == "passed":
            tests[name] = outcome
    return tests


def _unwitnessed(claimed: Mapping[str, str], witnessed: Mapping[str, str]) -> dict[str, str]:
    """Return as failed what pytest's JUnit file passes, and the probe did not see pass."""

    def own_name(test: str) -> str:
        # The two spell a test's file and class in different ways.
        head, bracket, case = test.partition("[")
        return head.rpartition("::")[2] + bracket + case

    claims, seen = (
        Counter(own_name(test) for test in tests if tests[test] == "passed")
        for tests in (claimed, witnessed)
    )
    excess = claims - seen
    return {test: "failed" for test in claimed if own_name(test) in excess}
