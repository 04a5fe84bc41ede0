"""`write-batch`: compare the evaluations of several candidates, and keep that as a batch."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import click
from msgspec import structs

from traaviis.agents.agent import AdmittedAgent, Agent
from traaviis.formats.exports import EVALUATION, ExportWriter
from traaviis.objects import refs
from traaviis.objects.canonical import Document
from traaviis.objects.refusal import UsageFault
from traaviis.objects.store import Store
from traaviis.runs.batches import batch_header, batch_index
from traaviis.runs.evaluating import EvaluationPlan, stopped
from traaviis.runs.finding import StoredRun, evaluations_of, read_index, require_evaluation
from traaviis.runs.harness import Harness
from traaviis.runs.keeping import holding_run, name_for, seal_run
from traaviis.runs.records import Header
from traaviis.runs.replays import replay_episodes
from traaviis.runs.staging import not_persisted, staged, write_member
from traaviis.sandbox.launch import Confinement
from traaviis.terminal.console import print_json
from traaviis.terminal.options import confinement_options, jobs_option

__all__ = ["Batch", "not_persisted", "write_batch", "writing_batch"]


@dataclass
class Batch:
    """A batch's name, and once it is sealed its `traaviis.serial-batch.v1` document."""

    name: str
    index: Document
    # By candidate: the writer of its exports, if the batch is exported.
    outputs: dict[str, ExportWriter] = field(default_factory=dict)

    @property
    def exit_code(self) -> int:
        codes = (each["code"] for task in self.index["tasks"] for each in task["refusals"])
        return int("EPISODE_EVIDENCE_MISMATCH" in codes)


def write_batch(harness: Harness, name: str) -> Batch:
    """Keep the finished evaluations `NAME/KEY` as the batch `NAME`."""
    below = f"evals/{name}/"
    found = (require_evaluation(harness.store, ref) for ref in refs.listing(harness.store, below))
    parts = {each.ref.removeprefix(below): each.header for each in found}
    scopes = {(part.env_id, part.split, part.repeat, part.finished) for part in parts.values()}
    if len(scopes) != 1 or next(iter(scopes))[2:] != (1, True):
        cause = f"{below} does not hold finished evaluations of one split, with no repeats"
        raise UsageFault("TASK_MISMATCH", cause, f"write each with --name {name}/KEY")
    with _open_batch(harness, batch_header(parts), name) as batch:
        return batch


def writing_batch(
    harness: Harness,
    plan: EvaluationPlan,
    candidates: Mapping[str, Agent],
    name: str | None,
    resume: bool,
    output: str | Path | None,
) -> contextlib.AbstractContextManager[Batch]:
    """Admit every candidate, and hold the batch's name while the block writes their evaluations."""
    parts = {
        key: structs.replace(
            plan.header,
            agent=AdmittedAgent(agent, harness.sandbox).identity(),
            runner=harness.sandbox.facts(),
        )
        for key, agent in candidates.items()
    }
    header = batch_header(parts)
    name = name or name_for(harness.store, "batches/", header, resume=resume)
    return _open_batch(harness, header, name, resume, output, f"evals/{name}/")


@contextlib.contextmanager
def _open_batch(
    harness: Harness,
    header: Header,
    name: str,
    resume: bool = False,
    output: str | Path | None = None,
    vacant: str = "",
) -> Iterator[Batch]:
    store, ref = harness.store, f"batches/{refs.require_label(name, '--name')}"
    batch = Batch(name, {"env_id": header.env_id, "unfinished": True})
    held = holding_run(store, ref, header, batch.index, resume=resume, below=vacant)
    with staged(output) as tree, held as header:
        # A finished batch that is resumed is unfinished again, until it is sealed anew.
        with store.batch() as transaction:
            seal_run(transaction, ref, header, batch.index)
        harness.sandbox.hide(filter(None, [tree]))
        subjects: dict[str, Path] = {}
        for key in header.candidates if tree else ():
            batch.outputs[key] = ExportWriter(
                store, Path(f"{tree}/candidates/{key}/episodes"), subjects
            )
        try:
            yield batch
            parts = evaluations_of(store, StoredRun(ref, header))
            indexes = {key: read_index(store, part) for key, part in parts.items()}
            episodes = (e["episode_id"] for index in indexes.values() for e in index["episodes"])
            replays = replay_episodes(harness, filter(None, episodes) if len(parts) > 1 else ())
            batch.index = batch_index(harness, indexes, replays, partial(write_member, tree))
        except KeyboardInterrupt:
            raise stopped("every finished episode", name) from None
        for writer in batch.outputs.values():
            (writer.output / EVALUATION).rename(writer.output.parent / EVALUATION)
        write_member(tree, "batch.json", batch.index)
        with store.batch() as transaction:
            seal_run(transaction, ref, header, batch.index)


@click.command("write-batch")
@click.argument("name")
@jobs_option
@confinement_options
def command(name: str, jobs: int | None, confinement: Confinement) -> int:
    """Replay and compare the evaluations NAME/KEY, keep them as batches/NAME, and print that.

    \b
    Example:
      trvs write-batch round-1
    """
    with Store() as store, Harness(store, confinement, jobs, replaying=True) as harness:
        batch = write_batch(harness, name)
    print_json(batch.index)
    return batch.exit_code
