"""Runs: an evaluation's ref, with a header and a record of each finished attempt as its notes."""

import contextlib
import functools
import math
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct, convert, structs, to_builtins

from traaviis.objects import files, ids, refs
from traaviis.objects.canonical import Document
from traaviis.objects.documents import (
    REPOSITORY,
    EpisodeId,
    Receipt,
    Status,
    TaskId,
    first_event,
    load,
)
from traaviis.objects.refusal import Refusal, UsageFault
from traaviis.objects.store import Batch, Objects, Store

if TYPE_CHECKING:
    from traaviis.kernel.receipts import Episode

HEADER_NOTE = "run"
RECORD_NOTES = "attempts/"

_NONE: Document = {}


class Slot(NamedTuple):
    task_id: str
    name: str
    attempt: int
    # In a rescored evaluation: the earlier `episode_id`, and all earlier `task_ids`.
    rescored_from: Document | None = None

    @property
    def label(self) -> str:
        return f"{RECORD_NOTES}{self.task_id}/{self.attempt}"


class Rerun(Struct):
    """An attempt that `--rerun` replaced. Its episode stays, and travels with the evaluation."""

    task_id: TaskId
    name: str
    attempt: int
    episode_id: EpisodeId | None
    status: Status
    reward: float | None
    ending: str | None


class Header(Struct, kw_only=True):
    """What a run is of. `differences` says what a resumed run must agree on."""

    # The environment's name, or the task's.
    label: str
    env_id: str | None = None
    split: str | None = None
    substrate_profile: str = REPOSITORY
    subject: Document | None = None
    # Only where there is no environment to list them.
    task_ids: list[str] = []
    repeat: int = 1
    planned: int = 1
    agent: Document | None = None
    runner: Document | None = None
    # A batch's candidate keys. Each has the evaluation `NAME/KEY`.
    candidates: list[str] = []
    # The name of the evaluation that this one scores again.
    rescored_from: str | None = None
    # Oldest first. A rescored evaluation inherits them.
    reruns: list[Rerun] = []
    # Clients chose its tasks and attempts, so it has no plan to finish.
    served: bool = False
    started: float = 0.0
    finished: bool = False
    totals: Document | None = None
    summary: Document | None = None

    def differences(self, other: Header) -> list[str]:
        compared = {
            "environment": (self.env_id, self.task_ids) != (other.env_id, other.task_ids),
            "split": self.split != other.split,
            "number of repeats": self.repeat != other.repeat,
            "sandbox or its limits": self.runner != other.runner,
        }
        compared["set of candidates"] = self.candidates != other.candidates
        compared["origin"] = self.rescored_from != other.rescored_from
        ours, theirs = self.agent or {}, other.agent or {}
        for key, what in (("command", "command"), ("files", "file"), ("sandbox", "access")):
            compared[f"agent's {what}"] = ours.get(key) != theirs.get(key)
        return [what for what, differs in compared.items() if differs]


class Record(Struct, kw_only=True):
    """One attempt at one task: its entry in the index, and its notes."""

    task_id: str
    name: str
    attempt: int
    episode_id: str | None = None
    status: Status = "error"
    validity: str | None = None
    reward: float | None = None
    error: str | None = None
    # Whether every verifier that applies passed.
    solved: bool = False
    # How the agent ended: `finished`, `crashed`, `timed_out`, or the limit that it passed.
    ending: str | None = None
    flooded: bool = False
    rescored_from: Document | None = None
    # The faults of the machine after which it was scored again.
    retries: list[str] = []
    files: dict[str, str] = {}
    seconds: dict[str, float] = {}
    usage: dict[str, int | float] = {}

    @classmethod
    def of(cls, slot: Slot, episode: Episode) -> Record:
        return cls(
            **slot._asdict(),
            **outcome_of(episode.receipt),
            error=episode.problem,
            **to_builtins(episode.notes),
        )

    @property
    def slot(self) -> Slot:
        return Slot(self.task_id, self.name, self.attempt)

    def entry(self) -> Document:
        entry = structs.asdict(self)
        del entry["files"], entry["seconds"], entry["usage"], entry["retries"]
        if not self.rescored_from:
            del entry["rescored_from"]
        return entry


# The kept attempts that can be asked to run again.
RERUNS: dict[str, Callable[[Record], bool]] = {
    "errors": lambda record: record.status == "error",
    "crashes": lambda record: record.ending == "crashed",
}


def outcome_of(receipt: Document) -> Document:
    """Return the part of an index entry that follows from a receipt."""
    process = (receipt["execution_facts"] or {}).get("agent_process")
    process = process if isinstance(process, dict) else {}
    ending = process.get("termination")
    if ending == "exited":
        ending = "crashed" if process.get("exit_code") else "finished"
    states = set(receipt["verification"].values()) - {"not_applicable"}
    return {
        **{key: receipt[key] for key in ("episode_id", "status", "validity", "reward")},
        "solved": receipt["status"] == "ok" and states == {"pass"},
        "ending": ending if isinstance(ending, str) else None,
        "flooded": any(process.get(f"{stream}_truncated") for stream in ("stdout", "stderr")),
    }


def command_of(objects: Objects, receipt: Receipt) -> list[str]:
    """Return the first command in an episode's trace, or for a film the one in its receipt."""
    stated = (receipt.execution_facts or {}).get("agent_command")
    return first_event(objects, receipt).command or [
        *map(str, stated if isinstance(stated, list) else ())
    ]


def totals_of(entries: list[Document]) -> Document:
    rewards = [entry["reward"] for entry in entries if entry["reward"] is not None]
    statuses = Counter(entry["status"] for entry in entries)
    kept = Counter(entry["persistence"]["status"] for entry in entries)
    return {
        "tasks": len(entries),
        **{status: statuses[status] for status in ("ok", "invalid", "error")},
        "scored": len(rewards),
        "reward_sum": math.fsum(rewards) if rewards else 0,
        "reward_mean": math.fsum(rewards) / len(rewards) if rewards else None,
        "persistence_closed": kept["closed"],
        "persistence_error": kept["error"],
    }


def read_header(store: Store, ref: str) -> Header | None:
    note = refs.note(store, ref, HEADER_NOTE)
    return load(store, note, Header) if note else None


def read_records(store: Store, ref: str, limit: int | None = None) -> list[Record]:
    notes = refs.notes(store, ref, RECORD_NOTES, limit)
    records = (load(store, note, Record) for note in notes.values())
    return sorted(records, key=lambda record: (record.task_id, record.attempt))


def latest(store: Store, *prefixes: str) -> Iterator[tuple[str, Header]]:
    """Yield the runs under the prefixes, the most recently started first."""
    before = None
    while page := store.database.read(functools.partial(refs.moves, before=before, limit=64)):
        before = page[-1][0]
        for _, move in page:
            created = move.old is None and move.ref.startswith(prefixes)
            if created and (header := read_header(store, move.ref)):
                yield move.ref, header


@contextlib.contextmanager
def claim(store: Store, ref: str) -> Iterator[None]:
    """Hold a name, so that two processes never add to one run."""
    path = store.path / "tmp" / f"run-{ids.object_id(ref.encode())[-32:]}"
    with files.needing_room(store.path):
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        # A file that is no longer there was another's, who has only just finished.
        if not (files.try_lock(descriptor) and os.fstat(descriptor).st_nlink):
            raise UsageFault(
                "RUN_BUSY", f"{ref} is running now", "wait for it, or choose another name"
            )
        try:
            yield
        finally:
            path.unlink(missing_ok=True)
    finally:
        os.close(descriptor)


def fresh_name(label: str) -> str:
    stem = label[:40] if refs.is_label(label[:40]) else "run"
    return f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"


def name_for(store: Store, namespace: str, header: Header, *, resume: bool) -> str:
    """Return a new name, or that of the newest run that this one could resume."""
    if not resume:
        return fresh_name(header.label)
    for ref, earlier in latest(store, namespace):
        if ref.count("/") == 1 and not earlier.differences(header):
            return ref.removeprefix(namespace)
    raise UsageFault(
        "RESUME_UNKNOWN",
        "no run here has this environment and agent",
        "give --name; `trvs log` lists the names",
    )


@contextlib.contextmanager
def begin(
    store: Store, ref: str, header: Header, blank: Document, *, resume: bool, below: str = ""
) -> Iterator[Header]:
    """Hold a run's ref, and yield its header: the earlier one, if it is resumed.

    A new ref points at `blank`, and needs the refs under `below` to be free too.
    """
    batch = store.batch()  # A read-only store is refused before anything else is tried.
    with claim(store, ref):
        if resume and (earlier := read_header(store, ref)):
            yield _require_same(ref, earlier, header)
            return
        for used in (ref, *(refs.listing(store, below) if below else ())):
            if refs.read(store, used):
                raise name_in_use(used)
        header.started = time.time()
        with batch:
            seal(batch, ref, header, blank, expected=None)
        yield header


def name_in_use(ref: str) -> Refusal:
    return UsageFault(
        "NAME_IN_USE",
        f"{ref} exists already",
        f"choose another name, or `trvs update-ref -d {ref}`; a stopped run goes on with --resume",
    )


class Run:
    """An evaluation that is being filled. Each record is durable once `keep` returns."""

    def __init__(self, store: Store, name: str, header: Header) -> None:
        self.store = store
        self.name = name
        self.ref = f"evals/{name}"
        self.header = header
        self.records: dict[tuple[str, int], Record] = {}

    @classmethod
    @contextlib.contextmanager
    def begin(
        cls, store: Store, header: Header, name: str | None, *, resume: bool = False
    ) -> Iterator[Run]:
        run = cls(store, name or name_for(store, "evals/", header, resume=resume), header)
        with begin(store, run.ref, header, run.index(None), resume=resume) as run.header:
            run.load_records()
            yield run

    def keep(self, batch: Batch, record: Record) -> None:
        note = batch.put_json(to_builtins(record))
        refs.attach(batch, self.ref, record.slot.label, note, about=record.episode_id)
        batch.commit()
        # The index needs no notes, and a long run would fill memory with them.
        bare = structs.replace(record, files=_NONE, seconds=_NONE, usage=_NONE)
        self.records[record.task_id, record.attempt] = bare

    def index(
        self, runtime_context: Document | None, exported: Mapping[str, str | None] | None = None
    ) -> Document:
        """Return the `traaviis.evaluation.v1`. `exported` has each export's error, if it failed."""
        entries = [
            self.records[key].entry() | _persistence(self.records[key].episode_id, exported)
            for key in sorted(self.records)
        ]
        totals, header = totals_of(entries), self.header
        return {
            "evaluation_version": "traaviis.evaluation.v1",
            "env_id": header.env_id,
            "substrate_profile": header.substrate_profile,
            "split": header.split,
            "subject": header.subject,
            "repeat": header.repeat,
            "aggregation_profile": {
                "profile": "traaviis.aggregation.mean-over-scored.v1",
                "statistic": "arithmetic_mean",
                "population": "scored_episodes",
                "unscored_policy": "excluded",
                "scored": totals["scored"],
                "unscored": len(entries) - totals["scored"],
            },
            "episodes": entries,
            "totals": totals,
            "runtime_context": runtime_context,
            **({"reruns": to_builtins(header.reruns)} if header.reruns else {}),
            **(
                {"unfinished": header.planned - len(entries)}
                if len(entries) < header.planned
                else {}
            ),
        }

    def seal(self, index: Document, expected: str | None = refs.ANY) -> None:
        with self.store.batch() as batch:
            seal(batch, self.ref, self.header, index, expected)

    def drop(self, records: list[Record]) -> None:
        """Forget attempts, so that they run again. The header goes on listing them."""
        if not records:
            return
        with self.store.batch() as batch:
            for record in records:
                self.header.reruns.append(convert(record, Rerun, from_attributes=True))
                refs.attach(batch, self.ref, record.slot.label, None)
                del self.records[record.task_id, record.attempt]
            seal(batch, self.ref, self.header, self.index(None))

    def load_records(self) -> None:
        self.records = {(r.task_id, r.attempt): r for r in read_records(self.store, self.ref)}


def seal(
    batch: Batch, ref: str, header: Header, index: Document, expected: str | None = refs.ANY
) -> None:
    """Point a ref at an index. The header repeats its totals, so that `log` is quick."""
    header.totals, header.summary = index.get("totals"), index.get("summary")
    header.finished = "unfinished" not in index
    refs.move(batch, ref, batch.put_json(index), expected)
    refs.attach(batch, ref, HEADER_NOTE, batch.put_json(to_builtins(header)))


def _require_same(ref: str, earlier: Header, now: Header) -> Header:
    if changed := earlier.differences(now):
        raise UsageFault(
            "RESUME_MISMATCH",
            f"{ref} was started with another {' and another '.join(changed)}",
            "put things back as they were, or start a new run under another name",
        )
    return earlier


def _persistence(episode_id: str | None, exported: Mapping[str, str | None] | None) -> Document:
    status, reason, error = "not_requested", None, None
    if exported is not None and episode_id is None:
        status, reason = "unavailable", "no_episode"
    elif exported is not None:
        error = exported.get(str(episode_id), "the run stopped before the export")
        status, reason = ("error", "write_failed") if error else ("closed", None)
    kept = {"requested": exported is not None, "status": status, "reason": reason, "error": error}
    return {"bundle": episode_id if status == "closed" else None, "persistence": kept}
