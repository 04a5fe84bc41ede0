"""The report as one HTML file. Text from a run is only ever data, which its script shows."""

import base64
import hashlib
import html
import json
from collections.abc import Iterator
from importlib import resources
from string import Template

from traaviis.objects.canonical import Document
from traaviis.objects.store import Store
from traaviis.report.brief import brief, explanation_of
from traaviis.report.contents import ReportData, outcome, remarks, spent
from traaviis.report.details import Details
from traaviis.report.page_data import PageData
from traaviis.runs.explaining import Explainer
from traaviis.terminal.console import printable

_STYLES = ("page.css", "player.css")
_SCRIPTS = ("common.js", "ranking.js", "player.js", "episode.js", "grid.js")


def render(store: Store, contents: ReportData) -> Iterator[str]:
    style, script = ("\n".join(map(_asset, names)) for names in (_STYLES, _SCRIPTS))
    policy = (
        f"default-src 'none'; script-src {_source(script)}; style-src {_source(style)}; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    title = html.escape(printable(contents.kept.name))
    yield Template(_asset("page.html")).substitute(policy=policy, style=style, title=title)
    page_data, explainer = PageData(), Explainer(store)
    details = Details(store, page_data, contents.attempts)
    reasons: dict[str, int] = {}
    tasks = []
    for row in contents.rows:
        attempts = []
        for column, cell in enumerate(row.cells):
            for record in cell:
                found = explanation_of(explainer, record)
                said = brief(record, found)
                why = f"{said.reason}\n{said.failing_tests}".strip()
                attempts.append(
                    {
                        "column": column,
                        "number": record.attempt,
                        "outcome": outcome(record),
                        "reward": record.reward,
                        "id": record.episode_id or "",
                        "why": reasons.setdefault(why, len(reasons)),
                        "details": details.put(record, found),
                    }
                )
                if page_data.is_full:
                    yield _chunk(page_data)
        tasks.append({"name": printable(row.name), "disputed": row.disputed, "attempts": attempts})
    yield _chunk(page_data)
    data = {
        **_overview(contents),
        "tasks": tasks,
        "reasons": [*reasons],
        "starts": page_data.starts,
    }
    # With no `<`, nothing in the data can end its element or open a comment.
    text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    yield f'<script type="application/json" id="data">{text}</script>\n'
    yield f"<script>{script}</script>\n"


def _overview(contents: ReportData) -> Document:
    return {
        "facts": list(map(printable, contents.facts())),
        "warning": contents.warning(),
        "repeat": contents.kept.header.repeat,
        "bounds": contents.bounds,
        "comparisons": list(contents.comparisons()),
        "candidates": [
            {
                "name": printable(key),
                "rank": place["rank"],
                "summary": place["summary"],
                "remarks": remarks(place["summary"]),
                "spent": spent(records),
            }
            for place, (key, records) in zip(
                contents.ranking, contents.records.items(), strict=True
            )
        ],
    }


def _chunk(page_data: PageData) -> str:
    return f'<script type="text/plain" class="chunk">{page_data.pack()}</script>\n'


def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _source(text: str) -> str:
    """Return the policy's name for an inline script or style. Browsers fix the algorithm."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
