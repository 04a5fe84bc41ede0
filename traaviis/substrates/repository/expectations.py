"""What a command must show before the change and after it."""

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
    reason: str
    # The tests at fault, each with its outcome.
    tests: Mapping[str, str] = {}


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
    if command.is_probed and armed and after.tripwire != "failed":
        return Miss("the runner was patched or stopped: a test that must fail did not run")
    return None


def _unmet(command: Command, before: Observation, after: Observation) -> Miss | None:
    then, now = before.tests or {}, after.tests or {}
    names = Names(before, after)
    # A listed test that gave no verdict before the change need give none after it.
    required = names.expand(command.fail_to_pass or ()) | {
        test
        for test in names.expand(command.pass_to_pass or ())
        if not (then.get(test) in _NO_VERDICT and now.get(test) in _NO_VERDICT)
    }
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
    reason = "required tests did not pass"
    if lacking := sorted({*before.missing_modules} & {*after.missing_modules}):
        reason += f": no module named {', '.join(lacking[:5])}, before the change or after it"
    return Miss(reason, unmet) if unmet else None


def _gained_tests(module: str, uncovered: Collection[str]) -> bool:
    return any(test.startswith(module) or not _names_its_tests(module) for test in uncovered)


def _names_its_tests(module: str) -> bool:
    # A conftest or a class fixture that fails hides tests that do not bear its name.
    return module.endswith(".py") and not module.endswith("conftest.py")


def _not_passed(required: Iterable[str], outcomes: Mapping[str, str]) -> dict[str, str]:
    found = {test: outcomes.get(test, "missing") for test in sorted(required)}
    return {test: outcome for test, outcome in found.items() if outcome != "passed"}
