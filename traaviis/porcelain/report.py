"""`report`: an evaluation or a batch as one file, in HTML, CSV, Markdown or as predictions."""

from importlib import import_module
from pathlib import Path

import click

from traaviis.objects.canonical import Document
from traaviis.objects.refusal import UsageFault
from traaviis.objects.store import Store
from traaviis.report.contents import gather
from traaviis.report.output import write_output
from traaviis.terminal.console import json_option, print_json, say
from traaviis.terminal.figures import counted

# Each ending's module, whose `render` yields the file's text.
_FORMATS = {".html": "page", ".csv": "sheet", ".md": "markdown", ".jsonl": "predictions"}


def write_report(
    store: Store, name: str, output: str | Path, *, attempt: int | None = None
) -> Document:
    """Write the report that the file's ending asks for, whole or not at all, and describe it.

    Predictions hold one attempt at each task: the first, unless `attempt` names another.
    """
    output = Path(output)
    ending = output.suffix.lower()
    if ending not in _FORMATS:
        raise UsageFault(
            "FORMAT_UNKNOWN",
            f"{output} does not end in .html, .csv or .md, nor in .jsonl for predictions",
            "give the file one of those endings",
        )
    if attempt and ending != ".jsonl":
        raise UsageFault(
            "INPUT_INVALID", f"a {ending} report holds every attempt", "drop --attempt"
        )
    contents = gather(store, name, attempt or (1 if ending == ".jsonl" else None))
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
