"""Test plans: the commands that judge a change, and what each must show."""

import re
from functools import cached_property
from typing import Annotated

from msgspec import Meta, Struct, field

from traaviis.objects import ids, paths
from traaviis.objects.documents import Seconds, Variables, convert
from traaviis.objects.refusal import Refusal, UsageFault
from traaviis.substrates.repository.runners import RUNNERS
from traaviis.substrates.repository.runners.command_line import PYTHON, CommandLine
from traaviis.substrates.repository.runners.runner import Runner

DEFAULT_TIMEOUT = 600


_MAY_RUN_PYTHON = re.compile(rf"{PYTHON.pattern}|(ba|da|z)?sh|env|make|just|[tn]ox|coverage|.*/.*")


class Expectation(Struct):
    allowed_exit_codes: Annotated[list[int], Meta(min_length=1)]


class Command(CommandLine):
    """A test command, and what it must show."""

    timeout_seconds: Seconds = DEFAULT_TIMEOUT
    baseline: Expectation | None = None
    patched: Expectation | None = None
    fail_to_pass: list[str] | None = None
    pass_to_pass: list[str] | None = None
    left_out: list[str] | None = None

    @cached_property
    def id(self) -> str:
        return "cmd-" + ids.fingerprint({"tool": self.tool, "args": self.args, "cwd": self.cwd})[7:]

    @cached_property
    def runner(self) -> Runner:
        return next(runner for runner in RUNNERS if runner.claims(self))

    @property
    def is_judged_by_exit_code(self) -> bool:
        return not (self.runner.has_outcomes or self.fail_to_pass is not None or self.pass_to_pass)

    def expected_exit_codes(self, phase: str) -> list[int] | None:
        """Return the exit codes that a phase allows, or None if they do not count."""
        stated = self.baseline if phase == "baseline" else self.patched
        if stated:
            return stated.allowed_exit_codes
        return [0] if self.fail_to_pass is None else None


class _RunPolicy(Struct):
    environment: Variables = {}


class Plan(Struct):
    """A task's test commands, in order."""

    commands: Annotated[list[Command], Meta(min_length=1)]
    run_policy: _RunPolicy = field(default_factory=_RunPolicy)

    @property
    def tools(self) -> list[str]:
        """Return the logical tools. One with a slash is a file of the tree instead."""
        return sorted({command.tool for command in self.commands if "/" not in command.tool})


def read_plan(document: object, source: object) -> Plan:
    plan = convert(document, Plan, source, "PLAN_MALFORMED")
    for command in plan.commands:
        command.cwd = paths.normalize(command.cwd, source)
        if command.tool.startswith("/") or command.in_tree(command.tool) is None:
            raise _malformed(source, f"{command.tool} is neither a tool's name nor in the subject")
        if command.report and command.in_tree(command.report) in (None, "."):
            raise _malformed(source, f"the report {command.report} is outside the workspace")
        has_outcomes = command.runner.has_outcomes or _MAY_RUN_PYTHON.fullmatch(command.tool)
        if not (has_outcomes or command.is_judged_by_exit_code):
            cause = f"`fail_to_pass` and `pass_to_pass` need a `report` from {command.tool}"
            raise _malformed(source, cause)
    return plan


def _malformed(source: object, cause: str) -> Refusal:
    return UsageFault(
        "PLAN_MALFORMED",
        f"{source}: {cause}",
        "write `run` as a tool's name and its arguments; runners other than pytest, unittest, "
        "`python tests/runtests.py` and `python bin/test` give per-test outcomes "
        "through `report`, a JUnit XML file in the workspace",
    )
