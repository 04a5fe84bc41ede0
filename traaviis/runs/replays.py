"""Replaying kept episodes, wherever they are kept."""

import functools
from collections.abc import Iterable, Sequence

from traaviis.kernel.replay import Replay, replay
from traaviis.objects.canonical import Document
from traaviis.objects.documents import Receipt, load
from traaviis.objects.links import closure, verify_closure
from traaviis.objects.refusal import Disagreement, EvidenceFault, Refusal, UsageFault
from traaviis.objects.store import Objects, Transaction
from traaviis.runs.harness import Harness, Listener, Needs, Work


def replay_episodes(harness: Harness, episode_ids: Iterable[str]) -> dict[str, Replay]:
    """Replay each episode once. Evidence that is not whole is judged here, and sent to no pool."""
    if not harness.replaying:
        settings = harness.store, harness.sandbox.confinement, harness.jobs
        with Harness(*settings, replaying=True, pool=harness.pool) as distrusting:
            return replay_episodes(distrusting, episode_ids)
    store, wanted = harness.store, dict.fromkeys(episode_ids)
    faults_of = functools.cache(lambda task_id: verify_closure(store, [task_id]).faults)
    replays: dict[str, Replay] = {}
    for episode_id in wanted:
        try:
            task_id = load(store, episode_id, Receipt).task_id
            if faults := list(faults_of(task_id).values()):
                replays[episode_id] = Replay(episode_id, "mismatch", reasons=faults[:10])
            for oid in closure(store, [episode_id], stop=task_id.__eq__):
                for _ in store.stream(oid):
                    pass
        except Refusal as refusal:
            replays[episode_id] = refused(episode_id, refusal)
    whole = [episode_id for episode_id in wanted if episode_id not in replays]
    listener = Listener[Replay](lambda result: replays.update({str(result.episode_id): result}))
    harness.perform(_Replays(), whole, listener)
    return {episode_id: replays[episode_id] for episode_id in wanted}


class _Replays(Work[str, Replay]):
    def needs(self, objects: Objects, item: str) -> Needs:
        return Needs(load(objects, item, Receipt).task_id, [item])

    def do(self, harness: Harness, item: str, transaction: Transaction) -> Replay:
        """The transaction is never committed: a replay changes nothing."""
        try:
            substrate = harness.substrate(load(transaction, item, Receipt).substrate_profile)
            return replay(substrate, harness.registry, transaction, item)
        except Refusal as refusal:
            return refused(item, refusal)


def refused(episode_id: str | None, refusal: Refusal) -> Replay:
    # With no id, the episode itself was not found, which says nothing against it.
    damaged = isinstance(refusal, Disagreement) or (
        episode_id and isinstance(refusal, EvidenceFault)
    )
    reasons = [f"{refusal}; {refusal.hint}"]
    return Replay(episode_id, "mismatch" if damaged else "unavailable", reasons=reasons)


def _require_closed(result: Replay) -> None:
    cause = f"{result.episode_id or 'an episode'}: {'; '.join(result.reasons[:3])}"
    if result.outcome == "mismatch":
        hint = "`trvs verify-episode` lists all that differs"
        raise Disagreement("EPISODE_EVIDENCE_MISMATCH", cause, hint).as_verdict()
    if result.outcome == "unavailable":
        raise UsageFault("EPISODE_UNAVAILABLE", cause, "name two episodes, or two evaluations")


def closed_pair(
    sides: Sequence[tuple[Harness | None, Replay]],
) -> tuple[Document, Document, Document]:
    """Return the receipts of two closed episodes of one task, and their `runtime_context`."""
    for _, result in sorted(sides, key=lambda side: side[1].outcome != "mismatch"):
        _require_closed(result)
    closed = [(harness, str(result.episode_id)) for harness, result in sides if harness]
    left, right = (harness.store.document_with_id(oid) for harness, oid in closed)
    if left["task_id"] != right["task_id"]:
        raise UsageFault(
            "TASK_MISMATCH",
            f"they answer different tasks: {left['task_id']} and {right['task_id']}",
            "compare episodes of one task; if one was rescored, `trvs rescore` the other too",
        )
    replayed = {name for _, result in sides for name in result.replayed}
    return left, right, closed[0][0].registry.runtime_context(replayed)
