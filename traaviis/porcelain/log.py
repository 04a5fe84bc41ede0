"""`log`: the evaluations and batches, newest first."""

import itertools
import time

import click

from traaviis.objects import refs
from traaviis.objects.canonical import Document
from traaviis.objects.store import Store
from traaviis.plumbing import runs
from traaviis.plumbing.console import json_option, print_json, say, table
from traaviis.plumbing.find_runs import Kept, evaluations_of
from traaviis.report.summary import counted, figure


def log(store: Store, limit: int | None = 20) -> list[Document]:
    """Describe the newest runs. A batch stands for its candidates' evaluations."""
    found = (Kept(*row) for row in runs.latest(store, "evals/", "batches/"))
    own = (
        kept
        for kept in found
        if "/" not in kept.name or not refs.read(store, f"batches/{kept.name.partition('/')[0]}")
    )
    return [describe_run(store, kept) for kept in itertools.islice(own, limit)]


def describe_run(store: Store, kept: Kept) -> Document:
    header = kept.header
    parts = () if header.finished else evaluations_of(store, kept).values()
    done = sum(len(refs.notes(store, part.ref, runs.RECORD_NOTES)) for part in parts)
    return {
        "name": kept.name,
        "ref": kept.ref,
        "kind": "batch" if kept.is_batch else "evaluation",
        "started": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(header.started)),
        "environment": header.label,
        "env_id": header.env_id,
        "split": header.split,
        "agent": None if kept.is_batch else (header.agent or {}).get("command"),
        "candidates": header.candidates,
        "rescored_from": header.rescored_from,
        "served": header.served,
        "finished": header.finished,
        "episodes": header.planned if header.finished else done,
        "planned": header.planned,
        "totals": header.totals if header.finished else None,
        "summary": header.summary if header.finished else None,
    }


def result_of(run: Document) -> str:
    if run["served"] and not run["finished"]:
        return f"served, {run['episodes']} kept so far"
    if not run["finished"]:
        return f"unfinished, {run['episodes']} of {run['planned']} kept"
    if run["kind"] == "batch":
        places = run["summary"]["ranking"]
        return "; ".join(f"{p['candidate_key']} {_mean(p['summary'])}" for p in places[:3])
    totals = run["totals"]
    counts = {"scored": totals["scored"], "episodes": totals["tasks"], "errors": totals["error"]}
    return _mean({"mean": totals["reward_mean"], **counts})


def _mean(summary: Document) -> str:
    errors = counted(summary["errors"], "error")
    return f"{figure(summary['mean'])} over {summary['scored']}/{summary['episodes']}, {errors}"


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
