"""`report`: an evaluation or a batch as one file, in HTML, CSV or Markdown."""

from importlib import import_module
from pathlib import Path

import click

from traaviis.objects import files
from traaviis.objects.canonical import Document
from traaviis.objects.refusal import Refusal
from traaviis.objects.store import Store
from traaviis.plumbing import find_runs, runs
from traaviis.plumbing.console import json_option, print_json, say
from traaviis.porcelain.filling import reward_range
from traaviis.report.contents import Contents
from traaviis.report.summary import counted

# Each ending's module, whose `render` yields the file's text.
_FORMATS = {".html": "page", ".csv": "sheet", ".md": "markdown"}


def write_report(store: Store, name: str, output: str | Path) -> Document:
    """Write the report that the file's ending asks for, whole or not at all, and describe it."""
    output = Path(output)
    ending = output.suffix.lower()
    if ending not in _FORMATS:
        raise Refusal(
            "FORMAT_UNKNOWN",
            f"{output} does not end in .html, .csv or .md",
            "give the file one of those endings",
        )
    contents = _gather(store, find_runs.require_run(store, name))
    render = import_module(f"traaviis.report.{_FORMATS[ending]}").render
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        with files.new_file(output) as file:
            size = sum(file.write(piece.encode()) for piece in render(store, contents))
    except OSError as failure:
        raise Refusal(
            "REPORT_NOT_WRITTEN",
            f"cannot write {output}: {failure.strerror or failure}",
            "check the path, its permissions and the free space",
        ) from failure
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


def _gather(store: Store, kept: find_runs.Kept) -> Contents:
    # Records, since an index may be stale or have no summary.
    records: dict[str, list[runs.Record]] = {key: [] for key in kept.header.candidates}
    for key, evaluation in find_runs.evaluations_of(store, kept).items():
        records[key] = runs.read_records(store, evaluation.ref)
    task_ids = {record.task_id for each in records.values() for record in each}
    return Contents.of(kept, records, reward_range(store, task_ids))


@click.command("report")
@click.argument("name")
@click.option("--output", metavar="FILE", required=True, help="Ends in .html, .csv or .md.")
@json_option
def command(name: str, output: str, as_json: bool) -> None:
    """Write an evaluation or a batch as one file: a page, a spreadsheet or Markdown.

    \b
    Example:
      trvs report round-1 --output round-1.html
    """
    with Store() as store:
        written = write_report(store, name, output)
    if as_json:
        print_json(written)
    else:
        counts = (counted(written[f"{noun}s"], noun) for noun in ("candidate", "task", "attempt"))
        say(f"wrote {output}: {', '.join(counts)}{'' if written['finished'] else ' (unfinished)'}")
