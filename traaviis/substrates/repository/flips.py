"""Finding what a task can ask of its tests, by running them without and with its solution."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator

from msgspec import structs

from traaviis.objects.canonical import Document
from traaviis.objects.refusal import CandidateFault, ToolUnavailable
from traaviis.objects.store import Transaction
from traaviis.objects.trees import Changes
from traaviis.substrates.problems import Problem
from traaviis.substrates.repository.checking import flakiness
from traaviis.substrates.repository.expectations import Miss, baseline_miss, patched_miss
from traaviis.substrates.repository.observations import CommandRun, Observation, last_lines
from traaviis.substrates.repository.patches import apply_diff
from traaviis.substrates.repository.plan import Command, Expectation
from traaviis.substrates.repository.prepared import PreparedTask
from traaviis.substrates.repository.tests_verifier import PlanJudge

# A longer list names whole files and classes where it can.
_MAX_SPELLED_OUT = 20
_MAX_QUOTED = 200


def derive_flips(prepared: PreparedTask, solution: bytes, repeat: int) -> Document | Problem:
    """Return the keys for a task's one test command with which the task passes `check`.

    Each side runs `repeat` times, and nothing runs once the answer is known.
    """
    assert prepared.plan
    judge, transaction = PlanJudge(prepared, prepared.plan), Transaction(prepared.store)
    [command] = prepared.plan.commands
    _ = prepared.toolchain  # A missing tool is no one commit's fault.
    try:
        baseline = judge.new_baseline()
    except ToolUnavailable as fault:
        # Unless the runner itself is missing, this may be the fault of one commit.
        if f"named {command.runner.name}" in fault.cause:
            raise
        return Problem("BASELINE_MISS", f"before the change, {fault.cause}")
    [before] = baseline
    if problem := _asks_nothing(command, before):
        return problem
    try:
        whole = apply_diff(prepared, solution, transaction).changes
    except CandidateFault as fault:
        return Problem("SOLUTION_FAILS", str(fault))
    if not judge.protection(baseline).divide(transaction, whole)[0]:
        return Problem("NO_SOURCE", "the files that it changes are all ignored or protected")
    solved = judge.attempt(whole, transaction, baseline)
    [after] = solved.after
    if solved.miss and solved.miss.is_cheat:
        return _problem(after, "SOLUTION_FAILS", f"after the change, {solved.miss.reason}")
    keys = _first_that_holds(command, before, after, solved.kept)
    if isinstance(keys, Problem):
        return keys
    for _ in range(repeat - 1):
        flaky = flakiness([baseline, judge.new_baseline()], "before the change") or flakiness(
            [solved.after, judge.attempt(whole, transaction, baseline).after], "after the change"
        )
        if flaky:
            return flaky
    return keys


def _problem(run: CommandRun, code: str, cause: str, tests: Collection[str] = ()) -> Problem:
    return Problem(code, cause, sorted(tests), last_lines(run.log))


def _asks_nothing(command: Command, before: CommandRun) -> Problem | None:
    seen = before.seen
    as_it_ended = structs.replace(command, baseline=Expectation([seen.exit_code or 0]))
    if miss := baseline_miss(as_it_ended, seen):
        said = before.log.decode(errors="replace").strip().rpartition("\n")[2][:_MAX_QUOTED]
        cause = f"before the change, {miss.reason}" + (f": {said}" if said else "")
        return _problem(before, "BASELINE_MISS", cause)
    if seen.tests is None or not command.runner.has_outcomes:
        fails = seen.exit_code != 0
    else:
        fails = bool(seen.uncollected) or "failed" in seen.tests.values()
    if fails:
        return None
    return Problem("NOTHING_FLIPS", "nothing flips: no test fails before the change")


def _first_that_holds(
    command: Command, before: CommandRun, after: CommandRun, change: Changes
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
        return _problem(after, "SOLUTION_FAILS", f"after the change, {miss.reason}", miss.tests)
    failing = [test for test, outcome in (after.seen.tests or {}).items() if outcome == "failed"]
    cause = "nothing flips: what fails before the change does not pass after it"
    return _problem(after, "NOTHING_FLIPS", cause, [*after.seen.uncollected, *failing])


def _spellings(command: Command, before: Observation, after: Observation) -> Iterator[Document]:
    """Yield ways to say what flips, the shortest first."""
    if before.tests is None or not command.runner.has_outcomes:
        yield {"baseline": [before.exit_code or 1]}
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
