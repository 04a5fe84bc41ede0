"""Fitting a row's lists of tests to what its own patch does here."""

from collections.abc import Callable

from msgspec import structs

from traaviis.objects.canonical import Document
from traaviis.objects.refusal import CandidateFault
from traaviis.objects.store import Transaction
from traaviis.substrates.problems import Problem
from traaviis.substrates.repository.expectations import baseline_miss, patched_miss
from traaviis.substrates.repository.names import Names
from traaviis.substrates.repository.observations import Observation, last_lines
from traaviis.substrates.repository.patches import apply_diff
from traaviis.substrates.repository.plan import Command
from traaviis.substrates.repository.prepared import PreparedTask
from traaviis.substrates.repository.tests_verifier import PlanJudge


def try_row(
    table: Document, solution: bytes, prepare: Callable[[Document], PreparedTask]
) -> Document | Problem:
    """Return the table with which the task passes `check`."""
    judge = _judge(prepare(table))
    transaction = Transaction(judge.prepared.store)
    baseline = judge.new_baseline()
    try:
        change = apply_diff(judge.prepared, solution, transaction).changes
    except CandidateFault as fault:
        return Problem("SOLUTION_FAILS", f"its patch cannot be applied: {fault}")
    solved = judge.attempt(change, transaction, baseline)
    # The official harness lets a patch change anything but the files of the test patch.
    if lifted := [f"!{path}" for path in solved.set_aside if path not in judge.prepared.imposed]:
        table = {**table, "protected": sorted({*(table["protected"] or ()), *lifted})}
        judge = _judge(prepare(table))
        solved = judge.attempt(change, transaction, baseline)
    assert judge.plan
    [command], [before], [after] = judge.plan.commands, baseline, solved.after
    lists = _fitted(command, before.seen, after.seen)
    fitted = structs.replace(command, **lists)
    if solved.miss and (solved.miss.is_cheat or after.seen.error):
        cause, run = f"with its own patch, {solved.miss.reason}", after
    elif "(all)" in after.seen.uncollected:
        cause, run = "with its own patch, the test runner stops halfway", after
    elif not fitted.fail_to_pass:
        cause, run = "its own patch makes none of its failing tests pass here", after
    elif miss := baseline_miss(fitted, before.seen):
        cause, run = f"before any patch, {miss.reason}: {', '.join([*miss.tests][:3])}", before
    elif miss := patched_miss(fitted, before.seen, after.seen, solved.kept):
        cause, run = f"with its own patch, {miss.reason}: {', '.join([*miss.tests][:3])}", after
    else:
        test = {**table["test"][0], **lists, "left_out": lists["left_out"] or None}
        return {**table, "test": [test]}
    return Problem("SOLUTION_FAILS", cause.removesuffix(": "), log=last_lines(run.log))


def _judge(prepared: PreparedTask) -> PlanJudge:
    assert prepared.plan
    return PlanJudge(prepared, prepared.plan)


def _fitted(command: Command, before: Observation, after: Observation) -> dict[str, list[str]]:
    """The official harness looks only at the run with a patch, so a test may change lists."""
    then, now, names = before.tests or {}, after.tests or {}, Names(before, after)
    lists: dict[str, list[str]] = {"fail_to_pass": [], "pass_to_pass": [], "left_out": []}
    for key in ("fail_to_pass", "pass_to_pass"):
        for listed in getattr(command, key) or ():
            tests = names.expand([listed])
            good = {test for test in tests if now.get(test) == "passed"}
            if key == "pass_to_pass":
                good |= {test for test in tests if now.get(test) == then.get(test) == "xfailed"}
            for name in [listed] if good == tests else sorted(good):
                were = {then.get(test) for test in names.expand([name])}
                flips = "failed" in were or (key == "fail_to_pass" and were != {"passed"})
                lists["fail_to_pass" if flips else "pass_to_pass"].append(name)
            lists["left_out"] += sorted(tests - good) if good else [listed]
    return lists
