"""`score`: verify an attempt, and keep the episode."""

import json
from typing import BinaryIO

import click
from msgspec import to_builtins

from traaviis.kernel.protocol import Attempt
from traaviis.kernel.receipts import Episode
from traaviis.objects.canonical import parse
from traaviis.objects.documents import convert
from traaviis.objects.refusal import EvidenceFault
from traaviis.objects.store import MAX_DOCUMENT_BYTES, Store
from traaviis.plumbing.plan_evaluation import plan_task
from traaviis.plumbing.verify_closure import verify_closure
from traaviis.plumbing.write_evaluation import write_evaluation
from traaviis.runs.episodes import score_session
from traaviis.runs.harness import Harness
from traaviis.runs.records import Record
from traaviis.sandbox.launch import Confinement
from traaviis.terminal.console import answer, json_option
from traaviis.terminal.options import confinement_options

EXIT_CODES = {"ok": 0, "invalid": 1, "error": 2}


def score(
    harness: Harness, attempt: Attempt, name: str | None = None, *, ref: bool = True
) -> Episode:
    """Score an attempt and store its episode. With `ref`, the evaluation `name` keeps it."""
    store = harness.store
    parts = [attempt.trace_id, *attempt.outputs.values(), *attempt.notes.files.values()]
    for fault in verify_closure(store, filter(None, parts), indexes=False).faults.values():
        raise EvidenceFault("ATTEMPT_INCOMPLETE", fault, "score it in the store where it was run")
    kernel = harness.kernel([attempt.task_id])
    with store.batch() as transaction:
        episode = score_session(kernel, kernel.start(attempt.task_id), attempt, transaction)
    if ref:
        plan = plan_task(store, attempt.task_id)
        write_evaluation(harness, plan, [Record.of(plan.slots[0], episode)], name=name)
    return episode


@click.command("score")
@click.argument("file", type=click.File("rb"), default="-")
@click.option("--name", help="The evaluation that keeps the episode.  [default: a new name]")
@click.option("--no-ref", is_flag=True, help="Make no evaluation; print the notes after the id.")
@json_option
@confinement_options
def command(
    file: BinaryIO, name: str | None, no_ref: bool, as_json: bool, confinement: Confinement
) -> int:
    """Read an attempt from FILE or standard input, verify it, and print the episode id.

    \b
    Example:
      trvs run-agent lab/fix-median --agent python3 agent.py | trvs score
    """
    document = parse(file.read(MAX_DOCUMENT_BYTES), "the attempt", "ATTEMPT_MALFORMED")
    attempt = convert(document, Attempt, "the attempt", "ATTEMPT_MALFORMED")
    with Store() as store, Harness(store, confinement, 1) as harness:
        episode = score(harness, attempt, name, ref=not no_ref)
    notes = f" {json.dumps(to_builtins(episode.notes))}" if no_ref else ""
    answer(episode.receipt, as_json, episode.id + notes)
    return EXIT_CODES[episode.receipt["status"]]
