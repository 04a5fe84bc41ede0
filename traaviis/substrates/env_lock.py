"""`env.lock`: the Python and the packages that each task was first packed with."""

import json
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct, to_builtins

from traaviis.objects import files
from traaviis.objects.canonical import Document
from traaviis.objects.documents import convert
from traaviis.objects.refusal import Refusal, UsageFault
from traaviis.sandbox import pythons
from traaviis.sandbox.wheels import Lock, LockedPackage
from traaviis.substrates.authoring import PythonVersion, TaskSource, read_toml

_HEAD = "# Written by `trvs pack`. Keep it in git; `trvs pack --relock` renews it.\nversion = 1\n"

type Solver = Callable[[Sequence[str], str], list[LockedPackage]]


class _Entry(Struct, forbid_unknown_fields=True):
    python: PythonVersion
    requirements: list[str]
    # The tasks that take their Python from here, since they name none.
    tasks: list[str]
    packages: list[LockedPackage]


class _File(Struct, forbid_unknown_fields=True):
    version: Literal[1]
    toolchain: list[_Entry] = []


class EnvLock:
    def __init__(self, solve: Solver, file: Path | None) -> None:
        """Start from what `file` holds. `solve` locks any other requirements for a Python."""
        self._solve = solve
        entries = _read(file) if file and file.exists() else []
        self._solved = {(each.python, *each.requirements): each.packages for each in entries}
        self._by_task = {name: each.python for each in entries for name in each.tasks}
        self._by_needs = {tuple(each.requirements): each.python for each in entries if each.tasks}
        self._on_path: dict[tuple[str, ...], str | None] = {}
        self._used: dict[tuple[str, ...], set[str]] = {}

    def pin(
        self, task: TaskSource, requirements: Sequence[str], tools: Sequence[str]
    ) -> tuple[str | None, Document | None]:
        """Return a task's Python and its lock. A task may need neither."""
        needs = tuple(sorted(set(requirements)))
        named = task.python or (pythons.named_by(tools) if needs else None)
        python = named or self._usual_python(task.name, needs, tuple(tools))
        if python is None or (named and not needs):
            return python, None
        key = (python, *needs)
        if key not in self._solved:
            self._solved[key] = self._solve(needs, python) if needs else []
        self._used.setdefault(key, set()).update([] if named else [task.name])
        return python, to_builtins(Lock("traaviis.lock.v1", self._solved[key])) if needs else None

    def save(self, file: Path) -> None:
        """Write what was pinned, and nothing else. A file that says just that is left alone."""
        entries = [
            _Entry(key[0], list(key[1:]), sorted(tasks), self._solved[key])
            for key, tasks in sorted(self._used.items())
        ]
        try:
            if entries == (_read(file) if file.exists() else []):
                return
        except UsageFault:
            pass  # `--relock` replaces a damaged one.
        text = _HEAD
        for entry in to_builtins(entries):
            text += "\n[[toolchain]]\n" + "".join(f"{k} = {_toml(v)}\n" for k, v in entry.items())
        try:
            files.write_whole(file.resolve(), text.encode())
        except OSError as cause:
            warnings.warn(
                f"cannot write {file} ({cause.strerror}), so the next pack may give other task ids;"
                " pack a copy of the folder that you can write to",
                stacklevel=1,
            )

    def _usual_python(
        self, name: str, needs: tuple[str, ...], tools: tuple[str, ...]
    ) -> str | None:
        if not needs and set(tools).isdisjoint(pythons.PYTHON_TOOLS):
            return None
        # By name, so that new requirements keep it; by requirements, so that a new name does.
        if known := self._by_task.get(name) or self._by_needs.get(needs):
            return known
        if needs:
            return pythons.OWN_VERSION
        if tools not in self._on_path:
            self._on_path[tools] = pythons.on_path(tools)
        return self._on_path[tools]


def _read(file: Path) -> list[_Entry]:
    try:
        return convert(read_toml(file), _File, file, "ENV_MALFORMED").toolchain
    except Refusal as refusal:
        hint = "restore it from git, or solve it anew with `trvs pack --relock`"
        raise UsageFault("ENV_MALFORMED", refusal.cause, hint) from refusal


def _toml(value: object, indent: str = "") -> str:
    """Spell a value with a line for each item of a list, so that diffs are short."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{k} = {_toml(v, indent)}" for k, v in value.items()) + " }"
    if isinstance(value, list) and value:
        inner = f"{indent}    "
        return "[\n" + "".join(f"{inner}{_toml(item, inner)},\n" for item in value) + f"{indent}]"
    return json.dumps(value, ensure_ascii=False)
