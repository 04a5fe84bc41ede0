"""Opening an episode for a person: verdicts, failing tests, the change, the finding, the notes."""

import functools
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from traaviis.kernel.protocol import Task
from traaviis.objects import ids, refs
from traaviis.objects.canonical import Document
from traaviis.objects.documents import Patch, Receipt, first_event, load
from traaviis.objects.store import Store
from traaviis.objects.trees import Snapshot
from traaviis.plumbing.runs import Record
from traaviis.substrates.repository.diffs import render_diff
from traaviis.substrates.world import playback


@dataclass(frozen=True)
class Explanation:
    receipt: Document
    # Each signal's `state` and its evidence's `detail`, which may hold `reason` and `unmet`.
    verdicts: dict[str, Document]
    command: list[str]
    stdout: bytes
    stderr: bytes
    # The paths that it changed outside `writable`, as its trace lists them.
    violations: list[str]
    # The finding's `statement` and `citations`, or None if the agent gave none.
    finding: Document | None
    diff: bytes
    # For a world: each epoch's claims or action, and its film hash.
    film: Document | None
    # The evaluation and the record that hold its notes: test logs, transcript, times and usage.
    evaluation: str | None
    record: Record | None


class Playback(NamedTuple):
    legend: Mapping[str, str]
    # Folded as they are read.
    frames: Iterator[playback.Frame]


def play_back(store: Store, task_id: str, film_id: str | None = None) -> Playback | None:
    """Return a film's frames, or with no film the start alone. A task with no map gives None."""
    if "world" not in store.document(task_id):
        return None
    task = Task.load(store, task_id)
    if not playback.is_map(task.spec):
        return None
    return Playback(playback.legend(task.spec), playback.frames(store, task, film_id))


class Explainer:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._tree = functools.lru_cache(4)(lambda oid: load(store, oid, Snapshot))

    def explain(self, episode_id: str, record: Record | None = None) -> Explanation:
        """Without a record, that of any evaluation which has the episode is used."""
        store, evaluation = self.store, None
        receipt = load(store, episode_id, Receipt)
        if record is None:
            evaluation, record = self.record_of(episode_id)
        event, trace_id = first_event(store, receipt), receipt.trace_id or ""
        violations = event.policy_violations_digest
        return Explanation(
            ids.with_id(episode_id, store.document(episode_id)),
            {
                name: {"state": state, "detail": self._detail(receipt, name)}
                for name, state in receipt.verification.items()
                if state != "not_applicable" or receipt.trace_id is None
            },
            event.command,
            store.read(event.stdout_digest) if event.stdout_digest else b"",
            store.read(event.stderr_digest) if event.stderr_digest else b"",
            json.loads(store.read(violations)) if violations else [],
            self._finding(receipt.outputs.get("finding_id")),
            self._diff(receipt),
            store.document(trace_id) if trace_id.startswith("film-") else None,
            evaluation,
            record,
        )

    def record_of(self, episode_id: str) -> tuple[str | None, Record | None]:
        for ref, label in refs.notes_about(self.store, episode_id):
            if note := refs.note(self.store, ref, label):
                record = load(self.store, note, Record)
                if record.episode_id == episode_id:
                    return ref.removeprefix("evals/"), record
        return None, None

    def _detail(self, receipt: Receipt, signal: str) -> Document:
        evidence = receipt.verification_evidence.get(signal)
        detail = self.store.document(evidence.digest).get("detail") if evidence else None
        return detail if isinstance(detail, dict) else {}

    def _finding(self, finding_id: str | None) -> Document | None:
        match self.store.document(finding_id).get("claims") if finding_id else None:
            case [dict() as claim] if claim.get("statement") or claim.get("citations"):
                return claim
        return None

    def _diff(self, receipt: Receipt) -> bytes:
        if not (patch_id := receipt.outputs.get("patch_id")):
            return b""
        patch = load(self.store, patch_id, Patch)
        if patch.changes is None:
            return self.store.read(patch.diff_blob) if patch.diff_blob else str(patch.diff).encode()
        tree = self._tree(str(receipt.subject.get("snapshot_id")))
        return "".join(render_diff(self.store, tree, patch.changes)).encode()
