"""Running a plan's commands over a changed tree, and reading what each one showed."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from traaviis.objects import files
from traaviis.objects.refusal import Refusal, ToolUnavailable
from traaviis.objects.store import Batch
from traaviis.objects.trees import Changes
from traaviis.sandbox.launch import WORKSPACE, Launch, LaunchFailed, Outcome
from traaviis.sandbox.supervise import memory_file
from traaviis.sandbox.workspace import Workspace
from traaviis.substrates.repository import bytecode
from traaviis.substrates.repository.bytecode import PROBES
from traaviis.substrates.repository.fixture import Fixture
from traaviis.substrates.repository.plan import SCRIPTS, Command, Plan

MAX_REPORT_BYTES = 64 << 20
MAX_LOG_BYTES = 256 << 10

_SIGNATURE_BYTES = 64
_QUOTED_LINES = 15


class Observation(msgspec.Struct, omit_defaults=True):
    """What one command showed. All of it repeats from run to run."""

    exit_code: int | None = None
    # Why there are no outcomes: `timed_out`, a limit, `not_started` or `no_report`.
    error: str | None = None
    tests: dict[str, str] | None = None
    # The first line of a test's docstring, which unittest prints in place of its id.
    titles: dict[str, str] = {}
    uncollected: list[str] = []
    # The top-level modules for want of which those could not be imported.
    missing_modules: list[str] = []
    tripwire: str | None = None
    # Parts of the runner that were replaced, each with the tree's file that did it, if known.
    replaced: dict[str, str | None] = {}


def run_plan(
    fixture: Fixture, plan: Plan, change: Changes, batch: Batch
) -> list[tuple[Command, Observation, bytes]]:
    """Run the commands in order, in one fresh workspace. Return each with its log."""
    imposed = fixture.imposed
    for target in (b"", *(target.encode() for target in imposed.symlinks.values())):
        batch.put(target)
    hidden = {path: imposed.entry(path) for path in imposed.paths}
    laid = {**fixture.rebuilt(change, batch), **hidden}
    laid = {**bytecode.outdated(fixture.start, laid), **laid}

    def run_all(as_copy: bool) -> Iterator[tuple[Command, Observation, bytes]]:
        with fixture.workspace(as_copy=as_copy) as workspace:
            workspace.lay(batch, *fixture.start.edits(laid))
            bytecode.lend(fixture, workspace, laid)
            for command in plan.commands:
                try:
                    observation, log = _run(fixture, plan, command, workspace)
                except LaunchFailed as failure:
                    observation, log = Observation(error="not_started"), failure.cause.encode()
                yield command, observation, log
                if observation.exit_code is None:
                    return
            if not change and bytecode.is_wanted(fixture):
                bytecode.keep(fixture, workspace)

    results = list(run_all(as_copy=False))
    if any(fixture.sandbox.was_tripped_by_overlay(log) for _, _, log in results):
        return list(run_all(as_copy=True))
    return results


def last_lines(log: bytes) -> str:
    return "\n".join(log.decode(errors="replace").strip().splitlines()[-_QUOTED_LINES:])


def runner_missing(log: bytes) -> Refusal:
    said = " ".join(log.decode(errors="replace").split())[-400:]
    return ToolUnavailable(
        "TOOL_MISSING",
        f"the test runner did not start: {said}",
        "list it in the task's `requirements`, or install it on this machine",
    )


def _run(
    fixture: Fixture, plan: Plan, command: Command, workspace: Workspace
) -> tuple[Observation, bytes]:
    toolchain = fixture.toolchain
    variables = fixture.preferring_the_workspace(plan.run_policy.environment)
    environment = {"PYTHONHASHSEED": "0", **variables, "PATH": toolchain.path}
    arguments, mounts, descriptors = command.args, toolchain.mounts, []
    key = os.urandom(32)
    with contextlib.ExitStack() as stack:
        if command.is_probed:
            descriptors.append(memory_file(key))
            stack.callback(os.close, descriptors[0])
            environment["TRVS_REPORT_FD"] = str(descriptors[0])
            searched = [environment.get("PYTHONPATH"), PROBES.target]
            environment["PYTHONPATH"] = ":".join(filter(None, searched))
            arguments, mounts = _probed(command), [*mounts, PROBES]
        outcome = fixture.sandbox.run(
            Launch(
                [*toolchain.commands.get(command.tool, [command.tool]), *arguments],
                command.timeout_seconds,
                environment,
                workspace,
                command.cwd,
                mounts,
                descriptors=descriptors,
                max_output=MAX_LOG_BYTES,
                keep_tail=True,
            )
        )
        if outcome.exit_code is None:
            observation = Observation(error=outcome.termination)
        elif _runner_is_missing(outcome):
            observation = Observation(error="not_started")
        elif descriptors:
            observation = _signed_report(descriptors[0], key, workspace)
        elif command.report:
            observation = _junit_report(workspace.root, str(command.in_tree(command.report)))
        else:
            observation = Observation()
    observation.exit_code = outcome.exit_code
    return observation, outcome.stdout + outcome.stderr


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


def _signed_report(channel: int, key: bytes, workspace: Workspace) -> Observation:
    data = os.pread(channel, min(os.fstat(channel).st_size, MAX_REPORT_BYTES), 0)
    if data == key:
        return Observation(error="not_started")
    signature, body = data[:_SIGNATURE_BYTES], data[_SIGNATURE_BYTES:]
    try:
        if hashlib.blake2b(body, key=key).digest() != signature:
            raise ValueError("unsigned")
        observation = msgspec.json.decode(body, type=Observation)
    except ValueError, RecursionError:
        return Observation(error="no_report")
    roots = (f"{WORKSPACE}/", f"{workspace.root}/")
    observation.replaced = {
        name: origin and origin.removeprefix(roots[0]).removeprefix(roots[1])
        for name, origin in observation.replaced.items()
        if origin is None or origin.startswith(roots)
    }
    observation.error, observation.tests = None, observation.tests or {}
    return observation


def _junit_report(root: Path, path: str) -> Observation:
    from defusedxml import ElementTree

    try:
        suites = ElementTree.fromstring(files.read_regular(root, path, MAX_REPORT_BYTES))
        os.truncate(root / path, 0)  # The next command may name the same report.
    except OSError, ValueError, LookupError, ElementTree.ParseError:
        return Observation(error="no_report")
    tests: dict[str, str] = {}
    for case in suites.iter("testcase"):
        name = "::".join(filter(None, (case.get("classname"), case.get("name"))))
        marks = {child.tag for child in case}
        outcome = "skipped" if "skipped" in marks else "passed"
        if marks & {"failure", "error"}:
            outcome = "failed"
        # Where tests share a name, one that did not pass speaks for all.
        if tests.setdefault(name, outcome) == "passed":
            tests[name] = outcome
    return Observation(tests=tests)
