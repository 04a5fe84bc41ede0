"""What importers write: an `env.toml` folder that a person can read and edit."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit
from msgspec import Struct

from traaviis.objects import files
from traaviis.objects.canonical import Document

_MAX_LABEL = 100
_MAX_LINE = 90


@dataclass(frozen=True)
class Imported:
    """The tasks that an import wrote, and why it left each other one out."""

    folder: Path
    tasks: list[str]
    # What was not imported, by name, each with the reason.
    left_out: dict[str, str]


def label(text: str) -> str:
    """Return text as a name for a task or an environment, and for a file."""
    return re.sub(r"[^\w.-]+|\.\.+", "-", text, flags=re.ASCII)[:_MAX_LABEL].strip(".-") or "task"


def write_lab(folder: Path, name: str, defaults: Document, tasks: list[Document]) -> None:
    """Write `env.toml` whole. A key whose value is None is left out, at any depth."""
    head = {"name": label(name), "defaults": {k: v for k, v in defaults.items() if v} or None}
    parts = [_toml(head), *(_toml({"task": [task]}) for task in tasks)]
    folder.mkdir(parents=True, exist_ok=True)
    files.write_whole(folder / "env.toml", "\n".join(parts).encode(errors="replace"))


def _toml(table: Document) -> str:
    return tomlkit.dumps(_styled(table))


def _styled(value: Any, key: str = "") -> Any:
    """Choose for each value the spelling that a person would."""
    if isinstance(value, dict):
        stated = {k: _styled(v, k) for k, v in value.items() if v is not None}
        if key not in ("subject", "environment", "goal"):
            return stated
        inline = tomlkit.inline_table()
        inline.update(stated)
        return inline
    if isinstance(value, list | tuple):
        if value and isinstance(value[0], dict):
            return [_styled(each) for each in value]
        return tomlkit.item(list(value)).multiline(len(str(value)) > _MAX_LINE)
    # A reader would drop the CR of a CRLF inside a string of several lines.
    spans_lines = isinstance(value, str) and "\n" in value and "\r" not in value
    return tomlkit.string(value, multiline=True) if spans_lines else value


class Finding(Struct):
    """What became of a commit or a row: a task's table, or the reason that it has none."""

    name: str
    task: Document | None = None
    reason: str = ""
    # The end of the test run that gave the reason.
    log: str = ""
    # Equal for commits that would make the same task.
    identity: str = ""
