"""`verify-eval`: replay every episode of an evaluation, and derive its totals again."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated

import click
from msgspec import Meta, Struct

from traaviis.kernel.replay import Replay
from traaviis.objects import ids
from traaviis.objects.canonical import Document
from traaviis.objects.documents import Manifest, Receipt, convert, load
from traaviis.objects.refusal import Disagreement, Refusal
from traaviis.objects.store import Store
from traaviis.plumbing import find_runs, runs
from traaviis.plumbing.console import json_option, print_json, say
from traaviis.plumbing.find_runs import Kept
from traaviis.plumbing.harness import Harness
from traaviis.plumbing.open_environment import Environment, Labels
from traaviis.plumbing.options import confinement_options
from traaviis.plumbing.pools import Pool
from traaviis.plumbing.replay import Replayer
from traaviis.plumbing.runs import Record, Run
from traaviis.plumbing.unpack_objects import unpack_objects
from traaviis.porcelain.batch import batch_index
from traaviis.porcelain.cluster import pool_option
from traaviis.porcelain.filling import reward_range
from traaviis.porcelain.verify_episode import EXIT_CODES, overall, print_replay
from traaviis.report.summary import sentences, summarize
from traaviis.sandbox.launch import Confinement

_MAX_LISTED = 20


class _Persistence(Struct):
    requested: bool
    error: str | None


class _Entry(Record, kw_only=True):
    persistence: _Persistence


class _Index(Struct):
    episodes: Annotated[list[_Entry], Meta(min_length=1)]


@dataclass
class Audit:
    ref: str | None = None
    outcome: str = "closed"
    # What the kept documents say that does not follow from the receipts.
    faults: list[str] = field(default_factory=list)
    # The replays that did not close.
    open_replays: list[Replay] = field(default_factory=list)
    replayed: int = 0
    # Each evaluation's `env_id`, `split` and `repeat`, with `totals` and `summary` as derived.
    evaluations: dict[str, Document] = field(default_factory=dict)


def verify_eval(
    name: str | Path,
    store: Store | None = None,
    confinement: Confinement | None = None,
    jobs: int | None = None,
    pool: Pool | None = None,
) -> Audit:
    """Check an evaluation or a batch: a name in the store, or an archive, which needs none."""
    with contextlib.ExitStack() as stack:
        if os.path.isfile(name):
            store = stack.enter_context(Store.temporary())
            try:
                name = _unpack(store, Path(name))
            except Disagreement as fault:
                return Audit(None, "mismatch", [str(fault)])
        store = store or stack.enter_context(Store())
        kept = find_runs.require_run(store, str(name))
        harness = Harness(store, confinement, jobs, replaying=True, pool=pool)
        replayer = Replayer(stack.enter_context(harness))
        audit = Audit(kept.ref)
        try:
            _audit(replayer, kept, audit)
        except Refusal as fault:
            if not fault.code.startswith(("OBJECT_", "DOCUMENT_", "SPLIT_", "KERNEL_")):
                raise
            audit.faults.append(str(fault))
    outcomes = [replay.outcome for replay in audit.open_replays]
    audit.outcome = "mismatch" if audit.faults else overall(outcomes)
    return audit


def _unpack(store: Store, file: Path) -> str:
    with file.open("rb") as opened:
        held = unpack_objects(store, opened).refs
    batches = [ref for ref in held if ref.startswith("batches/")]
    heads = batches or [ref for ref in held if ref.startswith("evals/")]
    if len(heads) != 1:
        raise Refusal(
            "KIND_MISMATCH",
            f"{file} does not hold one evaluation or one batch",
            "use `trvs verify-bundle` for an environment; else unpack it and verify each by name",
        )
    parts = find_runs.evaluations_of(store, find_runs.require_run(store, heads[0])).values()
    if strays := held.keys() - {heads[0], *(part.ref for part in parts)}:
        raise Disagreement("PACK_CORRUPT", f"{min(strays)} is no part of {heads[0]}", "")
    return heads[0]


def _audit(replayer: Replayer, kept: Kept, audit: Audit) -> None:
    store = replayer.harness.store
    parts = find_runs.evaluations_of(store, kept)
    indexes = {key: find_runs.read_index(store, part) for key, part in parts.items()}
    entries = {key: convert(index, _Index, key).episodes for key, index in indexes.items()}
    episodes = {entry.episode_id: None for each in entries.values() for entry in each}
    replays = replayer.replay_all(filter(ids.is_id, map(str, episodes)))
    audit.replayed = len(replays)
    audit.open_replays = [replay for replay in replays if replay.outcome != "closed"]
    for key, part in parts.items():
        derived = _derive(store, part, indexes[key], entries[key])
        shown = ("env_id", "split", "repeat", "totals", "summary")
        audit.evaluations[key] = {name: derived[name] for name in shown}
        faults = (*_gaps(store, part, entries[key]), *_untruths(store, part, indexes[key], derived))
        audit.faults += (f"{key}: {fault}" for fault in faults)
    if kept.is_batch and not (audit.faults or audit.open_replays):
        audit.faults += _batch_untruths(replayer, kept, indexes)


def _gaps(store: Store, kept: Kept, entries: list[_Entry]) -> Iterator[str]:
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
        elif store.document(entry.episode_id).get("task_id") != task:
            yield f"attempt {attempt} at {entry.name} lists the episode of another task"


def _derive(store: Store, kept: Kept, index: Document, entries: list[_Entry]) -> Document:
    """Build the index again, taking from it only labels and what no receipt holds."""
    run = Run(store, kept.name, kept.header)
    for entry in entries:
        outcome: Document = {}
        if entry.episode_id:
            load(store, entry.episode_id, Receipt)
            outcome = runs.outcome_of(
                ids.with_id(entry.episode_id, store.document(entry.episode_id))
            )
        labels = {key: getattr(entry, key) for key in ("error", *runs.Slot._fields)}
        run.records[entry.task_id, entry.attempt] = Record(**labels, **outcome)
    exported = {str(entry.episode_id): entry.persistence.error for entry in entries}
    derived = run.index(
        index.get("runtime_context"), exported if entries[0].persistence.requested else None
    )
    bounds = reward_range(store, {entry.task_id for entry in entries})
    derived["summary"] = summarize(
        derived["episodes"], min(kept.header.repeat, len(entries)), bounds
    )
    return derived


def _untruths(store: Store, kept: Kept, index: Document, derived: Document) -> Iterator[str]:
    for stated, true in zip(index["episodes"], derived["episodes"], strict=False):
        for key in (key for key in true if stated.get(key) != true[key]):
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


def _batch_untruths(replayer: Replayer, kept: Kept, indexes: dict[str, Document]) -> Iterator[str]:
    scopes = {(index["env_id"], index["split"], index["repeat"]) for index in indexes.values()}
    if list(indexes) != kept.header.candidates or scopes != {
        (kept.header.env_id, kept.header.split, 1)
    }:
        yield "its candidates were not all evaluated, or not on the same tasks"
        return
    stated = find_runs.read_index(replayer.harness.store, kept)
    derived = batch_index(replayer, indexes, lambda member, document: None)
    for key in sorted(stated.keys() | derived.keys()):
        if stated.get(key) != derived.get(key):
            yield f"the batch's `{key}` does not follow from its evaluations"
    if (kept.header.totals, kept.header.summary) != (derived["totals"], derived["summary"]):
        yield "the batch's header does not agree with its index"


@click.command("verify-eval")
@click.argument("name", metavar="NAME|FILE")
@pool_option
@json_option
@confinement_options
def command(
    name: str, jobs: int | None, pool: Pool, as_json: bool, confinement: Confinement
) -> int:
    """Replay every episode of an evaluation or a batch, and derive the totals again.

    Exits 0 only if every task and attempt of the split has an episode that closes.

    \b
    Example:
      trvs verify-eval first.trvs
    """
    audit = verify_eval(name, None, confinement, jobs, pool)
    if as_json:
        print_json(asdict(audit))
        return EXIT_CODES[audit.outcome]
    for replay in audit.open_replays[:_MAX_LISTED]:
        print_replay("", replay)
    for fault in audit.faults[:_MAX_LISTED]:
        say(fault, color="red")
    for key, derived in audit.evaluations.items() if audit.outcome == "closed" else ():
        scope = (
            f"split {derived['split']} of {derived['env_id']}" if derived["env_id"] else "no split"
        )
        say("\n  ".join([f"{key}: {scope}", *sentences(derived["summary"])]))
    closed = audit.replayed - len(audit.open_replays)
    say(f"{audit.outcome}: {closed} of {audit.replayed} distinct episodes replay", bold=True)
    return EXIT_CODES[audit.outcome]
