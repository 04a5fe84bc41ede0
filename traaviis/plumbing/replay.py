"""Replaying kept episodes, wherever they are kept."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from traaviis.kernel.registry import Registry
from traaviis.kernel.replay import Replay, replay
from traaviis.objects import ids
from traaviis.objects.canonical import Document
from traaviis.objects.documents import Receipt, load
from traaviis.objects.links import closure
from traaviis.objects.once import Once
from traaviis.objects.refusal import Disagreement, EvidenceFault, Refusal, UsageFault
from traaviis.objects.store import Batch, Objects, Store
from traaviis.plumbing.harness import Harness
from traaviis.plumbing.pools import Listener, Needs, Work
from traaviis.plumbing.rev_parse import rev_parse
from traaviis.plumbing.verify_closure import verify_closure
from traaviis.sandbox.launch import Confinement
from traaviis.substrates.exports import Importer

EXIT_CODES = {"closed": 0, "mismatch": 1, "unavailable": 2}


class Replayer:
    """Replays the episodes of one store, each once however often it is asked for."""

    def __init__(self, harness: Harness) -> None:
        self.harness = harness
        self._replays: dict[str, Replay] = {}
        self._task_faults: Once[list[str]] = Once()

    def replay(self, episode_id: str) -> Replay:
        return self._replays.get(episode_id) or self.replay_all([episode_id])[0]

    def replay_all(self, episode_ids: Iterable[str]) -> list[Replay]:
        """Replay on the harness's pool. Evidence that is not whole is judged here, and not sent."""
        wanted, missing = list(dict.fromkeys(episode_ids)), []
        for episode_id in wanted:
            if episode_id in self._replays:
                continue
            if flaw := self._flaw(episode_id):
                self._replays[episode_id] = flaw
            else:
                missing.append(episode_id)

        def finished(result: Replay) -> None:
            self._replays[str(result.episode_id)] = result

        self.harness.perform(_Replays(), missing, Listener(finished))
        return [self._replays[episode_id] for episode_id in wanted]

    def _flaw(self, episode_id: str) -> Replay | None:
        store = self.harness.store
        try:
            task_id = load(store, episode_id, Receipt).task_id
            faults = self._task_faults.get(
                task_id, lambda: list(verify_closure(store, [task_id]).faults.values())
            )
            if faults:
                return Replay(episode_id, "mismatch", reasons=faults[:10])
            for oid in closure(store, [episode_id], stop=task_id.__eq__):
                for _ in store.stream(oid):
                    pass
        except Refusal as refusal:
            return refused(episode_id, refusal)
        return None


class _Replays(Work[str, Replay]):
    def needs(self, objects: Objects, item: str) -> Needs:
        return Needs(load(objects, item, Receipt).task_id, [item])

    def do(self, harness: Harness, item: str, batch: Batch) -> Replay:
        """The batch is never committed: a replay changes nothing."""
        try:
            substrate = harness.substrate(load(batch, item, Receipt).substrate_profile)
            return replay(substrate, harness.registry, batch, item)
        except Refusal as refusal:
            return refused(item, refusal)


def refused(episode_id: str | None, refusal: Refusal) -> Replay:
    # With no id, the episode itself was not found, which says nothing against it.
    damaged = isinstance(refusal, Disagreement) or (
        episode_id and isinstance(refusal, EvidenceFault)
    )
    reasons = [f"{refusal}; {refusal.hint}"]
    return Replay(episode_id, "mismatch" if damaged else "unavailable", reasons=reasons)


def overall(outcomes: Iterable[str]) -> str:
    """A mismatch is a verdict, whatever else could not be judged."""
    seen = set(outcomes)
    return next((worst for worst in ("mismatch", "unavailable") if worst in seen), "closed")


def _require_closed(result: Replay) -> None:
    cause = f"{result.episode_id or 'an episode'}: {'; '.join(result.reasons[:3])}"
    if result.outcome == "mismatch":
        hint = "`trvs verify-episode` lists all that differs"
        raise Disagreement("EPISODE_EVIDENCE_MISMATCH", cause, hint).as_verdict()
    if result.outcome == "unavailable":
        raise UsageFault("EPISODE_UNAVAILABLE", cause, "name two episodes, or two evaluations")


def closed_pair(
    sides: list[tuple[Store, Replay]], registry: Registry
) -> tuple[Document, Document, Document]:
    """Return the receipts of two closed episodes of one task, and their `runtime_context`."""
    receipts = []
    for store, result in sorted(sides, key=lambda side: side[1].outcome != "mismatch"):
        _require_closed(result)
        receipts.append(ids.with_id(str(result.episode_id), store.document(str(result.episode_id))))
    left, right = receipts
    if left["task_id"] != right["task_id"]:
        raise UsageFault(
            "TASK_MISMATCH",
            f"they answer different tasks: {left['task_id']} and {right['task_id']}",
            "compare episodes of one task; if one was rescored, `trvs rescore` the other too",
        )
    replayed = {name for _, result in sides for name in result.replayed}
    return left, right, registry.runtime_context(replayed)


class Sources:
    """Episodes named by id or by exported folder. A folder is read into a store of its own."""

    def __init__(
        self,
        stack: contextlib.ExitStack,
        store: Store | None,
        open_harness: Callable[[Store], Harness],
    ) -> None:
        self._stack = stack
        self._store = store
        self._open_harness = open_harness
        self._replayers: Once[Replayer] = Once()
        self._importer: Once[Importer] = Once()

    def find(self, name: str | Path) -> tuple[Store, str]:
        if os.path.lexists(name) or "/episode-" in str(name):
            importer = self._importer.get(
                None, lambda: Importer(self._stack.enter_context(Store.temporary()))
            )
            return importer.store, importer.read(Path(name))
        store = self._store = self._store or self._stack.enter_context(Store())
        return store, rev_parse(store, str(name), "episode")

    def replayer(self, store: Store) -> Replayer:
        return self._replayers.get(
            store.path, lambda: Replayer(self._stack.enter_context(self._open_harness(store)))
        )

    def replay_all(self, names: Sequence[str | Path]) -> list[Replay]:
        found: list[tuple[Store, str] | Replay] = []
        for name in names:
            try:
                found.append(self.find(name))
            except Refusal as refusal:
                found.append(refused(None, refusal))
        kept = [each for each in found if not isinstance(each, Replay)]
        for store in {store for store, _ in kept}:
            self.replayer(store).replay_all(oid for held, oid in kept if held is store)
        return [
            each if isinstance(each, Replay) else self.replayer(each[0]).replay(each[1])
            for each in found
        ]

    def closed_pair(
        self, left: str | Path, right: str | Path
    ) -> tuple[Document, Document, Document]:
        located = []
        for name in (left, right):
            try:
                located.append(self.find(name))
            except Refusal as refusal:
                _require_closed(refused(None, refusal))
        sides = [(held, self.replayer(held).replay(oid)) for held, oid in located]
        return closed_pair(sides, self.replayer(located[0][0]).harness.registry)


@contextlib.contextmanager
def sources(
    store: Store | None, confinement: Confinement | None, jobs: int | None
) -> Iterator[Sources]:
    """With no store given, the usual one is opened if an id calls for it."""
    with contextlib.ExitStack() as stack:
        yield Sources(stack, store, lambda held: Harness(held, confinement, jobs, replaying=True))
