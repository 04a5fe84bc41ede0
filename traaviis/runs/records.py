"""The notes on a run's ref: a header, and a record of each finished attempt."""

import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from msgspec import UNSET, Struct, UnsetType, to_builtins

from traaviis.objects import refs
from traaviis.objects.canonical import Document
from traaviis.objects.documents import (
    REPOSITORY,
    EpisodeId,
    Receipt,
    Status,
    TaskId,
    Weight,
    first_event,
    load,
)
from traaviis.objects.store import Objects, Store

if TYPE_CHECKING:
    from traaviis.kernel.receipts import Episode

HEADER_NOTE = "run"
RECORD_NOTES = "attempts/"


class Slot(NamedTuple):
    """One planned attempt at one task."""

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


class Persistence(Struct):
    """How the export of an episode went."""

    requested: bool
    status: str
    reason: str | None = None
    error: str | None = None


class Entry(Struct, kw_only=True):
    """One attempt at one task, as an evaluation's index lists it."""

    task_id: TaskId
    name: str = ""
    attempt: int = 1
    episode_id: EpisodeId | None = None
    status: Status = "error"
    validity: str | None = None
    reward: Weight | None = None
    error: str | None = None
    # Whether every verifier that applies passed.
    solved: bool = False
    # How the agent ended: `finished`, `crashed`, `timed_out`, or the limit that it passed.
    ending: str | None = None
    flooded: bool = False
    rescored_from: Document | UnsetType | None = UNSET
    # The exported folder.
    bundle: str | UnsetType | None = UNSET
    persistence: Persistence | UnsetType = UNSET


class Record(Entry, kw_only=True):
    """An entry with its notes."""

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

    def entry(self) -> Entry:
        entry = Entry(**{key: getattr(self, key) for key in Entry.__struct_fields__})
        entry.rescored_from = self.rescored_from or UNSET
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
