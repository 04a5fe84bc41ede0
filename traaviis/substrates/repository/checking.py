"""Judging a task itself: its solution passes, doing nothing fails, and repeats agree."""

from collections.abc import Iterator, Sequence

from traaviis.formats.packages import Solution
from traaviis.objects.store import Transaction
from traaviis.objects.trees import Changes
from traaviis.substrates.problems import Problem
from traaviis.substrates.repository.expectations import Miss, never_seen
from traaviis.substrates.repository.grader import GraderJudge
from traaviis.substrates.repository.judge import Judge, flipping
from traaviis.substrates.repository.observations import CommandRun, last_lines
from traaviis.substrates.repository.prepared import PreparedTask
from traaviis.substrates.repository.solutions import as_change
from traaviis.substrates.repository.tests_verifier import PlanJudge


def judges_of(prepared: PreparedTask) -> Iterator[Judge]:
    if prepared.plan:
        yield PlanJudge(prepared, prepared.plan)
    if prepared.task.spec.grader:
        yield GraderJudge(prepared)


def check_task(prepared: PreparedTask, solution: Solution, repeat: int) -> Iterator[Problem]:
    transaction = Transaction(prepared.store)
    if prepared.plan_fault:
        yield Problem("PLAN_MALFORMED", prepared.plan_fault)
    if uncitable := sorted(set(prepared.task.spec.must_cite) - prepared.tree.files.keys()):
        yield Problem("CITATION_IMPOSSIBLE", f"`must_cite` names {uncitable[0]}, no subject file")
    change = as_change(prepared, solution, transaction)
    if isinstance(change, str):
        yield Problem("SOLUTION_FAILS", f"the solution fails: {change}")
        change = None
    if outside := [path for path in change or () if not prepared.is_writable(path)]:
        yield Problem("SOLUTION_FAILS", f"the solution fails: {outside[0]} is not `writable`")
    for judge in judges_of(prepared):
        yield from _check(judge, change, transaction, repeat)


def flakiness(repeats: Sequence[Sequence[CommandRun]], when: str) -> Problem | None:
    flipped = sorted(flipping(*repeats))
    endings = [[run.seen.ending for run in runs] for runs in repeats]
    if not flipped and all(ending == endings[0] for ending in endings):
        return None
    what = "a test" if flipped else "the exit code or the reward"
    return Problem("FLAKY", f"{what} flips between repeats {when}", flipped)


def _check(
    judge: Judge, change: Changes | None, transaction: Transaction, repeat: int
) -> Iterator[Problem]:
    baselines = [judge.new_baseline() for _ in range(repeat)]
    baseline, before = baselines[0], [run.seen for run in baselines[0]]
    tries = [judge.attempt(change, transaction, baseline) for _ in range(repeat) if change]
    for repeats, when in (
        (baselines, "before the change"),
        ([each.after for each in tries], "with the solution"),
    ):
        if flaky := flakiness(repeats, when):
            yield flaky

    solved = tries[0] if tries else None
    after = [run.seen for run in solved.after] if solved else []
    unseen = [
        test
        for number, command in enumerate(judge.plan.commands if judge.plan else ())
        if solved or not before[number].uncollected
        for test in never_seen(command, [before[number], *after[number : number + 1]])
    ]
    if unseen:
        yield Problem("TEST_NEVER_APPEARS", "a required test id never appears", unseen)

    def is_news(miss: Miss | None) -> bool:
        return bool(miss and (miss.tests.keys() - unseen or not miss.tests))

    if judge.asks_nothing(before):
        yield Problem("NOTHING_PASSES", "doing nothing passes: the task asks for no change")
    elif miss := judge.baseline_miss(before):
        if is_news(miss):
            yield _problem("BASELINE_MISS", f"before any change, {miss.reason}", miss, baseline)
    elif change and solved and is_news(solved.miss):
        solved = judge.confirmed(solved, change, transaction)
        if solved.miss:
            aside = "".join(
                f"; its change to the protected {path} is set aside"
                for path in solved.set_aside[:1]
            )
            cause = f"the solution fails: {solved.miss.reason}{aside}"
            yield _problem("SOLUTION_FAILS", cause, solved.miss, solved.after)


def _problem(code: str, cause: str, miss: Miss, runs: Sequence[CommandRun]) -> Problem:
    return Problem(code, cause, list(miss.tests), last_lines(b"".join(run.log for run in runs)))
