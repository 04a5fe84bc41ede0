"""Holding what an evaluation says against its receipts. Nothing is replayed here."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from traaviis.objects import ids
from traaviis.objects.canonical import Document
from traaviis.objects.documents import Manifest, Receipt, convert, load
from traaviis.objects.refusal import Disagreement, UsageFault
from traaviis.objects.store import Store
from traaviis.plumbing import find_runs, runs
from traaviis.plumbing.find_runs import Kept
from traaviis.plumbing.open_environment import Environment, Labels
from traaviis.plumbing.runs import Record, Run
from traaviis.plumbing.unpack_objects import unpack_objects

# By episode: its task, and the part of an entry that follows from its receipt.
type Outcomes = dict[str, tuple[str, Document]]


class _Persistence(Struct):
    requested: bool
    error: str | None


class Entry(Record, kw_only=True):
    persistence: _Persistence


class _Index(Struct):
    episodes: Annotated[list[Entry], Meta(min_length=1)]


def unpack_run(store: Store, file: Path) -> str:
    """Take in an archive of one evaluation or one batch, and return its ref."""
    with file.open("rb") as opened:
        held = unpack_objects(store, opened).refs
    batches = [ref for ref in held if ref.startswith("batches/")]
    heads = batches or [ref for ref in held if ref.startswith("evals/")]
    if len(heads) != 1:
        raise UsageFault(
            "KIND_MISMATCH",
            f"{file} does not hold one evaluation or one batch",
            "use `trvs verify-bundle` for an environment; else unpack it and verify each by name",
        )
    parts = find_runs.evaluations_of(store, find_runs.require_run(store, heads[0])).values()
    if strays := held.keys() - {heads[0], *(part.ref for part in parts)}:
        raise Disagreement("PACK_CORRUPT", f"{min(strays)} is no part of {heads[0]}", "")
    return heads[0]


def entries_of(index: Document, source: object) -> list[Entry]:
    return convert(index, _Index, source).episodes


def outcomes_of(store: Store, entries: list[Entry]) -> Outcomes:
    """Read each episode once, however many attempts share it."""
    outcomes = {}
    for episode_id in dict.fromkeys(entry.episode_id for entry in entries if entry.episode_id):
        receipt = ids.with_id(episode_id, store.document(episode_id))
        outcomes[episode_id] = (
            convert(receipt, Receipt, episode_id).task_id,
            runs.outcome_of(receipt),
        )
    return outcomes


def gaps(store: Store, kept: Kept, entries: list[Entry], outcomes: Outcomes) -> Iterator[str]:
    """Every task and attempt of the split needs exactly one entry, with an episode."""
    header, tasks = kept.header, kept.header.task_ids
    if header.env_id:
        environment = Environment(header.env_id, load(store, header.env_id, Manifest), Labels())
        tasks = environment.tasks(str(header.split))
    if len(entries) != (needed := len(tasks) * header.repeat):
        yield f"it lists {len(entries)} episodes, and its tasks and repeats need {needed}"
        yield from (f"{t} has no entry" for t in sorted(set(tasks) - {e.task_id for e in entries}))
        return
    wanted = ((task, attempt + 1) for task in tasks for attempt in range(header.repeat))
    for (task, attempt), entry in zip(wanted, entries, strict=True):
        if (entry.task_id, entry.attempt) != (task, attempt):
            yield f"attempt {attempt} at {task} has no entry"
        elif entry.episode_id is None:
            yield f"attempt {attempt} at {entry.name} has no episode, so nothing shows how it went"
        elif outcomes[entry.episode_id][0] != task:
            yield f"attempt {attempt} at {entry.name} lists the episode of another task"


def derive_index(
    store: Store, kept: Kept, index: Document, entries: list[Entry], outcomes: Outcomes
) -> Document:
    """Build the index again, taking from it only labels and what no receipt holds."""
    run = Run(store, kept.name, kept.header)
    for entry in entries:
        outcome = outcomes[entry.episode_id][1] if entry.episode_id else {}
        labels = {key: getattr(entry, key) for key in ("error", *runs.Slot._fields)}
        run.records[entry.task_id, entry.attempt] = Record(**labels, **outcome)
    exported = {str(entry.episode_id): entry.persistence.error for entry in entries}
    return run.index(
        index.get("runtime_context"), exported if entries[0].persistence.requested else None
    )


def untruths(store: Store, kept: Kept, index: Document, derived: Document) -> Iterator[str]:
    for stated, true in zip(index["episodes"], derived["episodes"], strict=False):
        for key in () if stated == true else (key for key in true if stated.get(key) != true[key]):
            yield f"{true['name']} lists {key} {stated.get(key)!r}; its receipt gives {true[key]!r}"
    # The `score` verb keeps no summary.
    for key in (index.keys() | derived.keys() - {"summary"}) - {"episodes"}:
        if index.get(key) != derived.get(key):
            yield f"its `{key}` does not follow from its episodes"
    # `log`, `show` and `report` read these copies.
    header = kept.header
    if (header.totals, header.summary) != (index.get("totals"), index.get("summary")):
        yield "its header does not agree with its index"
    listed = [
        {k: v for k, v in e.items() if k not in ("bundle", "persistence")}
        for e in index["episodes"]
    ]
    if [record.entry() for record in runs.read_records(store, kept.ref)] != listed:
        yield "its records do not agree with its index"
