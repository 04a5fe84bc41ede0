"""The report as Markdown tables, in which no text from a run is markup."""

import itertools
import re
from collections.abc import Iterable, Iterator

from traaviis.objects.store import Store
from traaviis.report.brief import brief, explanation_of, verify_command
from traaviis.report.contents import ReportData, mean_of, outcome, remarks, spent
from traaviis.runs.explaining import Explainer
from traaviis.runs.records import Record
from traaviis.terminal.console import printable
from traaviis.terminal.figures import counted, figure

_MAX_ROWS = 500
# Markup, and what starts a bare link, a mention or mathematics.
_SPECIAL = re.compile(r"[\\`*_\[\]|~#$@]|:(?=//)|(?<=www)\.", re.IGNORECASE)
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "\n": " ", "\t": " "})


def render(store: Store, contents: ReportData) -> Iterator[str]:
    yield f"# {escaped(contents.kept.name)}\n\n{escaped(', '.join(contents.facts()))}.\n"
    if warning := contents.warning():
        yield f"\n**{warning}**\n"
    yield from _table(
        "Ranking",
        ["Rank", "Candidate", "Mean", "95% interval", "Scored", "Outcomes", "Spent"],
        (
            [
                str(place["rank"] or "-"),
                key,
                figure(place["summary"]["mean"]),
                " to ".join(map(figure, place["summary"]["interval"] or [None])),
                f"{place['summary']['scored']} of {len(records)}",
                "; ".join(remarks(place["summary"])),
                "; ".join(spent(records)),
            ]
            for place, (key, records) in zip(
                contents.ranking, contents.records.items(), strict=True
            )
        ),
        len(contents.ranking),
    )
    yield from (f"\n{escaped(sentence)}\n" for sentence in contents.comparisons())
    grid = ([row.name, *map(_cell, row.cells)] for row in contents.rows)
    yield from _table("Tasks", ["Task", *contents.records], grid, len(contents.rows))
    explainer = Explainer(store)
    yield from _table(
        "Attempts, the unsolved first",
        ["Task", "Candidate", "Attempt", "Outcome", "Reason", "Failing tests", "Finding", "Verify"],
        (
            [
                *(record.name, key, str(record.attempt), outcome(record)),
                *brief(record, explanation_of(explainer, record)),
                verify_command(record),
            ]
            for key, record in sorted(contents.each_attempt(), key=lambda pair: pair[1].solved)
        ),
        contents.attempts,
    )


def escaped(text: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", printable(text)).translate(_ENTITIES)


def _table(title: str, head: list[str], rows: Iterable[list[str]], total: int) -> Iterator[str]:
    yield f"\n## {title}\n\n"
    for row in (head, ["-"] * len(head), *itertools.islice(rows, _MAX_ROWS)):
        yield f"| {' | '.join(map(escaped, row))} |\n"
    if total > _MAX_ROWS:
        yield f"\nCut after {_MAX_ROWS} of {total} rows. A `.csv` or `.html` report has them all.\n"


def _cell(records: list[Record]) -> str:
    if len(records) < 2:
        return f"{figure(records[0].reward)} {outcome(records[0])}" if records else "not run"
    scored = sum(record.reward is not None for record in records)
    errors = counted(sum(record.status == "error" for record in records), "error")
    return f"{figure(mean_of(records))} over {scored} of {len(records)}, {errors}"
