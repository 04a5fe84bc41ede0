"""Snapshots as trees of files: looking into one, freezing files into one, writing one out."""

import bisect
import codecs
import os
import stat
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Literal

from msgspec import Struct

from traaviis.objects import files, ids, paths
from traaviis.objects.canonical import Document
from traaviis.objects.documents import FileEntry
from traaviis.objects.refusal import Malformed, TaskFault
from traaviis.objects.store import Objects, Transaction

LINK = "120000"

MAX_REPEATED_BYTES = 4 << 30

type Changes = Mapping[str, FileEntry | None]


class Snapshot(Struct, dict=True):
    """A frozen tree: each file's blob and mode, and each link's target."""

    files: dict[str, str]
    file_modes: dict[str, str]
    symlinks: dict[str, str] = {}
    binary_paths: list[str] = []
    exclusions: list[str] = []

    @cached_property
    def paths(self) -> list[str]:
        return sorted([*self.files, *self.symlinks])

    def __contains__(self, path: object) -> bool:
        return path in self.files or path in self.symlinks

    def file(self, path: str) -> FileEntry:
        return FileEntry(
            "0755" if self.file_modes.get(path) == "0755" else "0644", self.files[path]
        )

    def entry(self, path: str) -> FileEntry | None:
        if path in self.files:
            return self.file(path)
        if path in self.symlinks:
            return FileEntry("120000", ids.object_id(self.symlinks[path].encode()))
        return None

    def below(self, folder: str) -> list[str]:
        """Return the paths inside a folder, at any depth."""
        # "0" is the character after "/".
        start, end = (bisect.bisect_left(self.paths, folder + mark) for mark in "/0")
        return self.paths[start:end]

    def in_the_way(self, path: str) -> list[str]:
        """Return the paths that cannot stay if a file is put at `path`."""
        return [*(parent for parent in paths.parents(path) if parent in self), *self.below(path)]

    def edits(self, changes: Changes) -> tuple[dict[str, FileEntry], list[str]]:
        """Return the files to write for a change, and the files or whole folders to erase."""
        written = {path: change for path, change in changes.items() if change}
        deleted = {path for path, change in changes.items() if change is None}
        deleted.update(blocker for path in written for blocker in self.in_the_way(path))
        stays = {parent: True for path in written for parent in paths.parents(path)}
        erased = set()
        for path in deleted:
            # An empty folder would still import as a package, so it goes with its last file.
            topmost = path
            for parent in paths.parents(path):
                if parent not in stays:
                    stays[parent] = not deleted.issuperset(self.below(parent))
                if stays[parent]:
                    break
                topmost = parent
            erased.add(topmost)
        return written, sorted(erased)

    def content(self, objects: Objects, path: str) -> bytes:
        """Return a file's bytes, or a link's target."""
        if path in self.symlinks:
            return self.symlinks[path].encode()
        return objects.read(self.files[path])

    def check(self, source: object) -> None:
        """Refuse a tree that could not be written out safely."""
        folders = self.folders()
        for path in self.paths:
            paths.require_safe(path, source)
            target = self.symlinks.get(path, "any")
            if path in folders or not target or "\0" in target or len(target) > 4000:
                raise Malformed(
                    "PATH_UNSAFE",
                    f"{source}: {path!r} is a broken link, or both a file and a folder",
                    "get a good copy",
                )
        blobs = (blob for blob in self.files.values() if ids.kind_of(blob) != ids.BLOB)
        if (
            any(blobs)
            or self.files.keys() & self.symlinks.keys()
            or self.files.keys() != self.file_modes.keys()
        ):
            raise Malformed(
                "DOCUMENT_MALFORMED", f"{source}: files, modes and links disagree", "pack it again"
            )

    def folders(self) -> set[str]:
        found: set[str] = set()
        level: Iterable[str] = self.paths
        while level := {path.rpartition("/")[0] for path in level} - found - {""}:
            found.update(level)
        return found


class TreeBuilder:
    """Stores files as blobs, and describes them as a snapshot."""

    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        self._files: dict[str, str] = {}
        self._modes: dict[str, str] = {}
        self._links: dict[str, str] = {}
        self._binary: set[str] = set()

    def __len__(self) -> int:
        return len(self._files) + len(self._links)

    def remove(self, path: str) -> None:
        for entries in (self._files, self._modes, self._links):
            entries.pop(path, None)
        self._binary.discard(path)

    def add_link(self, path: str, target: str) -> None:
        self._links[path] = target

    def add_file(self, path: str, pieces: Iterable[bytes], mode: int) -> None:
        self._files[path] = self._transaction.put_stream(self._noting_binary(path, pieces))
        self._modes[path] = file_mode(mode)

    def add_stored(self, path: str, blob: str, mode: str, *, binary: bool) -> None:
        self._files[path] = blob
        self._modes[path] = mode
        if binary:
            self._binary.add(path)

    def add_from_disk(self, root: str, path: str, mode: int) -> None:
        """Add a file or a link. Sockets, pipes and devices have no content and are left out."""
        if stat.S_ISLNK(mode):
            self.add_link(path, os.readlink(f"{root}/{path}"))
        elif stat.S_ISREG(mode):
            self.add_file(path, read_pieces(f"{root}/{path}"), mode)

    def document(self, exclusions: Iterable[str] = (), revision: str | None = None) -> Document:
        return {
            "snapshot_version": "residency.snapshot.v1",
            "files": self._files,
            "file_modes": self._modes,
            "binary_paths": sorted(self._binary),
            "exclusions": sorted(set(exclusions)),
            "base_revision": revision,
            "visible_config": {},
            **({"symlinks": self._links} if self._links else {}),
        }

    def _noting_binary(self, path: str, pieces: Iterable[bytes]) -> Iterator[bytes]:
        undecoded = b""
        for piece in pieces:
            if b"\r" in piece:
                self._binary.add(path)
            elif path not in self._binary and (undecoded or not piece.isascii()):
                try:
                    undecoded += piece
                    undecoded = undecoded[codecs.utf_8_decode(undecoded, "strict", False)[1] :]
                except UnicodeDecodeError:
                    self._binary.add(path)
            yield piece
        if undecoded:
            self._binary.add(path)


def file_mode(mode: int) -> Literal["0644", "0755"]:
    return "0755" if mode & 0o111 else "0644"


def read_pieces(path: str | Path) -> Iterator[bytes]:
    """Yield a file's bytes. A link in its place is an error, and a pipe never blocks."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        # Most files are small, and a large buffer for each costs more than a second read.
        size = 1 << 16
        while piece := os.read(descriptor, size):
            yield piece
            if len(piece) == size:
                size = files.CHUNK
    finally:
        os.close(descriptor)


def write_file(place: str, pieces: Iterable[bytes], mode: str, mtime: int | None = None) -> None:
    """Write a new file or link, never through one that is there."""
    if mode == LINK:
        os.symlink(b"".join(pieces), place)
    else:
        descriptor = os.open(place, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            os.fchmod(descriptor, 0o755 if mode == "0755" else 0o644)
            for piece in pieces:
                files.write_all(descriptor, piece)
        finally:
            os.close(descriptor)
    if mtime is not None:
        os.utime(place, (mtime, mtime), follow_symlinks=False)


def require_room(objects: Objects, blobs: Iterable[str]) -> None:
    """Refuse a small document that would fill a disk by naming one blob over and over."""
    repeats = Counter(blobs).items()
    if sum(objects.size(blob) * (n - 1) for blob, n in repeats if n > 1) > MAX_REPEATED_BYTES:
        raise TaskFault(
            "TREE_TOO_LARGE",
            f"the tree holds over {MAX_REPEATED_BYTES >> 30} GiB of copies of its own files",
            "exclude the copies, or make them links",
        )


def write_tree(objects: Objects, tree: Snapshot, root: Path, mtime: int | None = None) -> None:
    """Write a snapshot into an empty folder."""
    tree.check("the snapshot")
    require_room(objects, tree.files.values())
    for folder in sorted(tree.folders()):
        os.mkdir(f"{root}/{folder}")
    for path, pieces in zip(tree.files, objects.streams(tree.files.values()), strict=True):
        write_file(f"{root}/{path}", pieces, tree.file_modes[path], mtime)
    for path, target in tree.symlinks.items():
        write_file(f"{root}/{path}", [target.encode()], LINK, mtime)
