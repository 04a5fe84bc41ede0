"""An attempt in a few printable words: why it failed, which tests did, and what it found."""

from typing import NamedTuple

from traaviis.runs.explaining import Explainer, Explanation
from traaviis.runs.records import Record
from traaviis.terminal.console import printable

_MAX_CHARACTERS = 1000


class Brief(NamedTuple):
    """An attempt in a few printable words."""

    reason: str
    failing_tests: str
    finding: str


def explanation_of(explainer: Explainer, record: Record) -> Explanation | None:
    return explainer.explain(record.episode_id) if record.episode_id else None


def brief(record: Record, found: Explanation | None) -> Brief:
    if found is None:
        return Brief(_clipped(record.error or "", record), "", "")
    reasons = ["changed paths outside `writable`"] if found.violations else []
    tests = []
    for signal, verdict in found.verdicts.items():
        if verdict["state"] != "pass":
            reasons.append(f"{signal}: {verdict['detail'].get('reason', verdict['state'])}")
            tests += list(verdict["detail"].get("unmet", ()))
    statement = str((found.finding or {}).get("statement") or "")
    texts = ("; ".join(reasons) or record.error or "", "\n".join(tests), statement)
    return Brief(*(_clipped(text, record) for text in texts))


def whole_command(record: Record) -> str:
    return f"trvs show {record.episode_id} --all"


def verify_command(record: Record) -> str:
    return f"trvs verify-episode {record.episode_id}" if record.episode_id else ""


def _clipped(text: str, record: Record) -> str:
    if len(text) > _MAX_CHARACTERS and record.episode_id:
        text = f"{text[:_MAX_CHARACTERS]} [cut; see {whole_command(record)}]"
    return printable(text)
