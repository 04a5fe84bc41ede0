"""`report`: an evaluation or a batch as one file, in HTML, CSV, Markdown or as predictions."""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import click

from traaviis.adapters.swebench_files import prediction_line
from traaviis.objects.canonical import Document
from traaviis.objects.documents import REPOSITORY
from traaviis.objects.refusal import UsageFault
from traaviis.objects.store import Store
from traaviis.plumbing import find_runs, runs
from traaviis.plumbing.console import json_option, print_json, say
from traaviis.plumbing.explain import Explainer
from traaviis.plumbing.plan_run import reward_range
from traaviis.report.contents import Contents
from traaviis.report.output import write_output
from traaviis.report.summary import counted

# Each ending's module, whose `render` yields the file's text.
_FORMATS = {".html": "page", ".csv": "sheet", ".md": "markdown"}
_PREDICTIONS = ".jsonl"


def write_report(
    store: Store, name: str, output: str | Path, *, attempt: int | None = None
) -> Document:
    """Write the report that the file's ending asks for, whole or not at all, and describe it.

    Predictions hold one attempt at each task: the first, unless `attempt` names another.
    """
    output = Path(output)
    ending = output.suffix.lower()
    if ending not in (*_FORMATS, _PREDICTIONS):
        raise UsageFault(
            "FORMAT_UNKNOWN",
            f"{output} does not end in .html, .csv or .md, nor in .jsonl for predictions",
            "give the file one of those endings",
        )
    if attempt and ending != _PREDICTIONS:
        raise UsageFault(
            "INPUT_INVALID", f"a {ending} report holds every attempt", "drop --attempt"
        )
    if ending == _PREDICTIONS:
        contents = _gather(store, _of_diffs(store, name), attempt or 1)
        pieces = _predictions(store, contents)
    else:
        contents = _gather(store, find_runs.require_run(store, name), None)
        pieces = import_module(f"traaviis.report.{_FORMATS[ending]}").render(store, contents)
    size = write_output(output, pieces)
    return {
        "name": contents.kept.name,
        "output": str(output),
        "format": ending[1:],
        "bytes": size,
        "candidates": len(contents.records),
        "tasks": len(contents.rows),
        "attempts": contents.attempts,
        "finished": contents.kept.header.finished,
    }


def _of_diffs(store: Store, name: str) -> find_runs.Kept:
    kept = find_runs.require_evaluation(store, name)
    if kept.header.substrate_profile != REPOSITORY:
        raise UsageFault(
            "KIND_MISMATCH", f"{name} is of worlds, and has no diffs", "write it as .csv"
        )
    return kept


def _predictions(store: Store, contents: Contents) -> Iterator[str]:
    explainer = Explainer(store)
    for model, record in contents.each_attempt():
        diff = explainer.explain(record.episode_id).diff if record.episode_id else b""
        yield prediction_line(record.name, model, diff)


def _gather(store: Store, kept: find_runs.Kept, attempt: int | None) -> Contents:
    # Records, since an index may be stale or have no summary.
    records: dict[str, list[runs.Record]] = {key: [] for key in kept.header.candidates}
    for key, evaluation in find_runs.evaluations_of(store, kept).items():
        records[key] = runs.read_records(store, evaluation.ref)
    if attempt:
        records = {key: [r for r in each if r.attempt == attempt] for key, each in records.items()}
        if not any(records.values()):
            cause = f"{kept.name} has no attempt number {attempt}"
            raise UsageFault("ATTEMPT_UNKNOWN", cause, "see `trvs show` for its attempts")
    task_ids = {record.task_id for each in records.values() for record in each}
    return Contents.of(kept, records, reward_range(store, task_ids))


@click.command("report")
@click.argument("name")
@click.option("--output", metavar="FILE", required=True, help="Ends in .html, .csv, .md or .jsonl.")
@click.option(
    "--attempt", type=click.IntRange(min=1), help="For .jsonl: which repeat.  [default: 1]"
)
@json_option
def command(name: str, output: str, attempt: int | None, as_json: bool) -> None:
    """Write an evaluation or a batch as one file: a page, a spreadsheet or Markdown.

    A .jsonl file gets an evaluation's diffs as SWE-bench predictions, which `trvs grade` reads.

    \b
    Example:
      trvs report round-1 --output round-1.html
    """
    with Store() as store:
        written = write_report(store, name, output, attempt=attempt)
    if as_json:
        print_json(written)
    else:
        counts = (counted(written[f"{noun}s"], noun) for noun in ("candidate", "task", "attempt"))
        say(f"wrote {output}: {', '.join(counts)}{'' if written['finished'] else ' (unfinished)'}")
