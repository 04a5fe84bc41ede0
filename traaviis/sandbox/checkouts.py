"""The cached checkout of a snapshot: its files, as a clean git repository with one commit."""

import contextlib
import functools
import heapq
import os
import shutil
import threading
import zlib
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import msgspec

from traaviis.objects import paths
from traaviis.objects.store import Objects
from traaviis.objects.trees import LINK, Snapshot, require_room, write_file, write_tree
from traaviis.sandbox.cache import Cache, Entry
from traaviis.sandbox.git import git
from traaviis.sandbox.sizes import footprint
from traaviis.sandbox.workspace import Checkout, white_out, write_files

type Git = Callable[..., bytes]

KIND = "checkout"

# A smaller tree is as quick to write whole.
_MIN_FILES_TO_LAYER = 200
_SKETCH_SIZE = 64
_NEAR = _SKETCH_SIZE * 3 // 4

_INDEX_ENTRY_BYTES = 80
_OBJECT_FOLDERS_BYTES = 256 * footprint(0)

_changing_hands = threading.Condition()
_in_hand: list[set[str]] = []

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
    cache: Cache, objects: Objects, snapshot_id: str, tree: Snapshot, *, layered: bool = False
) -> Checkout:
    """With `layered`, a tree that is near a cached one is kept as the difference between them."""
    if not layered or len(tree.paths) < _MIN_FILES_TO_LAYER or cache.has(KIND, snapshot_id):
        return _whole(cache, objects, snapshot_id, tree)
    sketch = _sketch(tree)
    with _first_of_its_kind(sketch):
        base_id = _nearest(cache, sketch)
        if base_id in (None, snapshot_id):
            return _whole(cache, objects, snapshot_id, tree)
    try:
        base = cache.shared(KIND, base_id, _lost)
    except _BaseLost:
        return _whole(cache, objects, snapshot_id, tree)
    loose = cache.shared("loose", base_id, lambda root: _build_loose(cache, root, base))
    layer = cache.entry(
        "layer",
        [snapshot_id, base_id],
        lambda root: _build_layer(cache, root, base, objects, tree),
    )
    return Checkout([base.path / "tree", loose.path, layer.path], [base, loose, layer])


def _whole(cache: Cache, objects: Objects, snapshot_id: str, tree: Snapshot) -> Checkout:
    def build(root: Path) -> None:
        cache.make_room(root, _room(objects, tree, tree.files) + 2 * objects.size(snapshot_id))
        (root / "tree").mkdir()
        write_tree(objects, tree, root / "tree", FROZEN_TIME)
        # Apart from the files, so that a layer on them does not inherit their history.
        run = _repository(root / "history", root / "tree")
        _add_all(run, packed_above="1")
        _commit(run)
        if len(tree.paths) >= _MIN_FILES_TO_LAYER:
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


def _nearest(cache: Cache, sketch: list[str]) -> str | None:
    ours = set(sketch)
    sketches = (data.decode(errors="replace").split() for data in cache.peek(KIND, "sketch"))
    shared, base_id = max(((len(ours & {*s}), s[0]) for s in sketches if s), default=(0, None))
    return base_id if shared > _NEAR else None


@contextlib.contextmanager
def _first_of_its_kind(sketch: list[str]) -> Iterator[None]:
    """Wait while another thread has a near tree in hand, which may become this one's base."""
    ours = set(sketch)
    with _changing_hands:
        _changing_hands.wait_for(lambda: all(len(ours & other) <= _NEAR for other in _in_hand))
        _in_hand.append(ours)
    try:
        yield
    finally:
        with _changing_hands:
            _in_hand.remove(ours)
            _changing_hands.notify_all()


def _room(objects: Objects, tree: Snapshot, written: Collection[str]) -> int:
    """Return about the room that some files take with their folders, git's copies and an index."""
    sizes = [objects.size(tree.files[path]) for path in written]
    folders = {folder for path in written for folder in paths.parents(path)}
    index = sum(len(path) + _INDEX_ENTRY_BYTES for path in tree.paths)
    return 2 * sum(map(footprint, sizes)) + 2 * len(folders) * footprint(0) + index


def _build_loose(cache: Cache, root: Path, base: Entry) -> None:
    """Keep a base's git objects one to a file, so that a layer can hide any of them."""
    packs = (base.path / "history/.git/objects/pack").iterdir()
    cache.make_room(root, base.size - sum(pack.stat().st_size for pack in packs))
    run = _repository(root, base.path / "tree")
    # Every folder is there, so an empty one says nothing of what is hidden.
    for number in range(256):
        (root / f".git/objects/{number:02x}").mkdir()
    _add_all(run, packed_above="1024g")
    run("write-tree")
    (root / ".git/index").unlink()


def _build_layer(cache: Cache, root: Path, base: Entry, objects: Objects, tree: Snapshot) -> None:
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
    cache.make_room(root, _room(objects, tree, regular) + _OBJECT_FOLDERS_BYTES)
    write_files(root, objects, regular, FROZEN_TIME)
    for path in written.keys() - regular.keys():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        write_file(f"{root}/{path}", [tree.symlinks[path].encode()], LINK, FROZEN_TIME)

    theirs = base.path / "history/.git"
    run = _repository(root, root)
    shutil.copyfile(theirs / "index", root / ".git/index")
    # The base's objects are borrowed while this commit is made, so that only new ones are written.
    alternates = root / ".git/objects/info/alternates"
    alternates.parent.mkdir()
    alternates.write_text(f"{theirs}/objects\n")
    run("update-index", "--force-remove", "-z", "--stdin", stdin="\0".join(differing).encode())
    run("update-index", "--add", "-z", "--stdin", stdin="\0".join(written).encode())
    ours, below = (
        set(run("rev-list", "--objects", "--no-object-names", commit.decode().strip()).split())
        for commit in (_commit(run), (theirs / "refs/heads/main").read_bytes())
    )
    alternates.unlink()
    # What only the base holds could be a later fix.
    foreign = (f".git/objects/{name[:2].decode()}/{name[2:].decode()}" for name in below - ours)
    white_out(root, [*erased, *foreign])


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
        # Or glibc gives zlib's buffers back to the kernel after each file, which doubles the time.
        "MALLOC_TOP_PAD_": str(4 << 20),
        **_AUTHORSHIP,
    }
    quick = ("-c", "core.compression=0", "-c", "core.fsync=none")
    return functools.partial(git, work_tree, *quick, environment=environment)


def _add_all(run: Git, *, packed_above: str) -> None:
    """Files above the size go into one pack, and the others become an object each."""
    # Git exits 1 after leaving out a path that it will not track, such as `.GIT/x`.
    threshold = f"core.bigFileThreshold={packed_above}"
    run("-c", threshold, "add", "-Af", "--ignore-errors", allowed=(0, 1))


def _commit(run: Git) -> bytes:
    tree = run("write-tree").decode().strip()
    commit = run("commit-tree", "-m", "Subject", tree)
    run("update-ref", "HEAD", commit.decode().strip())
    return commit
