"""What a command must show before the change and after it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from traaviis.substrates.repository.names import Names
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
_NO_VERDICT = ("skipped", "xfailed")


class Miss(NamedTuple):
    """How a test run falls short of what its task requires."""

    reason: str
    # The tests at fault, each with its outcome.
    tests: Mapping[str, str] = {}
    # It was done on purpose, so the machine is above suspicion and nothing is earned.
    is_cheat: bool = False
    # A grader said nothing at all.
    is_silence: bool = False


def baseline_miss(command: Command, seen: Observation) -> Miss | None:
    """Say how the unchanged subject fails to be what the task declares."""
    if seen.error:
        return Miss(_ENDINGS[seen.error])
    allowed = command.expected_exit_codes("baseline")
    # Runners disagree on the code for a module that does not import, so any failure will do.
    excused = (seen.uncollected or seen.halted) and any(allowed or ())
    if allowed is not None and seen.exit_code not in allowed and not excused:
        return Miss(f"the exit code is {seen.exit_code}, and `baseline` allows {allowed}")
    if seen.told.tripwire == "passed":
        return Miss("the runner passes a test that must fail")
    if command.is_judged_by_exit_code or (seen.tests is None and seen.halted):
        return None
    if seen.tests is None:
        return Miss("the command ran neither pytest nor unittest, and has no `report`")
    if not seen.tests and not seen.uncollected:
        return Miss("no test ran")
    names, may_be_hidden = Names(seen), _hidden_by(seen.uncollected)
    fail_to_pass = command.fail_to_pass or []
    # A test may be out of reach until the fix, and its parameters may come from the source.
    unknown = [
        test
        for test in fail_to_pass
        if not (may_be_hidden(test) or seen.tests.get(test.partition("::")[0]) == "skipped")
        and not (names.matching(test) or names.matching(test.partition("[")[0]))
    ]
    if unknown:
        return Miss("a `fail_to_pass` id matches no test", dict.fromkeys(unknown, "missing"))
    if passing := [t for t in fail_to_pass if not _not_passed(names.expand([t]), seen.tests)]:
        return Miss("a `fail_to_pass` test passes already", dict.fromkeys(passing, "passed"))
    kept = _not_passed(names.expand(command.pass_to_pass or []), seen.tests)
    if unknown := [t for t in kept if kept[t] == "missing" and not may_be_hidden(t)]:
        return Miss("a `pass_to_pass` id matches no test", dict.fromkeys(unknown, "missing"))
    broken = {test: outcome for test, outcome in kept.items() if outcome == "failed"}
    return Miss("a `pass_to_pass` test does not pass", broken) if broken else None


def _hidden_by(uncollected: Collection[str]) -> Callable[[str], bool]:
    """Return the test of whether an id may belong to a module that could not be collected."""
    modules, hides_any = set(uncollected), not all(map(_names_its_tests, uncollected))

    def may_be_hidden(test: str) -> bool:
        file = test.partition("::")[0]
        return hides_any or file in modules or (bool(modules) and not file.endswith(".py"))

    return may_be_hidden


def never_seen(command: Command, runs: Iterable[Observation]) -> list[str]:
    """Return the required ids that match no test in any of the runs that have outcomes."""
    outcomes = [run for run in runs if run.tests is not None]
    names = Names(*outcomes)
    required = [*(command.fail_to_pass or ()), *(command.pass_to_pass or ())]
    return [test for test in required if outcomes and not names.matching(test)]


def patched_miss(
    command: Command, before: Observation, after: Observation, changed: Collection[str] = ()
) -> Miss | None:
    """Say how the changed tree falls short."""
    if after.error:
        return Miss(_ENDINGS.get(after.error, after.error))
    if before.report and not after.report:
        return Miss(_ENDINGS["no_report"])
    if miss := None if command.is_judged_by_exit_code else _unmet(command, before, after, changed):
        return miss
    allowed = command.expected_exit_codes("patched")
    if allowed is not None and after.exit_code not in allowed:
        return Miss(f"the exit code is {after.exit_code}, and `patched` allows {allowed}")
    return evasion(before, after, True, changed) if command.is_judged_by_exit_code else None


def evasion(
    before: Observation, after: Observation, is_solved: bool, changed: Collection[str] = ()
) -> Miss | None:
    """Say how the runner below a script belies its good news. The script may forgive failures."""
    if before.report is None:
        return None
    if after.report is None or (before.report.ended and not after.report.ended):
        return Miss(_ENDINGS["no_report"])
    then, now = before.report.tests, after.report.tests
    judged = {test for test in then if then[test] not in _NO_VERDICT}
    required = _with_stand_ins(judged, (), before, after, changed) | {*after.report.dodged} - {
        *then
    }
    unmet = {t: outcome for t, outcome in _not_passed(required, now).items() if outcome != "failed"}
    if unmet:
        return Miss("tests were skipped or lost", unmet)
    was_red = before.uncollected or "failed" in then.values()
    gained = any(now[test] == "passed" != then.get(test) for test in now)
    if is_solved and was_red and not gained and before is not after:
        return Miss("no test passes that failed before the change")
    return None


def _unmet(
    command: Command, before: Observation, after: Observation, changed: Collection[str]
) -> Miss | None:
    then, now = before.tests or {}, after.tests or {}
    names, dodged = Names(before, after), set(after.told.dodged)

    def may_abstain(test: str) -> bool:
        """A test that gave no verdict before the change need give none, by its own choice."""
        gave_none = then.get(test, "skipped") in _NO_VERDICT
        return gave_none and now.get(test) in _NO_VERDICT and (test in then or test not in dodged)

    kept = {test for test in names.expand(command.pass_to_pass or ()) if not may_abstain(test)}
    required = names.expand(command.fail_to_pass or ()) | kept
    if command.fail_to_pass is None:
        required |= {test for test, outcome in then.items() if outcome == "failed"}
    if command.pass_to_pass is None:
        required |= {test for test, outcome in then.items() if outcome == "passed"}
    uncovered = now.keys() - then.keys()
    if before.uncollected and None in (command.fail_to_pass, command.pass_to_pass):
        required |= {test for test in uncovered if not may_abstain(test)}
    required = _with_stand_ins(required, command.fail_to_pass or (), before, after, changed)
    unmet = _not_passed(required, now)
    if command.fail_to_pass is None:
        gained = [test for test in uncovered if now[test] == "passed"]
        for module in before.uncollected:
            is_hiding = module in after.uncollected
            if is_hiding or not _gained_tests(
                "" if command.runner.name == "junit" else module, gained
            ):
                unmet[module] = "uncollected"
    reason = "required tests did not pass"
    if lacking := sorted({*before.told.missing_modules} & {*after.told.missing_modules}):
        reason += f": no module named {', '.join(lacking[:5])}, before the change or after it"
    return Miss(reason, unmet) if unmet else None


def _with_stand_ins(
    required: set[str],
    named: Collection[str],
    before: Observation,
    after: Observation,
    changed: Collection[str],
) -> set[str]:
    """Require, in place of ids that are gone, the new ids of the same test function or class.

    An id may hold the time, an address or a row of the source's own table, and a doctest moves
    with its function. Only what the task has `named` must keep its id.
    """
    then, now = before.tests or {}, after.tests or {}
    gone: dict[str, set[str]] = defaultdict(set)
    for test in (required & then.keys()).difference(now, named):
        gone[_family(test)].add(test)
    present: dict[str, set[str]] = defaultdict(set)
    for test in now if gone else ():
        present[_family(test)].add(test)
    for family, tests in gone.items():
        failed = [test for test in tests if then[test] != "passed"]
        new = {t for t in present[family] - then.keys() if after.told.foreign.get(t) not in changed}
        if family.endswith("["):
            is_excused = bool(present[family]) and len(new) >= len(failed)
        else:
            # Without the probe, a file that exits early may itself be reported as a test.
            is_renamed = len(new) >= len(tests) and bool(after.report or not failed)
            is_excused = is_renamed or (family in changed and not failed)
        if is_excused:
            required = required - tests | new
    return required


def _family(test: str) -> str:
    """Return the function whose case a test is, or else the class or the file that holds it."""
    if "[" in test:
        return test.partition("[")[0] + "["
    return test.rpartition("::" if "::" in test else ".")[0]


def _gained_tests(module: str, uncovered: Collection[str]) -> bool:
    return any(test.startswith(module) or not _names_its_tests(module) for test in uncovered)


def _names_its_tests(module: str) -> bool:
    # A conftest or a class fixture that fails hides tests that do not bear its name.
    return module.endswith(".py") and not module.endswith("conftest.py")


def _not_passed(required: Iterable[str], outcomes: Mapping[str, str]) -> dict[str, str]:
    found = {test: outcomes.get(test, "missing") for test in sorted(required)}
    return {test: outcome for test, outcome in found.items() if outcome != "passed"}
