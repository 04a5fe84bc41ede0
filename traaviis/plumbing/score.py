"""`score`: verify an attempt, and keep the episode."""

from typing import BinaryIO

import click

from traaviis.kernel.protocol import Attempt
from traaviis.kernel.receipts import Episode
from traaviis.kernel.sessions import Kernel
from traaviis.objects.canonical import parse
from traaviis.objects.documents import convert
from traaviis.objects.refusal import EvidenceFault
from traaviis.objects.store import MAX_DOCUMENT_BYTES, Batch, Store
from traaviis.plumbing import runs
from traaviis.plumbing.console import json_option, print_json, say
from traaviis.plumbing.find_task import task_name
from traaviis.plumbing.harness import Harness
from traaviis.plumbing.options import confinement_options
from traaviis.plumbing.verify_closure import verify_closure
from traaviis.sandbox.launch import Confinement

EXIT_CODES = {"ok": 0, "invalid": 1, "error": 2}


def score_session(kernel: Kernel, session: str, attempt: Attempt, batch: Batch) -> Episode:
    started = attempt.trace_id is not None and kernel.runnable(session)
    return kernel.finalize(session, attempt if started else None, batch)


def score(harness: Harness, attempt: Attempt, name: str | None = None) -> Episode:
    """Score an attempt, and keep its episode as the evaluation `name`."""
    store = harness.store
    parts = [attempt.trace_id, *attempt.outputs.values(), *attempt.notes.files.values()]
    for fault in verify_closure(store, filter(None, parts), indexes=False).faults.values():
        raise EvidenceFault("ATTEMPT_INCOMPLETE", fault, "score it in the store where it was run")
    kernel, label = harness.kernel([attempt.task_id]), task_name(store, attempt.task_id)
    batch = store.batch()
    episode = score_session(kernel, kernel.start(attempt.task_id), attempt, batch)
    header = runs.Header(
        label=label, task_ids=[attempt.task_id], substrate_profile=kernel.substrate.profile
    )
    with runs.Run.begin(store, header, name) as run:
        run.keep(batch, runs.Record.of(runs.Slot(attempt.task_id, label, 1), episode))
        run.seal(run.index(harness.registry.runtime_context()))
    return episode


@click.command("score")
@click.argument("file", type=click.File("rb"), default="-")
@click.option("--name", help="The evaluation that keeps the episode.  [default: a new name]")
@json_option
@confinement_options
def command(file: BinaryIO, name: str | None, as_json: bool, confinement: Confinement) -> int:
    """Read an attempt from FILE or standard input, verify it, and print the episode id.

    \b
    Example:
      trvs run-agent lab/fix-median --agent python3 agent.py | trvs score
    """
    document = parse(file.read(MAX_DOCUMENT_BYTES), "the attempt", "ATTEMPT_MALFORMED")
    attempt = convert(document, Attempt, "the attempt", "ATTEMPT_MALFORMED")
    with Store() as store, Harness(store, confinement, 1) as harness:
        episode = score(harness, attempt, name)
    if as_json:
        print_json(episode.receipt)
    else:
        say(episode.id)
    return EXIT_CODES[episode.receipt["status"]]
