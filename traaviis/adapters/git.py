"""A git history as changes with messages. Only git's objects are read, never a work tree."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from traaviis.objects import trees
from traaviis.objects.documents import FileEntry
from traaviis.objects.refusal import UsageFault
from traaviis.objects.store import Transaction
from traaviis.sandbox.git import git

_COMMITS_AT_A_TIME = 256
_SUBMODULE = "160000"


@dataclass(frozen=True)
class Edit:
    """What a commit did at one path."""

    mode: str
    blob: str


@dataclass(frozen=True)
class Commit:
    id: str
    # There are none for a first commit, and at the edge of a shallow clone.
    parents: list[str]
    # Without its trailers.
    message: str
    # Against the only parent; None deletes. A rename is a deletion and a new file.
    edits: dict[str, Edit | None]

    @property
    def title(self) -> str:
        return self.message.partition("\n")[0]


def require_repository(folder: Path) -> None:
    """Refuse anything but the top of a work tree, or a bare repository."""
    if not folder.is_dir():
        raise UsageFault(
            "GIT_FAILED", f"{folder} is not a folder", "clone the project, and name that"
        )
    if git(folder, "rev-parse", "--show-prefix").strip():
        top = os.fsdecode(git(folder, "rev-parse", "--show-toplevel")).rstrip("\n")
        raise UsageFault("GIT_FAILED", f"{folder} is inside the repository {top}", "name its top")


def read_history(repository: Path, revisions: str, *, first_parent: bool) -> Iterator[Commit]:
    """Yield commits, newest first. With `first_parent`, a merge stands for its whole branch."""
    options = ["--parents", "--date-order", *(["--first-parent"] if first_parent else [])]
    listing = git(repository, "rev-list", *options, "--end-of-options", revisions, "--")
    lines = [line.split()[: 2 if first_parent else None] for line in listing.decode().splitlines()]
    for start in range(0, len(lines), _COMMITS_AT_A_TIME):
        yield from _describe(repository, lines[start : start + _COMMITS_AT_A_TIME])


def store_edits(
    repository: Path, commit: Commit, transaction: Transaction
) -> dict[str, FileEntry | None]:
    """Store the files that a commit writes, and return its change."""

    def stored(edit: Edit) -> FileEntry:
        blob = transaction.put(git(repository, "cat-file", "blob", edit.blob))
        if edit.mode == trees.LINK:
            return FileEntry("120000", blob)
        return FileEntry(trees.file_mode(int(edit.mode, 8)), blob)

    return {path: stored(edit) if edit else None for path, edit in commit.edits.items()}


def _describe(repository: Path, lineages: Sequence[list[str]]) -> Iterator[Commit]:
    # Unlike `git log`, this prints the same whatever the user has configured.
    printed = git(
        repository,
        *("diff-tree", "--stdin", "--always", "-r", "-z", "--no-renames", "--no-abbrev"),
        *("--encoding=UTF-8", "--format=%x00%x00%H%x00m%B%x00t%(trailers)"),
        stdin="".join(f"{' '.join(lineage)}\n" for lineage in lineages).encode(),
    )
    # No field is empty, so only the start of a commit has two NULs in a row.
    described = (part.split(b"\0") for part in re.split(b"\0\0+", printed.strip(b"\0")))
    fields = {name.decode(): rest for name, *rest in described}
    for name, *parents in lineages:
        message, trailers, *raw = fields.get(name, [b"", b""])
        yield Commit(name, parents, _without(message[1:], trailers[1:]), _edits(raw))


def _without(message: bytes, trailers: bytes) -> str:
    before, _, after = message.rpartition(trailers) if trailers else (message, b"", b"")
    return (before + after).decode(errors="replace").replace("\r\n", "\n").strip()


def _edits(raw: Sequence[bytes]) -> dict[str, Edit | None]:
    edits: dict[str, Edit | None] = {}
    for description, path in zip(raw[::2], raw[1::2], strict=False):
        old_mode, mode, _, blob, _ = description.decode().lstrip("\n:").split()
        # Subjects hold no submodules, so one is the same as no file.
        if int(mode) and mode != _SUBMODULE:
            edits[os.fsdecode(path)] = Edit(mode, blob)
        elif int(old_mode) and old_mode != _SUBMODULE:
            edits[os.fsdecode(path)] = None
    return edits
