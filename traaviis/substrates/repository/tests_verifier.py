"""The `tests` verifier: a baseline judged once, then the same plan over the change."""

import warnings
from collections.abc import Collection, Iterator, Sequence
from functools import partial

from traaviis.kernel.protocol import Task, Verdict
from traaviis.objects.canonical import Document
from traaviis.objects.documents import REPOSITORY
from traaviis.objects.once import Once
from traaviis.substrates.repository.expectations import Miss, baseline_miss, patched_miss
from traaviis.substrates.repository.judge import Judge
from traaviis.substrates.repository.observations import CommandRun, Observation, Trial, run_plan
from traaviis.substrates.repository.plan import Plan
from traaviis.substrates.repository.prepared import PreparedTask, PreparedTasks
from traaviis.substrates.repository.submission import RepositorySubmission

_MAX_NAMED = 3

NOTHING_TO_FIX = "the task has nothing to fix: the unchanged subject earns its whole reward"


class ModuleMissing(UserWarning):
    """Tests import a module that is either a forgotten requirement or the agent's to write."""


class PlanJudge(Judge):
    """Tries a change with a task's test commands."""

    version = "traaviis.tests-impl.v4"
    plan: Plan

    def __init__(self, prepared: PreparedTask, plan: Plan) -> None:
        super().__init__(prepared)
        self.plan = plan

    def launch(self, trial: Trial) -> list[CommandRun]:
        return run_plan(self.prepared, self.plan, trial)

    def baseline_miss(self, before: Sequence[Observation]) -> Miss | None:
        return _first(map(baseline_miss, self.plan.commands, before, strict=False))

    def miss(
        self, before: Sequence[Observation], after: Sequence[Observation], changed: Collection[str]
    ) -> Miss | None:
        runs = zip(self.plan.commands, before, after, strict=False)
        return _first(patched_miss(command, old, new, changed) for command, old, new in runs)

    def records(self, phase: str, runs: Sequence[CommandRun]) -> list[Document]:
        """Return the evidence of one phase, `baseline` or `patched`."""
        records = []
        for command, (seen, *_) in zip(self.plan.commands, runs, strict=False):
            known = {
                "error": seen.error or seen.halted,
                "tests": seen.tests,
                "uncollected": seen.uncollected or None,
            }
            records.append(
                {
                    "command_id": command.id,
                    "exit_code": seen.exit_code,
                    "expected_exit_codes": command.expected_exit_codes(phase),
                    **{key: value for key, value in known.items() if value is not None},
                }
            )
        return records


class TestsVerifier:
    version = PlanJudge.version

    def __init__(self, prepared_tasks: PreparedTasks) -> None:
        self._prepared_tasks = prepared_tasks
        self._warned: Once[None] = Once()

    def applies(self, task: Task) -> bool:
        return task.spec.substrate_profile == REPOSITORY and task.spec.test_plan is not None

    def check_task(self, task: Task) -> Verdict | None:
        prepared = self._prepared_tasks.of(task)
        if broken := _broken(prepared):
            return broken
        assert prepared.plan
        judge = PlanJudge(prepared, prepared.plan)
        before = [run.seen for run in judge.baseline()]
        if prepared.rewards_only("tests") and judge.asks_nothing(before):
            detail = {"baseline": judge.records("baseline", judge.baseline())}
            return Verdict("error", {**detail, "reason": NOTHING_TO_FIX})
        if self._prepared_tasks.trust_cache:
            self._warn_of_missing_modules(before)
        return None

    def verify(self, task: Task, submission: RepositorySubmission) -> Verdict:
        prepared = submission.prepared
        if broken := _broken(prepared):
            return broken
        assert prepared.plan
        judge = PlanJudge(prepared, prepared.plan)
        if submission.changes is None:
            reason = f"no patched tree: {submission.unusable}"
            records = judge.records("baseline", judge.baseline())
            return Verdict("fail", {"baseline": records, "reason": reason})
        found = submission.tried_by(judge)
        detail: Document = {
            "baseline": judge.records("baseline", found.before),
            "patched": judge.records("patched", found.after),
        }
        if found.miss:
            detail |= _failure(found.miss.reason, found.miss)
        return Verdict("fail" if found.miss else "pass", detail, _logs("patched", found.after))

    def _warn_of_missing_modules(self, before: Sequence[Observation]) -> None:
        for module in (name for seen in before for name in seen.told.missing_modules):
            warning = ModuleMissing(
                f"before any change, tests cannot import `{module}`; unless the agent is to write "
                "it, every agent will fail: add it to `requirements`, and run `trvs check`"
            )
            self._warned.get(module, partial(warnings.warn, warning, stacklevel=1))


def _broken(prepared: PreparedTask) -> Verdict | None:
    """Return the error of a task that no change can be judged on."""
    if prepared.plan is None:
        return Verdict("error", {"reason": prepared.plan_fault})
    judge = PlanJudge(prepared, prepared.plan)
    runs = judge.baseline()
    if not (miss := judge.baseline_miss([run.seen for run in runs])):
        return None
    # An evaluation shows only the reason of an error, and its author needs the ids.
    tests = list(miss.tests)
    named = f": {', '.join(tests[:_MAX_NAMED])}" if tests else ""
    more = f" and {len(tests) - _MAX_NAMED} more" if len(tests) > _MAX_NAMED else ""
    detail = _failure(f"before any change, {miss.reason}{named}{more}", miss)
    records = judge.records("baseline", runs)
    return Verdict("error", {"baseline": records, **detail}, _logs("baseline", runs))


def _failure(reason: str, miss: Miss) -> Document:
    return {"reason": reason, **({"unmet": dict(miss.tests)} if miss.tests else {})}


def _logs(phase: str, runs: Sequence[CommandRun]) -> dict[str, bytes]:
    return {f"tests/{phase}-{number}.log": run.log for number, run in enumerate(runs, 1)}


def _first(misses: Iterator[Miss | None]) -> Miss | None:
    return next(filter(None, misses), None)
