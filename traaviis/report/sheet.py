"""The report as CSV: one row an attempt, and no cell that a spreadsheet would run."""

import csv
import io
from collections.abc import Iterable, Iterator

from traaviis.objects.store import Store
from traaviis.report.brief import Brief, brief, explanation_of
from traaviis.report.contents import SPENT, ReportData, noted, outcome
from traaviis.runs.explaining import Explainer
from traaviis.terminal.console import printable

_COLUMNS = (
    "candidate", "task", "attempt", "outcome", "reward", "ending", *SPENT, *Brief._fields,
    "task_id", "episode_id",
)  # fmt: skip


def render(store: Store, contents: ReportData) -> Iterator[str]:
    explainer = Explainer(store)
    yield line(_COLUMNS)
    for key, record in contents.each_attempt():
        yield line(
            [
                *(key, record.name, record.attempt, outcome(record), record.reward, record.ending),
                *map(noted(record).get, SPENT),
                *brief(record, explanation_of(explainer, record)),
                *(record.task_id, record.episode_id),
            ]
        )


def line(cells: Iterable[object]) -> str:
    text = io.StringIO()
    # All text is quoted, so that a reader which also splits at `;` finds no new cell in it.
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerow(map(_inert, cells))
    return text.getvalue()


def _inert(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    # Some spreadsheets trim a cell before they look at it.
    risky = cell.startswith(("\t", "\r")) or cell.lstrip().startswith(("=", "+", "-", "@"))
    return "'" * risky + printable(cell)
