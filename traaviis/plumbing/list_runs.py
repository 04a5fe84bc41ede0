"""`list-runs`: the evaluations and batches, newest first."""

import json
from collections.abc import Iterator

import click

from traaviis.objects import refs
from traaviis.objects.canonical import Document
from traaviis.objects.store import Store
from traaviis.runs.finding import StoredRun, describe_run
from traaviis.runs.records import latest
from traaviis.terminal.console import say


def list_runs(store: Store) -> Iterator[Document]:
    """Describe each run. A batch stands for its candidates' evaluations."""
    for ref, header in latest(store, "evals/", "batches/"):
        _, name, *key = ref.split("/")
        if not (key and refs.read(store, f"batches/{name}")):
            yield describe_run(store, StoredRun(ref, header))


@click.command("list-runs")
def command() -> None:
    """Print a line of JSON for each evaluation and batch, newest first.

    \b
    Example:
      trvs list-runs
    """
    with Store() as store:
        for run in list_runs(store):
            say(json.dumps(run))
