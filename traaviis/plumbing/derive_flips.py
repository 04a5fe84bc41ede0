"""Finding what a task can ask of its tests, by running them without and with its solution."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from msgspec import structs

from traaviis.objects.canonical import Document
from traaviis.objects.refusal import CandidateFault
from traaviis.objects.store import Batch
from traaviis.objects.trees import Changes
from traaviis.substrates.problems import Problem
from traaviis.substrates.repository.expectations import Miss, baseline_miss, patched_miss
from traaviis.substrates.repository.fixture import Fixture
from traaviis.substrates.repository.observations import (
    Observation,
    last_lines,
    run_plan,
    runner_missing,
)
from traaviis.substrates.repository.patches import apply_diff
from traaviis.substrates.repository.plan import Command, Expectation

# A longer list names whole files and classes where it can.
_MAX_SPELLED_OUT = 20
_MAX_QUOTED = 200


@dataclass(frozen=True)
class _Run:
    seen: Observation
    log: bytes

    def problem(self, code: str, cause: str, tests: Collection[str] = ()) -> Problem:
        return Problem(code, cause, sorted(tests), last_lines(self.log))


def derive_flips(fixture: Fixture, solution: bytes, repeat: int) -> Document | Problem:
    """Return the keys for a task's one test command with which the task passes `check`.

    Each side runs `repeat` times, and nothing runs once the answer is known.
    """
    plan, batch = fixture.plan, Batch(fixture.store)
    assert plan and fixture.protection
    [command] = plan.commands

    def run(change: Changes) -> _Run:
        [(_, seen, log)] = run_plan(fixture, plan, change, batch)
        return _Run(seen, log)

    before = run({})
    if before.seen.error == "not_started" and f"named {command.runner}".encode() in before.log:
        raise runner_missing(before.log)
    if problem := _asks_nothing(command, before):
        return problem
    try:
        whole = apply_diff(fixture, solution, batch)
    except CandidateFault as fault:
        return Problem("SOLUTION_FAILS", str(fault))
    change, _ = fixture.protection.divide(batch, whole)
    if not change:
        return Problem("NO_SOURCE", "the files that it changes are all ignored or protected")
    after = run(change)
    keys = _first_that_holds(command, before, after, change)
    if isinstance(keys, Problem):
        return keys
    for _ in range(repeat - 1):
        for first, side, when in ((before, {}, "before"), (after, change, "after")):
            if (again := run(side)).seen != first.seen:
                outcomes = (first.seen.tests or {}).items() ^ (again.seen.tests or {}).items()
                cause = f"the tests are flaky {when} the change"
                return again.problem("FLAKY", cause, {test for test, _ in outcomes})
    return keys


def _asks_nothing(command: Command, before: _Run) -> Problem | None:
    seen = before.seen
    as_it_ended = structs.replace(command, baseline=Expectation([seen.exit_code or 0]))
    if miss := baseline_miss(as_it_ended, seen):
        said = before.log.decode(errors="replace").strip().rpartition("\n")[2][:_MAX_QUOTED]
        cause = f"before the change, {miss.reason}" + (f": {said}" if said else "")
        return before.problem("BASELINE_MISS", cause)
    if seen.tests is None:
        fails = seen.exit_code != 0
    else:
        fails = bool(seen.uncollected) or "failed" in seen.tests.values()
    if fails:
        return None
    return Problem("NOTHING_FLIPS", "nothing flips: no test fails before the change")


def _first_that_holds(
    command: Command, before: _Run, after: _Run, change: Changes
) -> Document | Problem:
    miss: Miss | None = None
    for keys in _spellings(command, before.seen, after.seen):
        stated = structs.replace(
            command,
            baseline=Expectation(keys["baseline"]) if "baseline" in keys else None,
            fail_to_pass=keys.get("fail_to_pass"),
            pass_to_pass=keys.get("pass_to_pass"),
        )
        miss = baseline_miss(stated, before.seen) or patched_miss(
            stated, before.seen, after.seen, change
        )
        if miss is None:
            return keys
    if after.seen.error:
        miss = patched_miss(command, before.seen, after.seen, change)
    if miss:
        return after.problem("SOLUTION_FAILS", f"after the change, {miss.reason}", miss.tests)
    failing = [test for test, outcome in (after.seen.tests or {}).items() if outcome == "failed"]
    cause = "nothing flips: what fails before the change does not pass after it"
    return after.problem("NOTHING_FLIPS", cause, [*after.seen.uncollected, *failing])


def _spellings(command: Command, before: Observation, after: Observation) -> Iterator[Document]:
    """Yield ways to say what flips, the shortest first."""
    if before.tests is None:
        yield {"baseline": [before.exit_code]}
        return
    then, now = before.tests, after.tests or {}
    passing = {test for test, outcome in now.items() if outcome == "passed"}
    steady = {test for test in passing if then.get(test) == "passed"}
    # Any other new test is named by the solution's own source, as a doctest or a parameter is.
    flipped = {test for test in passing - steady if test in then or before.uncollected}
    if miss := baseline_miss(structs.replace(command, fail_to_pass=sorted(flipped)), before):
        flipped -= miss.tests.keys()
    if flipped:
        tests = then.keys() | now.keys()
        few = len(flipped) <= _MAX_SPELLED_OUT
        short = {"fail_to_pass": sorted(flipped) if few else _grouped(flipped, tests)}
        yield short
        yield {**short, "pass_to_pass": _grouped(steady, tests)}
        yield {"fail_to_pass": sorted(flipped), "pass_to_pass": sorted(steady)}


def _grouped(chosen: set[str], tests: Collection[str]) -> list[str]:
    """Name each chosen test by the widest file, class or function that holds no other."""

    def groups(test: str) -> list[str]:
        return [*(test[: mark.start()] for mark in re.finditer(r"::|\[", test)), test]

    whole: dict[str, bool] = defaultdict(lambda: True)
    for test in tests:
        for group in groups(test):
            whole[group] &= test in chosen
    return sorted({next(filter(whole.__getitem__, groups(test)), test) for test in chosen})
