"""Freezing a folder, or a revision of a git repository, as a snapshot."""

import functools
import os
import re
import stat
import struct
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from traaviis.formats import shortcuts
from traaviis.objects import files, layout, paths
from traaviis.objects.documents import load
from traaviis.objects.refusal import UsageFault
from traaviis.objects.store import Transaction
from traaviis.objects.trees import LINK, Snapshot, TreeBuilder
from traaviis.sandbox import clones
from traaviis.sandbox.git import git, git_folders, reading_blobs
from traaviis.substrates.repository.changes import is_cache

type Excluded = Callable[[str], bool]
type Listing = Iterator[tuple[str, os.stat_result]]

# Paths of a commit, each with its mode and git's name for it there.
type Listed = Iterator[tuple[str, str, str]]

# Listing files runs nothing that a repository configures, so another user's may be read.
_ANY_OWNER = ("-c", "safe.directory=*")

_ABSENT, _SUBMODULE = "000000", "160000"

_BACKUP_ENDINGS = (".orig", ".rej", "~", ".swp")
_BACKUP = re.compile(r"(.*/)?(?:([^/]+)(?:\.orig|\.rej|~)|\.([^/]+)\.swp)", re.DOTALL)

# A smaller folder is as quick to read again.
MIN_FILES_TO_REMEMBER = 500

# The mode, inode, size, mtime and ctime. No edit leaves a file's ctime alone.
_STAMP = struct.Struct("=IQQdq")
_SECOND = 10**9


class _Frozen(Struct):
    snapshot_id: str
    stamps: dict[str, bytes]


def freeze_folder(
    transaction: Transaction,
    root: Path,
    excluded: Excluded,
    exclusions: Sequence[str] = (),
    *,
    whole: bool = False,
) -> str | None:
    """Store what git does not ignore if the folder is in a work tree, and else all of it.

    Tools' caches are left out unless git tracks them. Return the snapshot's id, or None if there
    is no file. Files whose stamps are as they were the last time are not read again.
    """
    began = time.time_ns()
    stamps = _stamps(root, excluded, whole)
    work = ["freeze", str(root), whole, *exclusions]
    # Another machine's clock cannot say which stamps are settled.
    worthwhile = len(stamps) >= MIN_FILES_TO_REMEMBER and not layout.network_file_system(root)
    last = shortcuts.recall(transaction, work, _Frozen) if worthwhile else None
    if last and last.stamps == stamps:
        return last.snapshot_id
    tree = TreeBuilder(transaction)
    for path, stamp in (
        _add_unchanged(tree, transaction, last, stamps) if last else stamps
    ).items():
        tree.add_from_disk(str(root), paths.require_safe(path, root), _STAMP.unpack(stamp)[0])
    if not len(tree):
        return None
    document = tree.document(exclusions)
    snapshot_id = transaction.put_document("snap", document)
    if worthwhile:
        trusted = {path: stamp if _settled(stamp, began) else b"" for path, stamp in stamps.items()}
        stored = [snapshot_id, *document["files"].values()]
        shortcuts.remember(transaction, work, _Frozen(snapshot_id, trusted), stored)
    return snapshot_id


def _stamps(root: Path, excluded: Excluded, whole: bool) -> dict[str, bytes]:
    if not root.is_dir():
        raise UsageFault("SUBJECT_MISSING", f"{root} is not a folder", "check the path")
    listing = _unignored if not whole and _is_tracked_by_git(root) else _everything
    stamps = {
        path: _STAMP.pack(s.st_mode, s.st_ino, s.st_size, s.st_mtime, s.st_ctime_ns)
        for path, s in listing(root, excluded)
    }
    # Freezing writes to the cache, and must not change what it freezes.
    if cache := shortcuts.place_within(root):
        return {path: stamp for path, stamp in stamps.items() if not path.startswith(f"{cache}/")}
    return stamps


def _settled(stamp: bytes, now: int) -> bool:
    """Say whether the file system's clock has ticked since, so that any edit moves the stamp."""
    changed: int = _STAMP.unpack(stamp)[-1]
    # Most tick every few milliseconds. Those that keep whole seconds may tick every other one.
    return now - changed > (_SECOND // 10 if changed % _SECOND else 3 * _SECOND)


def _add_unchanged(
    tree: TreeBuilder, transaction: Transaction, last: _Frozen, stamps: dict[str, bytes]
) -> dict[str, bytes]:
    """Return the stamps of the files that are left to read."""
    old, left = load(transaction, last.snapshot_id, Snapshot), {}
    binary = set(old.binary_paths)
    for path, stamp in stamps.items():
        if last.stamps.get(path) == stamp and path in old.files:
            tree.add_stored(path, old.files[path], old.file_modes[path], binary=path in binary)
        else:
            left[path] = stamp
    return left


def add_revision(tree: TreeBuilder, repository: Path, revision: str, excluded: Excluded) -> str:
    """Add a commit's files straight from git's objects, and return the commit's full name."""
    return History(tree, repository, excluded).move_to(revision)


class History:
    """Moves one tree from commit to commit, reading only the files that differ."""

    def __init__(
        self, tree: TreeBuilder, repository: Path, excluded: Excluded, *, submodules: bool = False
    ) -> None:
        self.tree = tree
        self._repository = repository
        self._excluded = excluded
        self._commit: str | None = None
        self._has_submodules = submodules
        # The files of each submodule.
        self._below: dict[str, list[str]] = defaultdict(list)

    def move_to(self, revision: str) -> str:
        """Return the commit's full name. After a refusal the tree is of no commit: start anew."""
        asked = ("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        commit = git(self._repository, *asked).decode().strip()
        self._apply(self._repository, commit, self._differences(commit))
        self._commit = commit
        return commit

    def _apply(self, repository: Path, commit: str, listed: Listed, folder: str = "") -> None:
        with reading_blobs(repository) as blob:
            for inside, mode, name in listed:
                path = folder + inside
                for gone in (path, *self._below.pop(path, ())):
                    self.tree.remove(gone)
                if mode == _ABSENT or _left_out(path, self._excluded):
                    continue
                paths.require_safe(path, self._repository)
                for above in paths.parents(path) if folder else ():
                    self._below[above].append(path)
                if mode == LINK:
                    self.tree.add_link(path, os.fsdecode(b"".join(blob(name))))
                elif mode != _SUBMODULE:
                    self.tree.add_file(path, blob(name), int(mode, 8))
                elif self._has_submodules:
                    inner = clones.submodule(repository, commit, inside, name)
                    self._apply(inner, name, _listed(inner, name), f"{path}/")

    def _differences(self, commit: str) -> Listed:
        if self._commit is None:
            yield from _listed(self._repository, commit)
            return
        # Like `ls-tree`, it must keep to the folder that it is run in.
        options = ("-r", "-z", "--relative", "--no-renames", "--ignore-submodules=none")
        lines = _lines(git(self._repository, "diff-tree", *options, self._commit, commit, "--"))
        for description, path in zip(lines[::2], lines[1::2], strict=True):
            _, mode, _, name, _ = description.split()
            yield path, mode, name


def _listed(repository: Path, commit: str) -> Listed:
    for line in _lines(git(repository, "ls-tree", "-r", "-z", commit)):
        description, _, path = line.partition("\t")
        mode, _, name = description.split()
        yield path, mode, name


def _is_tracked_by_git(root: Path) -> bool:
    holders = [each for each in git_folders(root.resolve()) if each.is_file() or os.listdir(each)]
    if not holders:
        return False
    # Named outright, since git passes over a repository that it cannot read for one further up.
    named = (f"--git-dir={holders[0]}", "rev-parse", "--is-bare-repository")
    try:
        if git(holders[0].parent, *_ANY_OWNER, *named).strip() != b"false":
            raise UsageFault("GIT_FAILED", f"{holders[0]} is set to be bare", "")
    except UsageFault as refusal:
        raise UsageFault(
            refusal.code,
            f"cannot tell which files of {root} are ignored: {refusal.cause}",
            f"repair {holders[0]} or upgrade git; to freeze every file, copy them out of it",
        ) from refusal
    # A folder that is ignored as a whole is no part of the project around it.
    own = holders[0].parent == root.resolve()
    return own or not git(root, *_ANY_OWNER, "check-ignore", f"{root.resolve()}", allowed=(0, 1))


def _unignored(root: Path, excluded: Excluded) -> Listing:
    options = ("-z", "-t", "--cached", "--others", "--exclude-standard")
    lines = _lines(git(root, *_ANY_OWNER, "ls-files", *options))
    is_tracked = {line[2:].rstrip("/"): line[0] != "?" for line in lines}
    top = str(root)

    @functools.cache
    def is_shadowed(folder: str) -> bool:
        """The index may still list files below what is now a link."""
        return bool(folder) and (
            is_shadowed(folder.rpartition("/")[0]) or os.path.islink(f"{top}/{folder}")
        )

    for path, tracked in is_tracked.items():
        if is_shadowed(path.rpartition("/")[0]) or _left_out(path, excluded):
            continue
        if not tracked and _is_by_product(top, path):
            continue
        try:
            status = os.lstat(f"{top}/{path}")
        except FileNotFoundError, NotADirectoryError:
            continue
        if not stat.S_ISDIR(status.st_mode):
            yield path, status
        elif os.path.exists(f"{top}/{path}/.git"):
            yield from _nested(root, path, excluded)


def _nested(root: Path, folder: str, excluded: Excluded) -> Listing:
    inner = _unignored(root / folder, lambda path: excluded(f"{folder}/{path}"))
    return ((f"{folder}/{path}", status) for path, status in inner)


def _everything(root: Path, excluded: Excluded) -> Listing:
    top = str(root)

    def wanted(path: str, entry: os.DirEntry[str]) -> bool:
        return not (excluded(path) or _is_by_product(top, path))

    for path, entry in files.walk(root, wanted):
        if not entry.is_dir(follow_symlinks=False) and wanted(path, entry):
            yield path, entry.stat(follow_symlinks=False)


def _is_by_product(top: str, path: str) -> bool:
    """A cache or a backup may hold the fixed code. One that has no source is data."""
    if backup := path.endswith(_BACKUP_ENDINGS) and _BACKUP.fullmatch(path):
        return os.path.exists(f"{top}/{''.join(backup.groups(''))}")
    if not is_cache(path):
        return False
    source = path[:-1]
    is_loose = path.endswith((".pyc", ".pyo")) and not is_cache(source)
    return not is_loose or os.path.exists(f"{top}/{source}")


def _left_out(path: str, excluded: Excluded) -> bool:
    return excluded(path) or not paths.NEVER_IN_A_TREE.isdisjoint(path.split("/"))


def _lines(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]
