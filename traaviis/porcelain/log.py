"""`log`: the evaluations and batches, newest first."""

import itertools

import click

from traaviis.objects.canonical import Document
from traaviis.objects.store import Store
from traaviis.plumbing.list_runs import list_runs
from traaviis.terminal.console import json_option, print_json, say, table
from traaviis.terminal.printing import result_of


def log(store: Store, limit: int | None = 20) -> list[Document]:
    """Describe the newest runs. A batch stands for its candidates' evaluations."""
    return list(itertools.islice(list_runs(store), limit))


@click.command("log")
@click.option("-n", "limit", type=click.IntRange(min=1), default=20, show_default=True)
@click.option("--all", "everything", is_flag=True, help="List every run.")
@json_option
def command(limit: int, everything: bool, as_json: bool) -> None:
    """List evaluations and batches, newest first.

    \b
    Example:
      trvs log -n 5
    """
    with Store() as store:
        listed = log(store, None if everything else limit + 1)
    more = not everything and len(listed) > limit
    listed = listed[:limit] if more else listed
    if as_json:
        print_json(listed)
    elif listed:
        rows = [["name", "kind", "started", "of", "mean reward"]]
        for run in listed:
            subject = "/".join(filter(None, (run["environment"], run["split"])))
            rows.append([run["name"], run["kind"], run["started"], subject, result_of(run)])
        say("\n".join(table(rows)))
    else:
        say("nothing has been evaluated yet; start with `trvs eval`")
    if more:
        say("older runs: trvs log --all", err=True)
