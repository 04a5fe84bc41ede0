"""What the page shows of one episode: tabs, each a list of titled texts or a replay."""

import codecs
import contextlib
import json
import shlex
from collections.abc import Iterable, Iterator

from traaviis.objects.canonical import Document
from traaviis.objects.store import Store
from traaviis.report.brief import verify_command, whole_command
from traaviis.report.contents import spent
from traaviis.report.page_data import PageData
from traaviis.report.replay import replay
from traaviis.runs.explaining import Explanation, play_back
from traaviis.runs.records import Record
from traaviis.terminal.console import printable

# A text or a replay is capped at an episode's share of this, within the two bounds below.
_SHARED_CHARACTERS = 40_000_000
_LEAST, _MOST = 4_000, 200_000
_LAID_OUT_BYTES = 1 << 20

# Whole, or in pieces.
type Text = str | Iterable[str]


class Details:
    """Makes the page's tabs for each episode."""

    def __init__(self, store: Store, page_data: PageData, attempts: int) -> None:
        self._store = store
        self._page_data = page_data
        self._limit = max(_LEAST, min(_MOST, _SHARED_CHARACTERS // max(1, attempts)))

    def put(self, record: Record, found: Explanation | None) -> int:
        """Shelve an attempt's details, and return their number."""
        ending = [f"agent {record.ending.replace('_', ' ')}"] if record.ending else []
        flood = ["its output passed the limit, and not all was kept"] if record.flooded else []
        details: Document = {
            "facts": list(map(printable, [*ending, *flood, *spent([record])])),
            "error": printable(record.error or ""),
            "verify": verify_command(record),
        }
        if found:
            whole = whole_command(record)
            details["verdicts"] = [[printable(k), v["state"]] for k, v in found.verdicts.items()]
            details["tabs"] = {
                "tests": self._blocks(_checks(found), f"{whole} --json")
                + self._notes(record, "tests/"),
                "transcript": self._notes(record, "agent/")
                + self._blocks(self._process(found), f"{whole} --json"),
            }
            details["tabs"] |= self._replay(record, found) or {
                "diff": self._blocks(
                    [("", _decoded(found.diff))], f"trvs show {record.episode_id} --diff"
                ),
                "finding": self._blocks(_finding(found.finding or {}), f"{whole} --json"),
            }
        return self._page_data.put(details)

    def _replay(self, record: Record, found: Explanation) -> Document | None:
        """Return the tab that an episode on a map has in place of a diff and a finding."""
        task_id, film_id = found.receipt.task_id, found.receipt.trace_id
        if not (found.film and (played := play_back(self._store, task_id, film_id))):
            return None
        if kept := replay(*played, self._limit):
            return {"replay": [{"replay": self._page_data.put(kept)}]}
        steps, command = len(found.film["films"]), f"trvs show {record.episode_id} --step 1"
        return {"replay": [{"omitted": steps, "whole": command}]}

    def _notes(self, record: Record, prefix: str) -> list[Document]:
        return [
            block
            for label, blob in sorted(record.files.items())
            if label.startswith(prefix)
            for block in self._blocks([(label, self._text(label, blob))], f"trvs cat-object {blob}")
        ]

    def _text(self, label: str, blob: str | None) -> Text:
        """Stream a blob, unless it is one short line of JSON, which is easier to read laid out."""
        if blob and label.endswith(".json") and self._store.size(blob) <= _LAID_OUT_BYTES:
            text = _decoded(self._store.read(blob))
            with contextlib.suppress(ValueError, RecursionError):
                if "\n" not in text.strip():
                    return json.dumps(json.loads(text), indent=1, ensure_ascii=False)
        pieces = self._store.stream(blob) if blob else ()
        return codecs.iterdecode(pieces, "utf-8", "backslashreplace")

    def _process(self, found: Explanation) -> Iterator[tuple[str, Text]]:
        yield "stdout", self._text("", found.event.stdout_digest)
        yield "stderr", self._text("", found.event.stderr_digest)
        yield "Command", shlex.join(found.event.command)

    def _blocks(self, texts: Iterable[tuple[str, Text]], whole: str) -> list[Document]:
        """A long text keeps both its ends, since a log's verdict comes last."""
        blocks, half = [], self._limit // 2
        for title, text in texts:
            head, tail, cut = "", "", -2 * half
            for piece in [text] if isinstance(text, str) else text:
                cut += len(piece)
                room = half - len(head)
                head, tail = head + piece[:room], (tail + piece[room:])[-half:]
            if head:
                parts = [head, tail] if cut > 0 else [head + tail]
                number = self._page_data.put(list(map(printable, parts)))
                note = {"cut": cut, "whole": whole} if cut > 0 else {}
                blocks.append({"title": printable(title), "text": number, **note})
        return blocks


def _decoded(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def _checks(found: Explanation) -> Iterator[tuple[str, str]]:
    facts = found.receipt.execution_facts or {}
    yield "Changed outside the writable paths", "\n".join(found.violations)
    yield "Protected paths set aside", "\n".join(facts.get("protected_paths_set_aside", ()))
    yield "Files left out", "\n".join(facts.get("files_left_out", ()))
    for signal, verdict in found.verdicts.items():
        detail = verdict["detail"]
        yield f"Reason ({signal}: {verdict['state']})", str(detail.get("reason", ""))
        unmet = detail.get("unmet", {}).items()
        yield "Failing tests", "\n".join(f"{state}  {test}" for test, state in unmet)


def _finding(finding: Document) -> Iterator[tuple[str, str]]:
    yield "Statement", str(finding.get("statement") or "")
    cited = finding.get("citations") or []
    yield "Citations", "\n\n".join(map(_citation, cited if isinstance(cited, list) else [cited]))


def _citation(cited: object) -> str:
    if not isinstance(cited, dict):
        return json.dumps(cited)
    lines = f"{cited.get('start_line')}-{cited.get('end_line')}"
    return f"{cited.get('path')}:{lines}\n{cited.get('quote', '')}"
