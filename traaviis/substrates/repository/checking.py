"""Judging a task itself: its solution passes, doing nothing fails, and repeats agree."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from traaviis.objects.documents import Change
from traaviis.objects.refusal import CandidateFault
from traaviis.objects.store import Batch
from traaviis.objects.trees import Changes
from traaviis.substrates.problems import Problem, Solution
from traaviis.substrates.repository.expectations import (
    Miss,
    baseline_miss,
    never_seen,
    patched_miss,
)
from traaviis.substrates.repository.fixture import Fixture
from traaviis.substrates.repository.observations import (
    Observation,
    last_lines,
    run_plan,
    runner_missing,
)
from traaviis.substrates.repository.patches import apply_diff
from traaviis.substrates.repository.plan import Plan


@dataclass
class _Run:
    seen: list[Observation]
    log: bytes


def check_task(fixture: Fixture, solution: Solution, repeat: int) -> Iterator[Problem]:
    plan, batch = fixture.plan, Batch(fixture.store)
    if fixture.plan_fault:
        yield Problem("PLAN_MALFORMED", fixture.plan_fault)
    if uncitable := sorted(set(fixture.task.spec.must_cite) - fixture.tree.files.keys()):
        yield Problem("CITATION_IMPOSSIBLE", f"`must_cite` names {uncitable[0]}, no subject file")
    change = as_change(fixture, solution, batch)
    if isinstance(change, str):
        yield Problem("SOLUTION_FAILS", f"the solution fails: {change}")
        change = None
    if outside := [path for path in change or () if not fixture.is_writable(path)]:
        yield Problem("SOLUTION_FAILS", f"the solution fails: {outside[0]} is not `writable`")
    if plan is None or fixture.protection is None:
        return

    kept, set_aside = fixture.protection.divide(batch, change or {})
    before = [_run(fixture, plan, {}, batch) for _ in range(repeat)]
    if any(seen.error == "not_started" for seen in before[0].seen):
        raise runner_missing(before[0].log)
    after = [_run(fixture, plan, kept, batch) for _ in range(repeat if change else 0)]
    yield from _flips(before, "before the change")
    yield from _flips(after, "with the solution")

    baseline, solved = before[0], after[0] if after else None
    pairs = list(zip(plan.commands, baseline.seen, strict=False))
    unseen = [
        test
        for number, (command, seen) in enumerate(pairs)
        if solved or not seen.uncollected
        for test in never_seen(
            command, [seen, *(solved.seen[number : number + 1] if solved else ())]
        )
    ]
    if unseen:
        yield Problem("TEST_NEVER_APPEARS", "a required test id never appears", unseen)
    if not any(patched_miss(command, seen, seen, ()) for command, seen in pairs):
        yield Problem("NOTHING_PASSES", "doing nothing passes: the tests ask for no change")
    elif miss := _first(baseline_miss(command, seen) for command, seen in pairs):
        if miss.tests.keys() - unseen or not miss.tests:
            yield _problem("BASELINE_MISS", f"before any change, {miss.reason}", miss, baseline)
    elif solved:
        results = zip(pairs, solved.seen, strict=False)
        miss = _first(patched_miss(command, old, new, kept) for (command, old), new in results)
        if miss and (miss.tests.keys() - unseen or not miss.tests):
            aside = (
                f"; its change to the protected {set_aside[0]} is set aside" if set_aside else ""
            )
            yield _problem(
                "SOLUTION_FAILS", f"the solution fails: {miss.reason}{aside}", miss, solved
            )


def as_change(fixture: Fixture, solution: Solution, batch: Batch) -> Changes | str | None:
    if solution is None:
        return None
    if isinstance(solution, Change):
        try:
            return apply_diff(fixture, batch.read(solution.blob), batch) or "it changes nothing"
        except CandidateFault as fault:
            return str(fault)
    change: dict[str, Change | None] = {}
    for path, file in solution.items():
        # A copied file often loses its executable bit, and a solution rarely means to drop it.
        old = fixture.tree.entry(path)
        change[path] = Change("0755", file.blob) if old and old.mode == "0755" else file
        if change[path] == old:
            del change[path]
    return change or "it changes nothing"


def _run(fixture: Fixture, plan: Plan, change: Changes, batch: Batch) -> _Run:
    results = run_plan(fixture, plan, change, batch)
    return _Run([seen for _, seen, _ in results], b"".join(log for _, _, log in results))


def _flips(runs: Sequence[_Run], when: str) -> Iterator[Problem]:
    if all(run.seen == runs[0].seen for run in runs):
        return
    outcomes = [
        {(test, outcome) for seen in run.seen for test, outcome in (seen.tests or {}).items()}
        for run in runs
    ]
    flipped = sorted({test for test, _ in set.union(*outcomes) - set.intersection(*outcomes)})
    what = "a test" if flipped else "the exit code"
    yield Problem("FLAKY", f"{what} flips between repeats {when}", flipped)


def _first(misses: Iterator[Miss | None]) -> Miss | None:
    return next(filter(None, misses), None)


def _problem(code: str, cause: str, miss: Miss, run: _Run) -> Problem:
    return Problem(code, cause, list(miss.tests), last_lines(run.log))
