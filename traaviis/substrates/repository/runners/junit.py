"""Any command that writes the JUnit XML file which its `report` names."""

import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from traaviis.objects import files
from traaviis.substrates.repository.runners.command_line import CommandLine
from traaviis.substrates.repository.runners.probing import MAX_REPORT_BYTES, ProbeReport
from traaviis.substrates.repository.runners.runner import Runner


class JUnit(Runner):
    name = "junit"
    has_outcomes = True
    test_files = r".*[._-]test\.[cm]?[jt]sx? | .*\.spec\.[cm]?[jt]sx? | test(-.*)?\.[cm]?js"
    settings_files = r"(jest|vitest|ava)\.(config|setup)\.[^/]* | \.mocharc\.[^/]* | \.npmrc"

    def claims(self, command: CommandLine) -> bool:
        return bool(command.report)

    def outcomes(
        self, command: CommandLine, root: Path, probed: ProbeReport | None
    ) -> dict[str, str] | None:
        tests = _read(root, str(command.in_tree(command.report or "")))
        if tests and probed and probed.wrote_junit:
            tests |= _unwitnessed(tests, probed.tests)
        return tests


def _read(root: Path, path: str) -> dict[str, str] | None:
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
