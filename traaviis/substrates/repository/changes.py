"""Changes to a subject: reading one out of a workspace, and checking one from elsewhere."""

import functools
import os
import stat
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from traaviis.objects import paths, trees
from traaviis.objects.documents import Change
from traaviis.objects.store import Batch, Objects
from traaviis.objects.trees import Changes, Snapshot
from traaviis.sandbox.workspace import Touched, Workspace
from traaviis.substrates.secrets import Secrets

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

MAX_FILES = 100_000
MAX_BYTES = 1 << 30
MAX_NEW_FILE_BYTES = 128 << 20

_CACHE_FOLDERS = frozenset({
    *paths.NEVER_IN_A_TREE, "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache",
    ".hypothesis", ".tox", ".nox",
})  # fmt: skip


def is_cache(path: str) -> bool:
    """Say whether a path is a tool's by-product. Bytecode is, so it never decides a verdict."""
    parts = path.split("/")
    return (
        not _CACHE_FOLDERS.isdisjoint(parts)
        or path.endswith((".pyc", ".pyo"))
        or parts[-1] == ".coverage"
        or parts[0].startswith(".aider.tags.cache")
    )


class IgnoreRules:
    """The subject's original `.gitignore` files. An agent's edits to them change nothing."""

    def __init__(self, objects: Objects, tree: Snapshot) -> None:
        self._objects = objects
        self._tree = tree
        self._specs: dict[str, GitIgnoreSpec] = {}
        self._inside = functools.lru_cache(4096)(self._rules_inside)

    def ignore(self, path: str) -> bool:
        """Say whether a new file, or a folder written with a final slash, is ignored."""
        folder = path.rstrip("/").rpartition("/")[0]
        prefixes = self._inside(f"{folder}/" if folder else "")
        if prefixes is None:
            return True
        verdicts = (self._spec(each).check_file(path[len(each) :]).include for each in prefixes)
        return next((verdict for verdict in verdicts if verdict is not None), False)

    def _rules_inside(self, prefix: str) -> tuple[str, ...] | None:
        """Return the folders whose rules hold in one, nearest first; None if it is ignored."""
        own = (prefix,) if f"{prefix}.gitignore" in self._tree.files else ()
        if not prefix:
            return own
        if self.ignore(prefix):
            return None
        above = prefix[:-1].rpartition("/")[0]
        return own + (self._inside(f"{above}/" if above else "") or ())

    def _spec(self, prefix: str) -> GitIgnoreSpec:
        if prefix not in self._specs:
            from pathspec import GitIgnoreSpec

            text = self._tree.content(self._objects, f"{prefix}.gitignore")
            lines = text.decode("utf-8-sig", errors="replace").splitlines()
            self._specs[prefix] = GitIgnoreSpec.from_lines(filter(_is_pattern, lines))
        return self._specs[prefix]


def _is_pattern(line: str) -> bool:
    """Git passes over a malformed pattern, where pathspec raises."""
    from pathspec import GitIgnoreSpec

    try:
        GitIgnoreSpec.from_lines([line], backend="simple")
    except Exception:
        return False
    return True


@dataclass
class Found:
    """The filtered change that a workspace holds."""

    changes: dict[str, Change | None] = field(default_factory=dict)
    # New files that cannot be kept: huge ones, and those whose names are not plain UTF-8.
    left_out: list[str] = field(default_factory=list)
    too_large: bool = False


def survey(workspace: Workspace, tree: Snapshot, rules: IgnoreRules) -> Touched:
    def skip(folder: str) -> bool:
        return is_cache(folder) or (not tree.below(folder) and rules.ignore(f"{folder}/"))

    return workspace.touched(skip)


def read_change(
    workspace: Workspace,
    touched: Touched,
    tree: Snapshot,
    rules: IgnoreRules,
    batch: Batch,
    secrets: Secrets,
    outputs: Collection[str] = (),
) -> Found:
    """Store the files that differ from the subject, less caches, ignored files and `outputs`."""
    found, kept = Found(), {}
    for path, status in touched.written.items():
        is_link, is_new = stat.S_ISLNK(status.st_mode), path not in tree
        if not (is_link or stat.S_ISREG(status.st_mode)) or is_cache(path):
            continue
        if is_new and (path in outputs or rules.ignore(path)):
            continue
        unnamable = not paths.is_safe(path) or secrets.scrub_text(path) != path
        if unnamable or (is_new and status.st_size > MAX_NEW_FILE_BYTES):
            found.left_out.append(secrets.scrub(os.fsencode(path)).decode(errors="replace"))
        else:
            kept[path] = status
    growth = sum(status.st_size for status in kept.values())
    if len(kept) > MAX_FILES or growth > MAX_BYTES:
        return Found(too_large=True)

    for cleared in touched.cleared:
        for path in (cleared, *tree.below(cleared)):
            if path in tree and path not in kept and not is_cache(path):
                found.changes[path] = None
    for path, status in kept.items():
        place = f"{workspace.root}/{path}"
        if stat.S_ISLNK(status.st_mode):
            change = Change("120000", batch.put(secrets.scrub(os.fsencode(os.readlink(place)))))
        else:
            blob = batch.put_stream(secrets.scrub_stream(trees.read_pieces(place)))
            change = Change(trees.file_mode(status.st_mode), blob)
        if change != tree.entry(path):
            found.changes[path] = change
    found.left_out.sort()
    return found


def misfit(objects: Objects, tree: Snapshot, changes: Changes) -> str | None:
    """Say why a change cannot be made to a tree, if it cannot."""
    if (
        len(changes) > 4 * MAX_FILES
        or sum(objects.size(c.blob) for c in changes.values() if c) > 2 * MAX_BYTES
    ):
        return "the change is too large"
    for path, change in sorted(changes.items()):
        if not paths.is_safe(path):
            return f"{path[:200]!r} is not a safe path"
        if change is None:
            if path not in tree:
                return f"{path} is deleted, and the subject has no such file"
        elif any(changes.get(parent) for parent in paths.parents(path)):
            return f"{path} lies below a file or a link"
        elif change.mode == trees.LINK and (
            not 0 < objects.size(change.blob) < 4096 or b"\0" in objects.read(change.blob)
        ):
            return f"{path} is a link with no valid target"
    return None
