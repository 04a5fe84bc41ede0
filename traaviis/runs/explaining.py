"""Opening an episode for a person: verdicts, failing tests, the change, the finding, the notes."""

import functools
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from traaviis.kernel.protocol import Task
from traaviis.objects import refs
from traaviis.objects.canonical import Document
from traaviis.objects.documents import Event, Patch, Receipt, first_event, load
from traaviis.objects.store import Store
from traaviis.objects.trees import Snapshot
from traaviis.runs.records import Record
from traaviis.substrates.repository.diffs import render_diff

if TYPE_CHECKING:
    from traaviis.substrates.world.playback import Frame


class Playback(NamedTuple):
    """An episode on a map, as pictures."""

    legend: Mapping[str, str]
    # Folded as they are read.
    frames: Iterator[Frame]


def play_back(store: Store, task_id: str, film_id: str | None = None) -> Playback | None:
    """Return a film's frames, or with no film the start alone. A task with no map gives None."""
    if "world" not in store.document(task_id):
        return None
    from traaviis.substrates.world import playback

    task = Task.load(store, task_id)
    if not playback.is_map(task.spec):
        return None
    return Playback(playback.legend(task.spec), playback.frames(store, task, film_id))


def record_of(store: Store, episode_id: str) -> tuple[str | None, Record | None]:
    """Return the name of an evaluation that has the episode, and the record with its notes."""
    for ref, label in refs.notes_about(store, episode_id):
        if note := refs.note(store, ref, label):
            record = load(store, note, Record)
            if record.episode_id == episode_id:
                return ref.removeprefix("evals/"), record
    return None, None


class Explainer:
    """Explains episodes, keeping at hand what they mostly share."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.tree = functools.lru_cache(4)(lambda oid: load(store, oid, Snapshot))
        self.document = functools.lru_cache(16)(store.document)
        self.listed = functools.lru_cache(4)(lambda oid: json.loads(store.read(oid)))

    def explain(self, episode_id: str) -> Explanation:
        return Explanation(self, load(self.store, episode_id, Receipt))


@dataclass(frozen=True)
class Explanation:
    """Each part is read when it is asked for, since a report may need few of them."""

    _shared: Explainer
    receipt: Receipt

    @functools.cached_property
    def verdicts(self) -> dict[str, Document]:
        """Each signal's `state` and its evidence's `detail`, with any `reason` and `unmet`."""
        return {
            name: {"state": state, "detail": self._detail(name)}
            for name, state in self.receipt.verification.items()
            if state != "not_applicable" or self.receipt.trace_id is None
        }

    @functools.cached_property
    def event(self) -> Event:
        return first_event(self._shared.store, self.receipt)

    @property
    def stdout(self) -> bytes:
        return self._read(self.event.stdout_digest)

    @property
    def stderr(self) -> bytes:
        return self._read(self.event.stderr_digest)

    @property
    def violations(self) -> list[str]:
        """The paths that it changed outside `writable`, as its trace lists them."""
        digest = self.event.policy_violations_digest
        return self._shared.listed(digest) if digest else []

    @property
    def finding(self) -> Document | None:
        """The finding's `statement` and `citations`, or None if the agent gave none."""
        finding_id = self.receipt.outputs.get("finding_id")
        match self._shared.document(finding_id).get("claims") if finding_id else None:
            case [dict() as claim] if claim.get("statement") or claim.get("citations"):
                return claim
        return None

    @property
    def diff(self) -> bytes:
        if not (patch_id := self.receipt.outputs.get("patch_id")):
            return b""
        store = self._shared.store
        patch = load(store, patch_id, Patch)
        if patch.changes is None:
            return self._read(patch.diff_blob) if patch.diff_blob else str(patch.diff).encode()
        tree = self._shared.tree(str(self.receipt.subject.get("snapshot_id")))
        return "".join(render_diff(store, tree, patch.changes)).encode()

    @functools.cached_property
    def film(self) -> Document | None:
        """For a world: each epoch's claims or action, and its film hash."""
        trace_id = self.receipt.trace_id or ""
        return self._shared.store.document(trace_id) if trace_id.startswith("film-") else None

    def _detail(self, signal: str) -> Document:
        evidence = self.receipt.verification_evidence.get(signal)
        detail = self._shared.document(evidence.digest).get("detail") if evidence else None
        return detail if isinstance(detail, dict) else {}

    def _read(self, blob: str | None) -> bytes:
        return self._shared.store.read(blob) if blob else b""
