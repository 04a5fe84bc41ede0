"""Changes to a subject: reading one out of a workspace, and checking one from elsewhere."""

import os
import re
import stat
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from traaviis.agents.secrets import Secrets
from traaviis.objects import paths, trees
from traaviis.objects.documents import FileEntry
from traaviis.objects.store import Objects, Transaction
from traaviis.objects.trees import Changes, Snapshot
from traaviis.sandbox.workspace import Touched, Workspace

MAX_FILES = 100_000
MAX_BYTES = 1 << 30
MAX_NEW_FILE_BYTES = 128 << 20

_CACHE_FOLDERS = frozenset({
    *paths.NEVER_IN_A_TREE, "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache",
    ".hypothesis", ".tox", ".nox", ".pytype", ".pyre", ".ipynb_checkpoints",
})  # fmt: skip
# Such a file or folder is a build product if git ignores it too.
_PRODUCT = re.compile(
    r"""
    (.*/)? (
        (_?build | dist | out | target | node_modules | htmlcov | coverage | \.?venv | \.?env
          | \.eggs | [^/]*\.egg-info | cmake-build-[^/]* | \.gradle | \.next | \.?[^/]*cache)/
      | [^/]*\.(o | a | so | dylib | dll | exe | class | jar | whl | log | prof | orig | rej | swp)
    )
    """,
    re.VERBOSE | re.DOTALL,
)


def is_cache(path: str) -> bool:
    """Say whether a path is a tool's by-product. Bytecode is, so it never decides a verdict."""
    parts = path.split("/")
    return (
        not _CACHE_FOLDERS.isdisjoint(parts)
        or path.endswith((".pyc", ".pyo"))
        or parts[-1] in (".coverage", ".dmypy.json", ".eslintcache")
        or parts[0].startswith((".aider.tags.cache", ".testmondata"))
    )


# What was done to a workspace, and the folders of caches and products that were not entered.
type Survey = tuple[Touched, list[str]]


@dataclass
class FilteredChange:
    """The filtered change that a workspace holds."""

    changes: dict[str, FileEntry | None] = field(default_factory=dict)
    # What is no part of it: caches, build products, and files that are too large or oddly named.
    # A folder ends with a slash.
    left_out: list[str] = field(default_factory=list)
    # Those of them that nothing excuses from the task's `writable`.
    unkept: list[str] = field(default_factory=list)
    too_large: bool = False


@dataclass(frozen=True)
class Filter:
    """The one filter that an agent's edits, a diff and a solution all pass."""

    tree: Snapshot
    # The tree with what the task's `setup` has built.
    start: Snapshot
    # Returns those of some new paths that git ignores.
    ignored: Callable[[list[str]], set[str]]
    is_writable: Callable[[str], bool]

    def survey(self, workspace: Workspace) -> Survey:
        skipped: list[str] = []
        unignored: set[str] = set()

        def skip(folder: str) -> bool:
            name = f"{folder}/"
            is_product = _PRODUCT.fullmatch(name) and paths.is_safe(folder) and not unignored
            if is_cache(folder) or (
                not self.tree.below(folder)
                and (is_product or name in products or _is_venv(workspace, folder))
            ):
                skipped.append(name)
            return name in skipped[-1:]

        products: set[str] = set()
        touched = workspace.touched(skip)
        doubtful = [n for n in skipped if not is_cache(n) and not _is_venv(workspace, n)]
        products = self.ignored(doubtful)
        # Folders that git keeps must be entered after all.
        if unignored := set(doubtful) - products:
            skipped.clear()
            touched = workspace.touched(skip)
        return touched, [name for name in skipped if not f"/{name}".endswith("/.git/")]

    def read(
        self,
        workspace: Workspace,
        surveyed: Survey,
        transaction: Transaction,
        secrets: Secrets,
        outputs: Collection[str] = (),
    ) -> FilteredChange:
        """Store the files that differ from the subject, less the new ones among `outputs`."""
        tree, (touched, left_out) = self.tree, surveyed
        kept, unkept = {}, []
        for path, status in touched.written.items():
            is_new = path not in tree
            has_content = stat.S_ISLNK(status.st_mode) or stat.S_ISREG(status.st_mode)
            if not has_content or (is_new and path in outputs):
                continue
            unnamable = not paths.is_safe(path) or secrets.scrub_text(path) != path
            if is_cache(path):
                left_out.append(path)
            elif unnamable or (is_new and status.st_size > MAX_NEW_FILE_BYTES):
                unkept.append(path)
            else:
                kept[path] = status

        # An ignored file is kept like any other, unless it is a product or would only do harm.
        is_too_large = _is_too_large(kept.values())
        spare = [
            path
            for path in (*kept, *filter(paths.is_safe, unkept))
            if path not in tree
            if is_too_large or path in self.start or _is_product(path) or not self.is_writable(path)
        ]
        left_out += (dropped := self.ignored(spare))
        kept = {path: status for path, status in kept.items() if path not in dropped}
        if _is_too_large(kept.values()):
            return FilteredChange(too_large=True)

        def shown(names: list[str]) -> list[str]:
            return sorted(secrets.scrub(os.fsencode(n)).decode(errors="replace") for n in names)

        unkept = [path for path in unkept if path not in dropped]
        found = FilteredChange(
            {}, [*shown(unkept), *sorted(shown(left_out), key=is_cache)], shown(unkept)
        )
        for cleared in touched.cleared:
            for path in (cleared, *tree.below(cleared)):
                if path in tree and path not in kept and not is_cache(path):
                    found.changes[path] = None
        for path, status in kept.items():
            place = f"{workspace.root}/{path}"
            if stat.S_ISLNK(status.st_mode):
                target = secrets.scrub(os.fsencode(os.readlink(place)))
                change = FileEntry("120000", transaction.put(target))
            else:
                blob = transaction.put_stream(secrets.scrub_stream(trees.read_pieces(place)))
                change = FileEntry(trees.file_mode(status.st_mode), blob)
            if change != tree.entry(path):
                found.changes[path] = change
        return found


def _is_venv(workspace: Workspace, folder: str) -> bool:
    return os.path.lexists(f"{workspace.root}/{folder}/pyvenv.cfg")


def _is_product(path: str) -> bool:
    return any(map(_PRODUCT.fullmatch, (path, *(f"{up}/" for up in paths.parents(path)))))


def _is_too_large(statuses: Collection[os.stat_result]) -> bool:
    return len(statuses) > MAX_FILES or sum(status.st_size for status in statuses) > MAX_BYTES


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
