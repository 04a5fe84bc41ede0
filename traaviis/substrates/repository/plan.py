"""Test plans: the commands that judge a change, and what each must show."""

import re
from functools import cached_property
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from traaviis.objects import ids, paths
from traaviis.objects.documents import Argument, Seconds, Variables, convert
from traaviis.objects.refusal import Refusal, UsageFault

DEFAULT_TIMEOUT = 600

type Runner = Literal["pytest", "unittest", "django", "sympy", "junit", "exit_code"]

# Projects' own test scripts, which have a probe when Python is given them by these paths.
SCRIPTS: dict[str, Runner] = {"tests/runtests.py": "django", "bin/test": "sympy"}

_PYTHON = re.compile(r"(python|pypy)[\d.]*")
_MAY_RUN_PYTHON = re.compile(rf"{_PYTHON.pattern}|(ba|da|z)?sh|env|make|just|[tn]ox|coverage|.*/.*")


class Expectation(Struct):
    allowed_exit_codes: Annotated[list[int], Meta(min_length=1)]


class Command(Struct, dict=True):
    tool: Annotated[str, Meta(pattern=r"\A[^\x00]+\Z")]
    args: list[Argument] = []
    cwd: str = "."
    timeout_seconds: Seconds = DEFAULT_TIMEOUT
    baseline: Expectation | None = None
    patched: Expectation | None = None
    fail_to_pass: list[str] | None = None
    pass_to_pass: list[str] | None = None
    report: str | None = None

    @cached_property
    def id(self) -> str:
        return "cmd-" + ids.fingerprint({"tool": self.tool, "args": self.args, "cwd": self.cwd})[7:]

    @cached_property
    def runner(self) -> Runner:
        """Say how per-test outcomes are had."""
        if self.tool in ("pytest", "py.test") or self.module_at("pytest") is not None:
            return "pytest"
        if self.report:
            return "junit"
        if self.module_at("unittest") is not None:
            return "unittest"
        at = self.script_at
        return "exit_code" if at is None else SCRIPTS[str(self.in_tree(self.args[at]))]

    @property
    def is_python(self) -> bool:
        return _PYTHON.fullmatch(self.tool) is not None

    @property
    def is_probed(self) -> bool:
        return self.runner not in ("junit", "exit_code")

    @property
    def is_judged_by_exit_code(self) -> bool:
        return self.runner == "exit_code" and self.fail_to_pass is None and not self.pass_to_pass

    @property
    def script_at(self) -> int | None:
        """Return where one of the `SCRIPTS` stands in the arguments of a Python command."""
        for at, word in enumerate(self.args if self.is_python else ()):
            if not word.startswith("-") and self.args[at - 1 : at] not in (["-W"], ["-X"]):
                return at if self.in_tree(word) in SCRIPTS else None
        return None

    def module_at(self, module: str) -> int | None:
        """Return where `-m MODULE` stands in the arguments of a Python command."""
        if not (self.is_python or self.tool == "coverage"):
            return None
        pairs = list(zip(self.args, self.args[1:], strict=False))
        return pairs.index(("-m", module)) if ("-m", module) in pairs else None

    def expected_exit_codes(self, phase: str) -> list[int] | None:
        """Return the exit codes that a phase allows, or None if they do not count."""
        stated = self.baseline if phase == "baseline" else self.patched
        if stated:
            return stated.allowed_exit_codes
        return [0] if self.fail_to_pass is None else None

    def in_tree(self, path: str) -> str | None:
        """Return the tree's path for one that is relative to this command's folder."""
        try:
            return paths.normalize(f"{self.cwd}/{path}", "") if path[:1] != "/" else None
        except Refusal:
            return None


class _RunPolicy(Struct):
    environment: Variables = {}


class Plan(Struct):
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
        has_outcomes = command.runner != "exit_code" or _MAY_RUN_PYTHON.fullmatch(command.tool)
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
