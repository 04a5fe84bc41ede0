"""What each object points to, and the closure that follows from it."""

from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field

from msgspec import Struct

from traaviis.objects import documents, ids
from traaviis.objects.documents import BlobId, BundleId, EnvId, EpisodeId, TaskId, convert, load
from traaviis.objects.refusal import Malformed, Refusal
from traaviis.objects.store import Objects
from traaviis.objects.trees import Snapshot

# Indexes and notes are blobs. Reached under this mark, a blob is read for its links.
_INDEX = "index:"
# An evaluation needs its environment's list of tasks. It must not give away the other splits.
_ALONE = "alone:"
# A blob that stays and travels where it is at hand. Earlier releases left these behind.
_IF_HELD = "if-held:"


class _Entry(Struct):
    episode_id: EpisodeId | None = None
    task_id: TaskId | None = None


class _Candidate(Struct):
    episode_ids: list[EpisodeId | None] = []


class _Index(Struct):
    """The links of an evaluation, a batch, a split or a note."""

    env_id: EnvId | None = None
    bundle_id: BundleId | None = None
    episode_id: EpisodeId | None = None
    episodes: list[_Entry] = []
    reruns: list[_Entry] = []
    candidates: list[_Candidate] = []
    task_ids: list[TaskId] = []
    files: dict[str, BlobId] = {}


def as_root(oid: str) -> str:
    """Mark what a ref or a note points to, where a blob may be an index."""
    return _INDEX + oid if ids.kind_of(oid) == ids.BLOB else oid


def id_of(node: str) -> str:
    return node.removeprefix(_INDEX).removeprefix(_ALONE).removeprefix(_IF_HELD)


def is_leaf(node: str) -> bool:
    return node.startswith(("sha256:", _IF_HELD))


def may_be_absent(node: str) -> bool:
    return node.startswith(_IF_HELD)


def links(objects: Objects, node: str) -> list[str]:
    """Return the ids that an object points to."""
    return [link for link in _links(objects, node) if link is not None]


def closure(
    objects: Objects,
    roots: Iterable[str],
    *,
    stop: Callable[[str], bool] = lambda oid: False,
    on_fault: Callable[[str, Refusal], None] | None = None,
    held: Container[str] | None = None,
) -> Iterator[str]:
    """Yield each id that the roots reach, once, in an order that depends on them alone.

    An id is yielded before it is read. A document that cannot be read is refused, or handed to
    `on_fault`. Ids for which `stop` holds are neither yielded nor followed. One that may be absent
    counts if it is among `held`, by default if `objects` has it.
    """
    pending = list(dict.fromkeys(roots))[::-1]
    seen, yielded = set(pending), set()
    while pending:
        node = pending.pop()
        oid = id_of(node)
        is_absent = may_be_absent(node) and not (objects.has(oid) if held is None else oid in held)
        if is_absent or stop(oid):
            continue
        if oid not in yielded:
            yielded.add(oid)
            yield oid
        if is_leaf(node):
            continue
        try:
            fresh = [link for link in dict.fromkeys(links(objects, node)) if link not in seen]
        except Refusal as fault:
            if on_fault is None:
                raise
            on_fault(oid, fault)
            continue
        seen.update(fresh)
        pending += reversed(fresh)


def _links(objects: Objects, node: str) -> Iterator[str | None]:
    if node.startswith(_INDEX):
        yield from _index_links(objects, node.removeprefix(_INDEX))
        return
    if node.startswith(_ALONE):
        objects.document(id_of(node))
        return
    match ids.kind_of(node):
        case "snap":
            yield from load(objects, node, Snapshot).files.values()
        case "task":
            task = load(objects, node, documents.TaskSpec)
            yield from (task.reward_id, task.lock)
            if task.world is None:
                yield convert(task.subject, documents.TreeReference, node).snapshot_id
            yield task.hidden.snapshot_id if task.hidden else None
        case "patch":
            patch = load(objects, node, documents.Patch)
            yield patch.diff_blob
            yield from (change.blob for change in (patch.changes or {}).values() if change)
        case "trace":
            for event in load(objects, node, documents.Trace).events:
                yield from (event.stdout_digest, event.stderr_digest)
                yield event.policy_violations_digest
                yield event.written and _IF_HELD + event.written
        case "episode":
            receipt = load(objects, node, documents.Receipt)
            yield from (receipt.task_id, receipt.reward_id, receipt.trace_id)
            yield from receipt.outputs.values()
            yield from (evidence.digest for evidence in receipt.verification_evidence.values())
        case "env":
            manifest = load(objects, node, documents.Manifest)
            yield from (member.task_id for member in manifest.tasks)
            yield from (member.reward_id for member in manifest.rewards)
        case "bundle":
            bundle = load(objects, node, documents.Bundle)
            yield bundle.env_id
            yield from (member.blob for member in bundle.members)
        case "rew":
            load(objects, node, documents.Reward)
        case "finding" | "film":
            objects.document(node)


def _index_links(objects: Objects, oid: str) -> Iterator[str | None]:
    try:
        index = load(objects, oid, _Index)
    except Malformed:
        return  # Any blob may stand behind a ref.
    yield from (index.env_id and _ALONE + index.env_id, index.bundle_id, index.episode_id)
    for entry in (*index.episodes, *index.reruns):
        yield from (entry.task_id, entry.episode_id)
    for candidate in index.candidates:
        yield from candidate.episode_ids
    yield from index.task_ids
    yield from index.files.values()


@dataclass
class Closure:
    """How many objects some roots reach, and which of them are not whole."""

    objects: int = 0
    # What is wrong, by the id at fault.
    faults: dict[str, str] = field(default_factory=dict)


def verify_closure(objects: Objects, roots: Iterable[str], *, indexes: bool = True) -> Closure:
    """With `indexes`, a blob among the roots is followed if it is an evaluation or the like."""
    found = Closure()

    def note(oid: str, fault: Refusal) -> None:
        found.faults[oid] = str(fault)

    for oid in closure(objects, map(as_root, roots) if indexes else roots, on_fault=note):
        found.objects += 1
        if ids.kind_of(oid) == ids.BLOB:  # Documents are checked as their links are read.
            try:
                for _ in objects.stream(oid):
                    pass
            except Refusal as fault:
                note(oid, fault)
    return found
