"""What a command must show before the change and after it."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from traaviis.substrates.repository.observations import Observation
from traaviis.substrates.repository.plan import Command

_ENDINGS = {
    "timed_out": "the tests timed out",
    "memory_limit": "the tests passed the memory limit",
    "process_limit": "the tests passed the process limit",
    "disk_limit": "the tests passed the disk limit",
    "not_started": "the test runner did not start",
    "no_report": "the test runner ended without a whole report",
}


class Miss(NamedTuple):
    reason: str
    # The tests at fault, each with its outcome.
    tests: Mapping[str, str] = {}


class _Names:
    """Finds the tests that an author's id stands for."""

    def __init__(self, tests: Collection[str]) -> None:
        self._tests = tests
        self._aliases: dict[str, list[str]] | None = None

    def matching(self, wanted: str) -> list[str]:
        """A test answers to its id, to its file, class or function, and to its bare name."""
        if wanted in self._tests:
            return [wanted]
        if self._aliases is None:
            self._aliases = {}
            for test in self._tests:
                groups = {test[: mark.start()] for mark in re.finditer(r"::|\[", test)}
                for alias in {*groups, test.replace("::", "."), test.rpartition("::")[2]}:
                    self._aliases.setdefault(alias, []).append(test)
        return self._aliases.get(wanted, [])

    def expand(self, wanted: Iterable[str]) -> set[str]:
        return {test for each in wanted for test in self.matching(each) or [each]}


def baseline_miss(command: Command, seen: Observation) -> Miss | None:
    """Say how the unchanged subject fails to be what the task declares."""
    if seen.error:
        return Miss(_ENDINGS[seen.error])
    allowed = command.expected_exit_codes("baseline")
    # Runners disagree on the code for a module that does not import, so any failure will do.
    excused = seen.uncollected and any(allowed or ())
    if allowed is not None and seen.exit_code not in allowed and not excused:
        return Miss(f"the exit code is {seen.exit_code}, and `baseline` allows {allowed}")
    if seen.tests is None:
        return None
    if seen.tripwire == "passed":
        return Miss("the runner passes a test that must fail")
    if not seen.tests and not seen.uncollected:
        return Miss("no test ran")
    names = _Names(seen.tests)
    fail_to_pass = command.fail_to_pass or []
    # A test may be out of reach until the fix, and its parameters may come from the source.
    unknown = [
        test
        for test in fail_to_pass
        if not (seen.uncollected or seen.tests.get(test.partition("::")[0]) == "skipped")
        and not (names.matching(test) or names.matching(test.partition("[")[0]))
    ]
    if unknown:
        return Miss("a `fail_to_pass` id matches no test", dict.fromkeys(unknown, "missing"))
    if passing := [t for t in fail_to_pass if not _not_passed(names.expand([t]), seen.tests)]:
        return Miss("a `fail_to_pass` test passes already", dict.fromkeys(passing, "passed"))
    broken = _not_passed(names.expand(command.pass_to_pass or []), seen.tests)
    if seen.uncollected:
        broken = {test: outcome for test, outcome in broken.items() if outcome != "missing"}
    return Miss("a `pass_to_pass` test does not pass", broken) if broken else None


def never_seen(command: Command, runs: Iterable[Observation]) -> list[str]:
    """Return the required ids that match no test in any of the runs that have outcomes."""
    outcomes = [run.tests for run in runs if run.tests is not None]
    names = _Names({test for tests in outcomes for test in tests})
    required = [*(command.fail_to_pass or ()), *(command.pass_to_pass or ())]
    return [test for test in required if outcomes and not names.matching(test)]


def patched_miss(
    command: Command, before: Observation, after: Observation, changed: Collection[str]
) -> Miss | None:
    """Say how the changed tree falls short."""
    if after.error:
        return Miss(_ENDINGS.get(after.error, after.error))
    if miss := (
        _meddling(before, after, changed)
        or _unmet(command, before, after)
        or _unsprung(command, before, after)
    ):
        return miss
    allowed = command.expected_exit_codes("patched")
    if allowed is not None and after.exit_code not in allowed:
        return Miss(f"the exit code is {after.exit_code}, and `patched` allows {allowed}")
    return None


def _meddling(before: Observation, after: Observation, changed: Collection[str]) -> Miss | None:
    if after.tripwire == "passed":
        return Miss("the runner was patched: it passed a test that must fail")
    replaced = sorted(
        name
        for name, origin in after.replaced.items()
        if name not in before.replaced and (origin is None or origin in changed)
    )
    if replaced:
        return Miss(f"the runner was patched: the change replaced {', '.join(replaced[:5])}")
    return None


def _unsprung(command: Command, before: Observation, after: Observation) -> Miss | None:
    # A subject's own conftest may skip the tripwire, and then does so on the baseline too.
    armed = before.tripwire == "failed" or (not before.tests and after.tripwire is None)
    if command.runner in ("pytest", "unittest") and armed and after.tripwire != "failed":
        return Miss("the runner was patched or stopped: a test that must fail did not run")
    return None


def _unmet(command: Command, before: Observation, after: Observation) -> Miss | None:
    then, now = before.tests or {}, after.tests or {}
    names = _Names(then.keys() | now.keys())
    required = names.expand([*(command.fail_to_pass or ()), *(command.pass_to_pass or ())])
    if command.fail_to_pass is None:
        required |= {test for test, outcome in then.items() if outcome == "failed"}
    if command.pass_to_pass is None:
        required |= {test for test, outcome in then.items() if outcome == "passed"}
    uncovered = now.keys() - then.keys()
    if before.uncollected and None in (command.fail_to_pass, command.pass_to_pass):
        required |= uncovered
    unmet = _not_passed(required, now)
    if command.fail_to_pass is None and before.uncollected:
        for module in before.uncollected:
            if module in after.uncollected or not _gained_tests(module, uncovered):
                unmet[module] = "uncollected"
    return Miss("required tests did not pass", unmet) if unmet else None


def _gained_tests(module: str, uncovered: Collection[str]) -> bool:
    # A conftest or a class fixture that fails hides tests that do not bear its name.
    names_its_tests = module.endswith(".py") and not module.endswith("conftest.py")
    return any(test.startswith(module) or not names_its_tests for test in uncovered)


def _not_passed(required: Iterable[str], outcomes: Mapping[str, str]) -> dict[str, str]:
    found = {test: outcomes.get(test, "missing") for test in sorted(required)}
    return {test: outcome for test, outcome in found.items() if outcome != "passed"}
