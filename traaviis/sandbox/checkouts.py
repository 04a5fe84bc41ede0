"""The cached checkout of a snapshot: its files, as a clean git repository with one commit."""

import contextlib
import functools
import heapq
import os
import shutil
import zlib
from collections.abc import Callable
from pathlib import Path

import msgspec

from traaviis.objects.store import Objects
from traaviis.objects.trees import LINK, Snapshot, require_room, write_file, write_tree
from traaviis.sandbox.cache import Cache, Entry
from traaviis.sandbox.git import git
from traaviis.sandbox.workspace import Checkout, white_out, write_files

Git = Callable[..., bytes]

KIND = "checkout"

# A smaller tree is as quick to write whole.
_MIN_FILES_FOR_A_BASE = 200
_SKETCH_SIZE = 64

# Any edit moves a file's time off this one, however soon it comes.
FROZEN_TIME = 946684800

_CONFIG = """\
[core]
\trepositoryformatversion = 0
\tfilemode = true
\tcheckStat = minimal
\ttrustctime = false
\tprotectNTFS = false
[gc]
\tauto = 0
[user]
\tname = agent
\temail = agent@traaviis.invalid
"""

# The subject's own attributes must not make git convert its bytes.
_ATTRIBUTES = "* -text -ident -filter -working-tree-encoding\n"

_AUTHORSHIP = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in (
        ("NAME", "traaviis"),
        ("EMAIL", "subject@traaviis.invalid"),
        ("DATE", f"{FROZEN_TIME} +0000"),
    )
}


def checkout(
    cache: Cache, objects: Objects, snapshot_id: str, tree: Snapshot, *, layered: bool
) -> Checkout:
    """With `layered`, a tree that is near a cached one is kept as the difference between them."""
    base_id = None
    if layered and not cache.has(KIND, snapshot_id):
        base_id = _nearest(cache, tree)
    if base_id is not None:
        with contextlib.suppress(_BaseLost):
            base = cache.entry(KIND, base_id, _lost)
            layer = cache.entry(
                "layer",
                [snapshot_id, base_id],
                lambda root: _build_layer(root, base, objects, tree),
            )
            return Checkout([base.path / "tree", layer.path], [base, layer])

    def build(root: Path) -> None:
        (root / "tree").mkdir()
        write_tree(objects, tree, root / "tree", FROZEN_TIME)
        # Apart from the files, so that a layer on them does not inherit their history.
        run = _repository(root / "history", root / "tree")
        # With the threshold so low, all files go into one pack instead of an object each.
        # Git exits 1 after leaving out a path that it will not track, such as `.GIT/x`.
        run("-c", "core.bigFileThreshold=1", "add", "-Af", "--ignore-errors", allowed=(0, 1))
        _commit(run)
        if len(tree.paths) >= _MIN_FILES_FOR_A_BASE:
            (root / "snapshot.json").write_bytes(objects.read(snapshot_id))
            (root / "sketch").write_text(" ".join([snapshot_id, *_sketch(tree)]))

    whole = cache.entry(KIND, snapshot_id, build)
    return Checkout([whole.path / "tree", whole.path / "history"], [whole])


class _BaseLost(Exception):
    """The checkout that a layer was to lie on has been trimmed or damaged."""


def _lost(root: Path) -> None:
    raise _BaseLost


def _sketch(tree: Snapshot) -> list[str]:
    """Return a sample of a tree's files that near trees mostly share."""
    marks = (zlib.crc32(f"{path}{blob}".encode()) for path, blob in tree.files.items())
    return [str(mark) for mark in heapq.nsmallest(_SKETCH_SIZE, marks)]


def _nearest(cache: Cache, tree: Snapshot) -> str | None:
    ours = set(_sketch(tree))
    sketches = (data.decode(errors="replace").split() for data in cache.peek(KIND, "sketch"))
    shared, base_id = max(((len(ours & {*s}), s[0]) for s in sketches if s), default=(0, None))
    return base_id if shared > _SKETCH_SIZE * 3 // 4 else None


def _build_layer(root: Path, base: Entry, objects: Objects, tree: Snapshot) -> None:
    old = msgspec.json.decode((base.path / "snapshot.json").read_bytes(), type=Snapshot)
    differing = {
        path
        for ours, theirs in (
            (tree.files, old.files),
            (tree.file_modes, old.file_modes),
            (tree.symlinks, old.symlinks),
        )
        for path, _ in ours.items() ^ theirs.items()
    }
    tree.check("the snapshot")
    written, erased = old.edits({path: tree.entry(path) for path in differing})
    regular = {path: change for path, change in written.items() if change.mode != LINK}
    require_room(objects, (change.blob for change in regular.values()))
    write_files(root, objects, regular, FROZEN_TIME)
    for path in written.keys() - regular.keys():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        write_file(f"{root}/{path}", [tree.symlinks[path].encode()], LINK, FROZEN_TIME)

    theirs = base.path / "history/.git"
    run = _repository(root, root)
    shutil.copyfile(theirs / "index", root / ".git/index")
    run("update-index", "--force-remove", "-z", "--stdin", stdin="\0".join(differing).encode())
    run("update-index", "--add", "-z", "--stdin", stdin="\0".join(written).encode())
    # The base's objects are borrowed only until those of this one commit are copied out, since
    # the others could be a later fix.
    alternates = root / ".git/objects/info/alternates"
    alternates.parent.mkdir()
    alternates.write_text(f"{theirs}/objects\n")
    run("pack-objects", "-q", "--revs", "--window=0", ".git/objects/pack/pack", stdin=_commit(run))
    alternates.unlink()
    white_out(root, erased)


def _repository(place: Path, work_tree: Path) -> Git:
    repository = place / ".git"
    for folder in ("objects/pack", "refs/heads", "info"):
        (repository / folder).mkdir(parents=True)
    (repository / "HEAD").write_text("ref: refs/heads/main\n")
    (repository / "config").write_text(_CONFIG)
    # Running the tests must not make the repository look dirty.
    (repository / "info/exclude").write_text("__pycache__/\n*.py[co]\n")
    (repository / "info/attributes").write_text(_ATTRIBUTES)
    environment = {
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_DIR": str(repository),
        "GIT_WORK_TREE": str(work_tree),
        **_AUTHORSHIP,
    }
    quick = ("-c", "core.compression=0", "-c", "core.fsync=none")
    return functools.partial(git, work_tree, *quick, environment=environment)


def _commit(run: Git) -> bytes:
    tree = run("write-tree").decode().strip()
    commit = run("commit-tree", "-m", "Subject", tree)
    run("update-ref", "HEAD", commit.decode().strip())
    return commit
