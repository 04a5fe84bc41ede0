"""Holding what an evaluation says against its receipts. Nothing is replayed here."""

import os
from collections.abc import Iterable, Iterator

from msgspec import to_builtins

from traaviis.objects.canonical import Document
from traaviis.objects.documents import Manifest, Receipt, convert, load
from traaviis.objects.refusal import Malformed
from traaviis.objects.store import Store
from traaviis.runs.environments import Environment, Labels
from traaviis.runs.finding import StoredRun, read_index
from traaviis.runs.index import EvaluationIndex, index_of, summary_of
from traaviis.runs.records import Entry, Header, Record, Slot, command_of, outcome_of, read_records
from traaviis.substrates.tools import REMOTE_RUNNER

# By episode: its task, and the part of an entry that follows from its receipt.
type Outcomes = dict[str, tuple[str, Document]]


def audit_evaluation(store: Store, kept: StoredRun) -> tuple[Document, list[str]]:
    """Return an evaluation's scope, totals and history as derived, and all that it says falsely."""
    index = read_index(store, kept)
    entries = entries_of(index, kept.name)
    outcomes = outcomes_of(store, entries)
    derived = derive_index(store, kept, index, entries, outcomes)
    faults = [
        *gaps(store, kept, entries, outcomes),
        *untruths(store, kept, index, derived),
        *false_claims(store, kept.header, entries),
    ]
    shown = {name: derived[name] for name in ("env_id", "split", "repeat", "totals", "summary")}
    return shown | history_of(store, kept), faults


def entries_of(index: Document, source: object) -> list[Entry]:
    if entries := convert(index, EvaluationIndex, source).episodes:
        return entries
    raise Malformed("DOCUMENT_MALFORMED", f"{source} lists no episode", "get a good copy")


def outcomes_of(store: Store, entries: list[Entry]) -> Outcomes:
    """Read each episode once, however many attempts share it."""
    outcomes = {}
    for episode_id in dict.fromkeys(entry.episode_id for entry in entries if entry.episode_id):
        receipt = store.document_with_id(episode_id)
        outcomes[episode_id] = (convert(receipt, Receipt, episode_id).task_id, outcome_of(receipt))
    return outcomes


def gaps(store: Store, kept: StoredRun, entries: list[Entry], outcomes: Outcomes) -> Iterator[str]:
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
    store: Store, kept: StoredRun, index: Document, entries: list[Entry], outcomes: Outcomes
) -> Document:
    """Build the index again, taking from it only labels and what no receipt holds."""
    records = [
        Record(
            **{key: getattr(entry, key) for key in ("error", *Slot._fields)},
            **(outcomes[entry.episode_id][1] if entry.episode_id else {}),
        )
        for entry in entries
    ]
    exports = {str(e.episode_id): e.persistence.error for e in entries if e.persistence}
    is_exported = entries[0].persistence and entries[0].persistence.requested
    context = index.get("runtime_context")
    derived = index_of(kept.header, records, context, exports if is_exported else None)
    return derived | {"summary": summary_of(store, derived, min(kept.header.repeat, len(entries)))}


def untruths(store: Store, kept: StoredRun, index: Document, derived: Document) -> Iterator[str]:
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
    of_export = ("bundle", "persistence")
    listed = [{k: v for k, v in e.items() if k not in of_export} for e in index["episodes"]]
    if to_builtins([record.entry() for record in read_records(store, kept.ref)]) != listed:
        yield "its records do not agree with its index"


def false_claims(store: Store, header: Header, entries: list[Entry]) -> Iterator[str]:
    """Hold what the header and the entries tell a reader against each other and each episode."""
    if header.split and not header.env_id:
        yield "its header names a split, and no environment that has it"
    if header.candidates or not header.finished or header.planned != len(entries):
        yield "its header does not describe these attempts"
    if len({(e.task_id, e.name) for e in entries}) != len({e.task_id for e in entries}):
        yield "it gives one task two names"
    if {bool(entry.rescored_from) for entry in entries} != {bool(header.rescored_from)}:
        yield "its header and its entries disagree on whether it was rescored"
    if any(entry.error and entry.reward is not None for entry in entries):
        yield "it lists an error for an attempt that has a reward"
    for rerun in header.reruns:
        if oid := rerun.episode_id:
            receipt = store.document_with_id(oid)
            true = {"task_id": convert(receipt, Receipt, oid).task_id, **outcome_of(receipt)}
            if any(getattr(rerun, key, value) != value for key, value in true.items()):
                yield f"what it says of an earlier attempt at {rerun.name} is not in {oid}"
    said = set()
    for oid, episode in _receipts(store, entries):
        for what, stated, found in _claims(store, header, episode):
            if stated != found and what not in said:
                said.add(what)
                yield f"its header gives {what} as {stated!r:.300}; {oid} has {found!r:.300}"


def _receipts(store: Store, records: Iterable[Entry]) -> Iterator[tuple[str, Receipt]]:
    episodes = dict.fromkeys(record.episode_id for record in records if record.episode_id)
    return ((oid, load(store, oid, Receipt)) for oid in episodes)


def _claims(store: Store, header: Header, receipt: Receipt) -> Iterator[tuple[str, object, object]]:
    """Yield what the header says of an episode, beside what the episode says."""
    yield "the substrate", header.substrate_profile, receipt.substrate_profile
    for key, value in (header.subject or {}).items():
        if key.endswith("_id"):
            yield "the subject", value, receipt.subject.get(key, value)
    if not (facts := receipt.execution_facts):
        return
    was_launched, agent, runner = "agent_process" in facts, header.agent or {}, facts.get("runner")
    if header.runner:
        yield "the verifiers' sandbox", header.runner, facts.get("verifier_runner", header.runner)
        if was_launched and not header.rescored_from:
            yield "the agent's sandbox", header.runner, runner
    if agent or header.served:
        was_served = isinstance(runner, dict) and runner.get("profile") == REMOTE_RUNNER
        yield "`served`", header.served, was_served
    stated = agent.get("command")
    if agent and was_launched:
        yield "the agent's access", agent.get("sandbox"), facts.get("sandbox")
        recorded = command_of(store, receipt)
        if recorded and not _is_same_command(stated, recorded):
            yield "the agent's command", stated, recorded
    elif agent:
        # No agent ran: `grade` was handed a diff.
        yield "the agent", stated[:1] if isinstance(stated, list) else stated, ["predictions"]


def _is_same_command(stated: object, recorded: list[str]) -> bool:
    """Each side leaves out the folders of some files: a receipt those of the host."""
    if not isinstance(stated, list) or len(stated) != len(recorded):
        return False
    return all(
        said in (word, os.path.basename(word))
        or ((at == 0 or str(said).startswith("/")) and os.path.basename(str(said)) == word)
        for at, (said, word) in enumerate(zip(stated, recorded, strict=True))
    )


def history_of(store: Store, kept: StoredRun) -> Document:
    """Return the commands in an evaluation's receipts, and all that was done a second time."""
    header, records = kept.header, read_records(store, kept.ref)
    launched = _receipts(store, (record for record in records if record.ending))
    commands = {tuple(command_of(store, receipt)) for _, receipt in launched}
    lineages = ((r.task_id, (r.rescored_from or {}).get("task_ids")) for r in records)
    moved = sum(isinstance(old, list) and old[:1] != [task] for task, old in lineages)
    rescored = {"from": header.rescored_from, "under_other_tasks": moved}
    return {
        "agents": [list(command) for command in sorted(commands) if command],
        "reruns": to_builtins(header.reruns),
        "retries": [
            {"task_id": r.task_id, "name": r.name, "attempt": r.attempt, "faults": r.retries}
            for r in records
            if r.retries
        ],
        "rescored": rescored if header.rescored_from else None,
    }
