"""The `tests` verifier: a baseline judged once, then the same plan over the change."""

import warnings
from dataclasses import dataclass, field
from functools import partial

import msgspec

from traaviis.kernel.protocol import Task, Verdict
from traaviis.objects.canonical import Document
from traaviis.objects.documents import REPOSITORY
from traaviis.objects.once import Once
from traaviis.objects.store import Batch
from traaviis.substrates.repository import bytecode
from traaviis.substrates.repository.expectations import Miss, baseline_miss, patched_miss
from traaviis.substrates.repository.fixture import Fixture, Fixtures
from traaviis.substrates.repository.observations import Observation, run_plan, runner_missing
from traaviis.substrates.repository.plan import Command, Plan
from traaviis.substrates.repository.submission import RepositorySubmission

_MAX_NAMED = 3


class ModuleMissing(UserWarning):
    """Tests import a module that is either a forgotten requirement or the agent's to write."""


@dataclass
class _Phase:
    name: str
    seen: list[Observation] = field(default_factory=list)
    records: list[Document] = field(default_factory=list)
    logs: dict[str, bytes] = field(default_factory=dict)
    miss: Miss | None = None

    def add(self, command: Command, seen: Observation, log: bytes, miss: Miss | None) -> None:
        self.seen.append(seen)
        self.logs[f"tests/{self.name}-{len(self.seen)}.log"] = log
        self.miss = self.miss or miss
        record = {
            "command_id": command.id,
            "exit_code": seen.exit_code,
            "expected_exit_codes": command.expected_exit_codes(self.name),
            "error": seen.error,
            "tests": seen.tests,
            "uncollected": seen.uncollected or None,
        }
        always = ("exit_code", "expected_exit_codes")
        self.records.append({k: v for k, v in record.items() if v is not None or k in always})

    def failure(self) -> Document:
        assert self.miss
        unmet = {"unmet": dict(self.miss.tests)} if self.miss.tests else {}
        if self.name != "baseline":
            return {"reason": self.miss.reason, **unmet}
        # An evaluation shows only the reason of an error, and its author needs the ids.
        tests = list(self.miss.tests)
        named = f": {', '.join(tests[:_MAX_NAMED])}" if tests else ""
        more = f" and {len(tests) - _MAX_NAMED} more" if len(tests) > _MAX_NAMED else ""
        return {"reason": f"before any change, {self.miss.reason}{named}{more}", **unmet}


class TestsVerifier:
    version = "traaviis.tests-impl.v3"

    def __init__(self, fixtures: Fixtures, *, trust_cache: bool) -> None:
        self._fixtures = fixtures
        self._trust_cache = trust_cache
        self._baselines: Once[_Phase] = Once(keep=256)
        self._warned: Once[None] = Once()

    def applies(self, task: Task) -> bool:
        return task.spec.substrate_profile == REPOSITORY and task.spec.test_plan is not None

    def check_fixture(self, task: Task) -> Verdict | None:
        fixture = self._fixtures.of(task)
        if fixture.plan is None:
            return Verdict("error", {"reason": fixture.plan_fault})
        baseline = self._baseline(fixture, fixture.plan)
        if baseline.miss is None:
            if self._trust_cache:
                self._warn_of_missing_modules(baseline)
            return None
        return Verdict("error", {"baseline": baseline.records, **baseline.failure()}, baseline.logs)

    def verify(self, task: Task, submission: RepositorySubmission) -> Verdict:
        fixture, plan = submission.fixture, submission.fixture.plan
        assert plan is not None
        baseline = self._baseline(fixture, plan)
        detail: Document = {"baseline": baseline.records}
        if submission.changes is None:
            return Verdict("fail", {**detail, "reason": f"no patched tree: {submission.unusable}"})
        change, _ = submission.divided
        patched = _Phase("patched")
        runs = run_plan(fixture, plan, change, submission.batch)
        for number, (command, seen, log) in enumerate(runs):
            if seen.error == "not_started" and seen.exit_code is None:
                fixture.sandbox.require_working()
            miss = patched_miss(command, baseline.seen[number], seen, change)
            patched.add(command, seen, log, miss)
        detail["patched"] = patched.records
        if patched.miss:
            return Verdict("fail", detail | patched.failure(), patched.logs)
        return Verdict("pass", detail, patched.logs)

    def _warn_of_missing_modules(self, baseline: _Phase) -> None:
        for module in (name for seen in baseline.seen for name in seen.missing_modules):
            warning = ModuleMissing(
                f"before any change, tests cannot import `{module}`; unless the agent is to write "
                "it, every agent will fail: add it to `requirements`, and run `trvs check`"
            )
            self._warned.get(module, partial(warnings.warn, warning, stacklevel=1))

    def _baseline(self, fixture: Fixture, plan: Plan) -> _Phase:
        key = fixture.baseline_key + self.version.encode()
        return self._baselines.get(key, lambda: self._judge_baseline(fixture, plan, key))

    def _judge_baseline(self, fixture: Fixture, plan: Plan, key: bytes) -> _Phase:
        store, phase = fixture.store, _Phase("baseline")
        remembered = store.recall(key) if self._trust_cache else None
        if remembered and not bytecode.is_wanted(fixture):
            observations = msgspec.msgpack.decode(remembered, type=list[Observation])
            for command, seen in zip(plan.commands, observations, strict=True):
                phase.add(command, seen, b"", None)
            return phase
        for command, seen, log in run_plan(fixture, plan, {}, Batch(store)):
            if seen.error == "not_started":
                raise runner_missing(log)
            phase.add(command, seen, log, baseline_miss(command, seen))
        if self._trust_cache and phase.miss is None:
            store.remember(key, msgspec.msgpack.encode(phase.seen))
        return phase
