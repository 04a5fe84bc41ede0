"""What importers write: an `env.toml` folder that a person can read and edit."""

import re
from dataclasses import dataclass
from pathlib import Path

import tomli_w

from traaviis.objects import files
from traaviis.objects.canonical import Document

_MAX_LABEL = 100


@dataclass(frozen=True)
class Imported:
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
    parts = [_toml(head)]
    for task in tasks:
        # Spelled out, since a short task would otherwise be written on one line.
        parts.append("[[task]]\n" + _toml({k: v for k, v in task.items() if not _is_table(v)}))
        for key, value in task.items():
            if _is_table(value) and isinstance(value, dict):
                parts[-1] += _toml({"task": {key: value}})
            elif _is_table(value):
                parts[-1] += "".join(f"[[task.{key}]]\n{_toml(each)}" for each in value)
    folder.mkdir(parents=True, exist_ok=True)
    files.write_whole(folder / "env.toml", "\n".join(parts).encode(errors="replace"))


def _is_table(value: object) -> bool:
    return bool(value) and isinstance(value[0] if isinstance(value, list) else value, dict)


def _toml(table: Document) -> str:
    def stated(value: Document) -> Document:
        return {
            k: stated(v) if isinstance(v, dict) else v for k, v in value.items() if v is not None
        }

    return tomli_w.dumps(stated(table), multiline_strings=True)
