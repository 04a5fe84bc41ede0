"""Filling an evaluation: an episode for each planned attempt that has none."""

import shlex
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec import structs

from traaviis.formats.exports import ExportWriter
from traaviis.kernel.retries import retried
from traaviis.objects.canonical import Document
from traaviis.objects.store import Transaction
from traaviis.runs.episodes import EpisodeWork
from traaviis.runs.harness import Harness, Listener
from traaviis.runs.keeping import OpenEvaluation
from traaviis.runs.records import Header, Record, Slot


@dataclass(frozen=True)
class EvaluationPlan:
    """The attempts that an evaluation is to hold."""

    header: Header
    slots: list[Slot]
    # The folder or file that its tasks were opened from, which holds their answers.
    origin: Path | None = None

    def only(self, names: Container[str]) -> EvaluationPlan:
        """Return the plan for some of its tasks. A part of a split is no evaluation of it."""
        slots = [slot for slot in self.slots if slot.name in names]
        if len(slots) == len(self.slots):
            return self
        task_ids = sorted({slot.task_id for slot in slots})
        header = structs.replace(
            self.header, env_id=None, split=None, task_ids=task_ids, planned=len(slots)
        )
        return EvaluationPlan(header, slots, self.origin)


class Progress:
    """Hears of a run as it goes. This one says nothing."""

    def begin(self, name: str, planned: int, done: int) -> None: ...

    def finished(self, record: Record) -> None: ...

    def waiting(self) -> None: ...

    def end(self) -> None: ...


@dataclass(frozen=True)
class Evaluation:
    """An evaluation as it was sealed."""

    name: str
    # The `traaviis.evaluation.v1` document.
    index: Document
    # Why `evaluation.json` could not be written beside the exports, if so.
    export_error: str | None = None

    @property
    def export_failure(self) -> str | None:
        failures = (entry["persistence"]["error"] for entry in self.index["episodes"])
        return next(filter(None, failures), self.export_error)

    @property
    def exit_code(self) -> int:
        totals = self.index["totals"]
        return 2 if self.export_failure else int(totals["ok"] < totals["tasks"])


def fill(
    harness: Harness,
    run: OpenEvaluation,
    slots: Sequence[Slot],
    work: EpisodeWork | None,
    exporter: ExportWriter | None,
    progress: Progress,
    retries: int,
) -> Evaluation:
    """Do the work for each slot that has no episode, export them if asked, and seal the index."""
    exported: dict[str, str | None] = {}

    def export(record: Record) -> None:
        if exporter and record.episode_id:
            exported[record.episode_id] = _failure_of(exporter.export, record.episode_id)

    def keep(record: Record, transaction: Transaction) -> None:
        retried(lambda: run.keep(transaction, record), retries)
        export(record)

    def seal() -> Document:
        context = harness.registry.runtime_context()
        return retried(lambda: run.seal(context, exported if exporter else None), retries)

    missing = [slot for slot in slots if (slot.task_id, slot.attempt) not in run.records]
    progress.begin(run.name, len(slots), len(slots) - len(missing))
    try:
        harness.each(export, list(run.records.values()) if exporter else ())
        if work:
            harness.perform(work, missing, Listener(progress.finished, progress.waiting, keep))
    except KeyboardInterrupt:
        exporter = None
        seal()
        raise stopped(f"{len(run.records)} of {len(slots)} episodes", run.name) from None
    finally:
        progress.end()
    index = seal()
    failure = _failure_of(exporter.write_index, index) if exporter else None
    return Evaluation(run.name, index, failure)


def stopped(kept: str, name: str) -> KeyboardInterrupt:
    return KeyboardInterrupt(
        f"stopped, with {kept} kept. To go on, run the same command with "
        f"--resume --name {shlex.quote(name)}"
    )


def _failure_of(write: Callable[..., object], *arguments: object) -> str | None:
    """A failed export costs no score: the store has the episode."""
    try:
        write(*arguments)
    except OSError as failure:
        return failure.strerror or str(failure)
    return None
