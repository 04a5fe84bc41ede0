"""`env.lock`: the Python and the packages that each task was first packed with."""

import datetime
import json
import warnings
from pathlib import Path
from typing import Literal

from msgspec import Struct, to_builtins

from traaviis.formats.env_toml import PythonVersion, read_toml
from traaviis.objects import files
from traaviis.objects.documents import CondaPackage, LockedPackage, convert
from traaviis.objects.refusal import Refusal, UsageFault

_HEAD = "# Written by `trvs pack`. Keep it in git; `trvs pack --relock` renews it.\nversion = 1\n"


class Wanted(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What is to be solved for a toolchain."""

    python: PythonVersion | None = None
    requirements: tuple[str, ...] = ()
    # From conda-forge.
    programs: tuple[str, ...] = ()
    as_of: datetime.date | None = None

    @property
    def key(self) -> Wanted:
        return Wanted(self.python, self.requirements, self.programs, self.as_of)


class Pinned(Wanted, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One toolchain: what was asked for, and what that was solved to."""

    # The tasks that take their Python from here, since they name none.
    tasks: list[str] = []
    packages: list[LockedPackage] = []
    conda: list[CondaPackage] = []


class _File(Struct, forbid_unknown_fields=True):
    version: Literal[1]
    toolchain: list[Pinned] = []


def write(file: Path, entries: list[Pinned]) -> None:
    """A file that already says just this is left alone."""
    try:
        if entries == read(file):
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


def read(file: Path) -> list[Pinned]:
    if not file.exists():
        return []
    try:
        return convert(read_toml(file), _File, file, "ENV_MALFORMED").toolchain
    except Refusal as refusal:
        hint = "restore it from git, or solve it anew with `trvs pack --relock`"
        raise UsageFault("ENV_MALFORMED", refusal.cause, hint) from refusal


def _toml(value: object, indent: str = "") -> str:
    """Spell a value with a line for each item of a list, so that diffs are short."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{k} = {_toml(v, indent)}" for k, v in value.items()) + " }"
    if isinstance(value, list | tuple) and value:
        inner = f"{indent}    "
        return "[\n" + "".join(f"{inner}{_toml(item, inner)},\n" for item in value) + f"{indent}]"
    return json.dumps(value, ensure_ascii=False)
