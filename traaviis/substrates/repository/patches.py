"""Applying a diff, as models and editors really hand one in.

Git takes no part: it refuses many such diffs, cuts others short, and differs between versions.
"""

import re
from hashlib import sha1
from typing import Literal

from traaviis.objects import paths
from traaviis.objects.documents import FileEntry
from traaviis.objects.refusal import CandidateFault
from traaviis.objects.store import Objects, Transaction
from traaviis.objects.trees import Changes, Snapshot
from traaviis.substrates.repository import changes
from traaviis.substrates.repository.diff_reading import FileDiff, read_diff
from traaviis.substrates.repository.hunks import apply_binary, apply_hunks
from traaviis.substrates.repository.prepared import PreparedTask

# `a/` and `b/`, or those of git's `diff.mnemonicPrefix`.
_PREFIX = re.compile(r"[abciow12]/")
_ROOT = re.compile(r"\A(?:/workspace/|\./+)+")
_SUBMODULE = "160000"


def apply_diff(
    prepared: PreparedTask, diff: bytes, transaction: Transaction
) -> changes.FilteredChange:
    """Return the change that a diff makes, whole. One that does not fit is a CandidateFault."""
    made = patched(prepared.built or transaction, prepared.start, diff, transaction)
    found = prepared.filtered(made, transaction)
    if found.too_large:
        raise CandidateFault("the change is too large")
    found.left_out[:0] = left_out(diff)
    return found


def left_out(diff: bytes) -> list[str]:
    """Return the binary files that a diff names without giving their content."""
    stubs = (_spellings(file, True)[0] for file in read_diff(diff) if _lacks_content(file))
    return sorted({_shown(path) for path in stubs})


def patched(objects: Objects, tree: Snapshot, diff: bytes, transaction: Transaction) -> Changes:
    """Return what a diff does to a tree, whose files are in `objects`."""
    if not (files := read_diff(diff)):
        raise CandidateFault("the diff does not apply: it names no file")
    edited = _Edited(objects, tree, transaction, files)
    for file in files:
        if not (_lacks_content(file) or _is_submodule(file)):
            edited.apply(file)
    made = {path: new for path, new in edited.changes.items() if new or path in tree}
    for path in filter(made.get, made):
        if blocker := next(filter(edited.holds, tree.in_the_way(path)), None):
            raise _misfit(path, f"{blocker} is in its way")
    if reason := changes.misfit(transaction, tree, made):
        raise CandidateFault(f"the diff does not apply: {reason}")
    return made


class _Edited:
    """A tree, as the files of a diff change it in turn."""

    def __init__(
        self, objects: Objects, tree: Snapshot, transaction: Transaction, files: list[FileDiff]
    ) -> None:
        self._objects = objects
        self._tree = tree
        self._transaction = transaction
        self._has_prefixes = any(map(_is_prefixed, files))
        self.changes: dict[str, FileEntry | None] = {}
        # What stood at each path that the present commit has changed. Renames and copies read it.
        self._before: dict[str, FileEntry | None] = {}
        self._commit = 0
        self._room = changes.MAX_BYTES

    def holds(self, path: str) -> FileEntry | None:
        return self.changes[path] if path in self.changes else self._tree.entry(path)

    def apply(self, file: FileDiff) -> None:
        if file.commit != self._commit:
            self._commit, self._before = file.commit, {}
        how = next((how for how in ("rename", "copy") if f"{how} from" in file.keys), None)
        path = file.keys.get(f"{how} to") or self._path_of(file)
        source = file.keys.get(f"{how} from", path)
        if not paths.is_safe(path):
            raise _misfit(path, "it is not a plain path inside the subject")
        old = self._before[source] if how and source in self._before else self.holds(source)
        if old is None and (how or not (file.creates or _only_adds(file))):
            raise _misfit(source, "there is no such file")
        content = self._read(source, old)
        if file.creates and content:
            raise _misfit(path, "it exists already")
        try:
            content = _edit(file, content)
        except CandidateFault as fault:
            raise _misfit(path, str(fault)) from None
        self._spend(len(content))
        if how == "rename" and source not in self._before:
            self._set(source, None)
        if not file.deletes:
            self._set(path, FileEntry(_mode(file, old), self._transaction.put(content)))
        elif content and file.hunks:
            raise _misfit(path, "it holds more than the diff deletes")
        else:
            self._set(path, None)

    def _path_of(self, file: FileDiff) -> str:
        """Of the paths that the names may stand for, take one that is there, or whose folder is."""
        spellings = _spellings(
            file, self._has_prefixes or not self._tree.below((file.new or file.old)[:1])
        )
        found = [path for path in spellings if self.holds(path)]
        if not found or file.creates:
            found = [path for path in spellings if self._tree.below(path.rpartition("/")[0])]
            return found[0] if found else min(spellings, key=len)
        return found[0]

    def _read(self, path: str, entry: FileEntry | None) -> bytes:
        if entry is None:
            return b""
        if path in self._tree.symlinks and entry == self._tree.entry(path):
            return self._tree.content(self._objects, path)
        objects = self._transaction if self._transaction.has(entry.blob) else self._objects
        self._spend(objects.size(entry.blob))
        return b"".join(objects.stream(entry.blob))

    def _spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise CandidateFault("the change is too large")

    def _set(self, path: str, entry: FileEntry | None) -> None:
        self._before.setdefault(path, self.holds(path))
        self.changes[path] = entry


def _edit(file: FileDiff, content: bytes) -> bytes:
    if not file.binary:
        return apply_hunks(content, file.hunks)
    # A binary patch has no context, so git's id of the old file shows that it fits.
    stated = file.keys.get("index", "").partition("..")[0]
    actual = sha1(b"blob %d\0%s" % (len(content), content), usedforsecurity=False).hexdigest()
    if len(stated) == len(actual) and stated not in (actual, "0" * len(actual)):
        raise CandidateFault("its binary patch is for another file")
    return apply_binary(content, *file.binary, changes.MAX_NEW_FILE_BYTES)


def _mode(file: FileDiff, old: FileEntry | None) -> Literal["0644", "0755", "120000"]:
    match file.keys.get("new mode") or file.keys.get("new file mode"):
        case None if old:
            return old.mode
        case "120000":
            return "120000"
        case "100755":
            return "0755"
    return "0644"


def _spellings(file: FileDiff, expects_prefix: bool) -> list[str]:
    """Return the paths that a file's names may stand for, the likeliest first."""
    if moved := file.keys.get("rename to") or file.keys.get("copy to"):
        return [moved]
    names = [_ROOT.sub("", name) for name in (file.new, file.old) if name] or [""]
    bare = [_ROOT.sub("", name.partition("/")[2]) for name in names]
    if _is_prefixed(file):
        return bare
    if len(set(names)) > 1:
        # `diff -u calc.py.orig calc.py`, or `diff -ru before after`.
        return [names[0], bare[0]] if bare[0] and len(set(bare)) == 1 else names
    if names[0].startswith(("a/", "b/")) and not (file.is_git and file.creates):
        return bare if len(names) == 1 and expects_prefix else [names[0], bare[0]]
    return names


def _is_prefixed(file: FileDiff) -> bool:
    """With no prefixes the two names are equal, so nothing that belongs to a path is cut off."""
    old, new = _PREFIX.match(file.old), _PREFIX.match(file.new)
    return bool(old and new and old[0] != new[0])


def _lacks_content(file: FileDiff) -> bool:
    return file.is_stub and not file.deletes


def _is_submodule(file: FileDiff) -> bool:
    modes = (file.keys.get(key, "") for key in ("index", "new file mode", "deleted file mode"))
    return any(mode.split()[-1:] == [_SUBMODULE] for mode in modes)


def _only_adds(file: FileDiff) -> bool:
    """Say whether it writes a whole new file, though it does not say that there was none."""
    marks = (mark for hunk in file.hunks for mark, _ in hunk.readings[-1])
    return len(file.hunks) == 1 and not file.hunks[0].start and set(marks) == {b"+"}


def _shown(path: str) -> str:
    return path[:300].encode(errors="backslashreplace").decode()


def _misfit(path: str, why: str) -> CandidateFault:
    return CandidateFault(f"the diff does not apply: {_shown(path)}: {why}")
