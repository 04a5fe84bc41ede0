"""Judging a change against its baseline, with a control for each zero that may be the machine's.

Tests and graders are both judged here, and so are agents' edits, diffs and solutions.
"""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import msgspec
from msgspec import structs

from traaviis.objects.refusal import Disturbed, TaskFault
from traaviis.objects.store import Transaction
from traaviis.objects.trees import Changes
from traaviis.sandbox import load
from traaviis.substrates.repository import bytecode
from traaviis.substrates.repository.cheats import cheat
from traaviis.substrates.repository.expectations import Miss
from traaviis.substrates.repository.observations import (
    CommandRun,
    Observation,
    Trial,
    last_lines,
    runner_missing,
)
from traaviis.substrates.repository.plan import Plan
from traaviis.substrates.repository.prepared import PreparedTask
from traaviis.substrates.repository.protection import Protection
from traaviis.substrates.repository.runners.probing import Orders, ProbeReport
from traaviis.substrates.repository.solutions import as_change

# Each test that hangs costs the baseline one whole time limit. A crash costs little.
_MAX_HANGS, _MAX_CRASHES = 3, 40
_SIGNALLED = 128
_COMPARISON = re.compile(rb"eq_|_eq|ANY")
_MAX_SOURCE_BYTES = 4 << 20


class Judgement(NamedTuple):
    """A change, tried against its baseline."""

    # What the tests saw of the change, and the paths that were kept from them.
    kept: Changes
    set_aside: list[str]
    before: list[CommandRun]
    after: list[CommandRun]
    miss: Miss | None


class Judge(ABC):
    """One way of trying a task's changes."""

    version: str
    plan: Plan | None = None

    def __init__(self, prepared: PreparedTask) -> None:
        self.prepared = prepared

    @abstractmethod
    def launch(self, trial: Trial) -> list[CommandRun]: ...

    @abstractmethod
    def baseline_miss(self, before: Sequence[Observation]) -> Miss | None:
        """Say how the unchanged subject fails to be what the task declares."""

    @abstractmethod
    def miss(
        self, before: Sequence[Observation], after: Sequence[Observation], changed: Collection[str]
    ) -> Miss | None:
        """Say how an honest change falls short."""

    def baseline(self) -> list[CommandRun]:
        """Return the run of the unchanged subject, which is made once."""
        return self.prepared.shared.baselines.get(self._key, self._recalled_baseline)  # type: ignore[no-any-return]

    def new_baseline(self, *, careful: bool = False) -> list[CommandRun]:
        """Run the unchanged subject. If it hangs or crashes time and again, that is its bug."""
        trial = Trial({}, Orders(), Transaction(self.prepared.store))
        runs = self._run(trial, careful=careful)
        if not careful and any(run.disturbed or _ends_badly(run.seen) for run in runs):
            first, runs = runs, self._run(trial, careful=True)
            if [run.seen.stuck for run in first] != [run.seen.stuck for run in runs]:
                return runs  # It is no one test's doing: they are too slow, all together.
        if missing := next((run for run in runs if run.seen.error == "not_started"), None):
            self.prepared.sandbox.require_working()
            raise runner_missing(missing.log)
        while stuck := [run.seen for run in runs if run.seen.stuck not in (None, "(all)")]:
            halting = trial.orders.halting
            limit = _MAX_HANGS if stuck[0].exit_code is None else _MAX_CRASHES
            if stuck[0].stuck in halting or len(halting) >= limit:
                break
            halting.append(str(stuck[0].stuck))
            runs = self._run(trial, careful=True)
        return [run._replace(seen=_as_halted(run.seen)) for run in runs]

    def protection(self, before: Sequence[CommandRun]) -> Protection:
        return self.prepared.protection(self.plan, [run.seen.report for run in before])

    def asks_nothing(self, before: Sequence[Observation]) -> bool:
        return not any(seen.halted for seen in before) and not self.miss(before, before, ())

    def judge(self, change: Changes, transaction: Transaction) -> Judgement:
        return self.confirmed(
            self.attempt(change, transaction, self.baseline()), change, transaction
        )

    def confirmed(self, found: Judgement, change: Changes, transaction: Transaction) -> Judgement:
        """Return a judgement that the machine cannot have caused, or raise `Disturbed`."""
        before = found.before
        if not _is_doubtful(found):
            return found
        found = self.attempt(change, transaction, before, careful=True)
        if not _is_doubtful(found):
            return found
        control = self.new_baseline(careful=True)
        if _agree(before, control):
            return found
        # Tests that flip by themselves are required of nobody.
        unstable = flipping(control, self.new_baseline(careful=True))
        steady, control = (_without(unstable, runs) for runs in (before, control))
        if _agree(steady, control):
            return self._compared(found._replace(before=steady))
        self.prepared.store.remember(self._key, b"")  # The next command makes a new one.
        now = self._compared(found._replace(before=control))
        if self.baseline_miss(_seen(control)) or (now.miss and not _lost(now)):
            raise Disturbed(
                "MACHINE_DISTURBED",
                "the unchanged subject no longer gives the outcomes that it gave before",
                "see what changed on this machine, then run again with --rerun errors",
            )
        return now

    def attempt(
        self,
        change: Changes,
        transaction: Transaction,
        before: list[CommandRun],
        *,
        careful: bool = False,
    ) -> Judgement:
        """Try a change once, with no control."""
        protection = self.protection(before)
        kept, set_aside = protection.divide(transaction, change)
        while True:
            orders = self._orders(kept, transaction, before, protection)
            after = self._run(Trial(kept, orders, transaction), careful=careful)
            expected = protection.expected_values(run.seen.told for run in after) & kept.keys()
            if not expected:
                return self._compared(Judgement(kept, sorted(set_aside), before, after, None))
            kept = {path: entry for path, entry in kept.items() if path not in expected}
            set_aside += expected

    def require_solvable(self, found: Judgement) -> None:
        """Where no test could run with the change or without it, the solution is the control."""
        if not (found.miss and _is_blind(found)) or not (solution := self.prepared.solution()):
            return

        def control() -> Judgement | None:
            transaction = Transaction(self.prepared.store)
            change = as_change(self.prepared, solution, transaction)
            return self.judge(change, transaction) if isinstance(change, dict) else None

        solved = self.prepared.shared.baselines.get((self._key, self.prepared.task.id), control)
        if solved and solved.miss and _is_blind(solved):
            said = last_lines(solved.after[-1].log).rpartition("\n")[2][:200]
            raise TaskFault(
                "SOLUTION_FAILS",
                f"the tests cannot run with the task's own solution: {solved.miss.reason}: {said}",
                "run `trvs check`; a requirement may be missing",
            )

    @property
    def _key(self) -> bytes:
        return self.prepared.baseline_key + self.version.encode()

    def _recalled_baseline(self) -> list[CommandRun]:
        prepared = self.prepared
        remembered = prepared.store.recall(self._key) if prepared.shared.trust_cache else None
        if remembered and not bytecode.is_wanted(prepared):
            return list(map(CommandRun, msgspec.msgpack.decode(remembered, type=list[Observation])))
        runs = self.new_baseline()
        if prepared.shared.trust_cache and not self.baseline_miss(_seen(runs)):
            prepared.store.remember(
                self._key, msgspec.msgpack.encode(_seen(runs)), prepared.task.id
            )
        return runs

    def _run(self, trial: Trial, *, careful: bool) -> list[CommandRun]:
        """A careful run has a core to itself, or as much more time as other programs take."""
        with self.prepared.shared.cores.turn(alone=careful):
            trial = trial._replace(slack=load.slowdown() if careful else 1)
            runs = self.launch(trial)
            if self.prepared.sandbox.overlays and any(map(_crossed_devices, runs)):
                runs = self.launch(trial._replace(as_copy=True))
            if careful:
                _require_calm(runs, trial.slack)
        return runs

    def _orders(
        self,
        kept: Changes,
        transaction: Transaction,
        before: list[CommandRun],
        protection: Protection,
    ) -> Orders:
        doctests = (item for run in before for item in run.seen.told.doctests.items())
        return Orders(
            changed=[path for path in kept if path.endswith(".py")],
            unasked=protection.unasked(kept),
            data=protection.may_hold_expected_values(kept),
            doctests={name: text for name, (file, text) in doctests if protection.pins(file)},
            compares=self.brings(_COMPARISON, kept, transaction),
        )

    def brings(self, pattern: re.Pattern[bytes], change: Changes, transaction: Transaction) -> bool:
        """Say whether a change adds a line with a match to some file."""
        tree = self.prepared.tree

        def lines(blob: str | None) -> Counter[bytes]:
            data = (
                transaction.read(blob)
                if blob and transaction.size(blob) <= _MAX_SOURCE_BYTES
                else b""
            )
            return Counter(
                filter(pattern.search, data.splitlines() if pattern.search(data) else ())
            )

        return any(
            (new := lines(entry.blob)) and new - lines(tree.files.get(path))
            for path, entry in change.items()
            if entry
        )

    def _compared(self, found: Judgement) -> Judgement:
        before, after = _seen(found.before), _seen(found.after)
        protection = self.protection(found.before)
        miss = cheat(before, after, found.kept, protection) or self.miss(before, after, found.kept)
        return found._replace(miss=miss)


def flipping(*repeats: Sequence[CommandRun]) -> set[str]:
    """Return the tests that every repeat ran, and that did not always end alike."""
    flipped: set[str] = set()
    for runs in zip(*repeats, strict=False):
        first, *others = (run.seen.tests or {} for run in runs)
        flipped.update(t for t in first for each in others if each.get(t, first[t]) != first[t])
    return flipped


def _seen(runs: Sequence[CommandRun]) -> list[Observation]:
    return [run.seen for run in runs]


def _agree(ours: Sequence[CommandRun], theirs: Sequence[CommandRun]) -> bool:
    def shape(runs: Sequence[CommandRun]) -> list[object]:
        return [(run.seen.ending, len(run.seen.tests or ())) for run in runs]

    return shape(ours) == shape(theirs) and not flipping(ours, theirs)


def _without(unstable: Collection[str], runs: list[CommandRun]) -> list[CommandRun]:
    def steady(seen: Observation) -> Observation:
        tests = seen.tests and {t: "skipped" if t in unstable else o for t, o in seen.tests.items()}
        return structs.replace(seen, tests=tests)

    return [run._replace(seen=steady(run.seen)) for run in runs]


def _ends_badly(seen: Observation) -> bool:
    return bool(seen.error) or (seen.exit_code or 0) > _SIGNALLED


def _lost(found: Judgement) -> bool:
    """Say whether a test that passed on the baseline stands against the change."""
    assert found.miss
    for old, new in zip(_seen(found.before), _seen(found.after), strict=False):
        then, now = old.tests or {}, new.tests or {}
        blamed = found.miss.tests or [test for test in then if now.get(test) != "passed"]
        if any(then.get(test) == "passed" for test in blamed):
            return True
    return False


def _is_doubtful(found: Judgement) -> bool:
    """Say whether the machine could have caused what a run showed."""
    if any(run.disturbed for run in found.after):
        return True
    if found.miss is None or found.miss.is_cheat:
        return False
    is_full = any(b"No space left on device" in run.log for run in found.after)
    return is_full or any(map(_ends_badly, _seen(found.after))) or _lost(found)


def _is_blind(found: Judgement) -> bool:
    """Say whether a command gave no outcomes, in the same way as on the baseline."""
    assert found.miss
    return any(
        (old.halted and new.error)
        or (old.reward is None is new.reward and found.miss.is_silence)
        or (
            {*old.uncollected} & {*new.uncollected}
            and not {"missing", "uncollected"}.isdisjoint(found.miss.tests.values())
        )
        for old, new in zip(_seen(found.before), _seen(found.after), strict=False)
    )


def _as_halted(seen: Observation) -> Observation:
    """Take a hang or a crash that no one test can be blamed for as hiding them all."""
    has_died = seen.error == "no_report" and (seen.stuck or (seen.exit_code or 0) > _SIGNALLED)
    if not (has_died or seen.error in ("timed_out", "memory_limit")):
        return seen
    report = ProbeReport(uncollected=["(all)"]) if seen.stuck else None
    return Observation(seen.exit_code, None, {} if report else None, report, halted=seen.error)


def _crossed_devices(run: CommandRun) -> bool:
    """An overlay cannot rename the subject's folders, nor take a file from /tmp."""
    return run.seen.told.crossed_devices or b"cross-device link" in run.log.lower()


def _require_calm(runs: Sequence[CommandRun], slack: float) -> None:
    cause = next((run.disturbed for run in runs if run.disturbed), None)
    if not cause and any(run.seen.error == "timed_out" for run in runs):
        cause = "the machine is overloaded" if load.is_worse_than(slack) else None
    if cause:
        raise Disturbed(
            "MACHINE_DISTURBED",
            f"the tests were disturbed: {cause}",
            "once that is over, run again with --rerun errors",
        )
