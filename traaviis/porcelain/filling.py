"""Filling a run: the loop that `eval`, `eval-one`, `batch` and `rescore` share."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from traaviis.kernel.protocol import Attempt
from traaviis.kernel.retries import DEFAULT_RETRIES, retried
from traaviis.objects.canonical import Document
from traaviis.objects.store import Batch
from traaviis.plumbing.episodes import Attempter, Episodes
from traaviis.plumbing.harness import Harness
from traaviis.plumbing.plan_run import reward_range
from traaviis.plumbing.pools import Listener
from traaviis.plumbing.runs import Record, Run, Slot
from traaviis.porcelain.progress import Progress
from traaviis.report.summary import summarize
from traaviis.substrates.agents import AdmittedAgent
from traaviis.substrates.exports import Exporter


@dataclass(frozen=True)
class Evaluation:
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


def exporter_for(
    harness: Harness, output: str | Path | Exporter | None, origin: Path | None = None
) -> Exporter | None:
    """Also hide the exports from agents, with the `origin` of the tasks: both hold answers."""
    if not isinstance(output, Exporter):
        output = Exporter(harness.store, Path(output)) if output else None
    harness.sandbox.hide(filter(None, [origin, output.output if output else None]))
    return output


def fill(
    harness: Harness,
    run: Run,
    slots: Sequence[Slot],
    attempter: Attempter | AdmittedAgent,
    exporter: Exporter | None,
    progress: Progress,
    retries: int = DEFAULT_RETRIES,
    kept: Mapping[str, Attempt] | None = None,
) -> Evaluation:
    """Make an episode for each slot that has none, export them if asked, and seal the index."""
    bounds = reward_range(harness.store, {slot.task_id for slot in slots})
    exported: dict[str, str | None] = {}

    def export(record: Record) -> None:
        if exporter and record.episode_id:
            exported[record.episode_id] = _failure_of(exporter.export, record.episode_id)

    def keep(record: Record, batch: Batch) -> None:
        retried(lambda: run.keep(batch, record), retries)
        export(record)

    def seal() -> Document:
        index = run.index(harness.registry.runtime_context(), exported if exporter else None)
        index["summary"] = summarize(index["episodes"], run.header.repeat, bounds)
        retried(lambda: run.seal(index), retries)
        return index

    missing = [slot for slot in slots if (slot.task_id, slot.attempt) not in run.records]
    progress.begin(run.name, len(slots), len(slots) - len(missing))
    try:
        harness.each(export, list(run.records.values()) if exporter else ())
        work = Episodes(run.header.substrate_profile, attempter, retries, kept)
        harness.perform(work, missing, Listener(progress.finished, progress.waiting, keep))
    except KeyboardInterrupt:
        exporter = None
        seal()
        raise stopped(f"{len(run.records)} of {len(slots)} episodes", run.name) from None
    finally:
        progress.end()
    index = seal()
    return Evaluation(
        run.name, index, _failure_of(exporter.write_index, index) if exporter else None
    )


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
