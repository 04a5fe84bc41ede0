"""The cached checkout of a snapshot: its files, as a clean git repository with one commit."""

import functools
import os
from pathlib import Path

from traaviis.objects.store import Objects
from traaviis.objects.trees import Snapshot, write_tree
from traaviis.sandbox.cache import Cache
from traaviis.sandbox.git import git
from traaviis.sandbox.sizes import footprint
from traaviis.sandbox.workspace import Checkout

KIND = "checkout"

_INDEX_ENTRY_BYTES = 80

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


def checkout(cache: Cache, objects: Objects, snapshot_id: str, tree: Snapshot) -> Checkout:
    """Each tree is written whole. Shared files would tell, by time and inode, what a fix alters."""

    def build(root: Path) -> None:
        cache.make_room(root, _room(objects, tree))
        write_tree(objects, tree, root, FROZEN_TIME)
        _commit(root)

    return cache.entry(KIND, snapshot_id, build)


def _room(objects: Objects, tree: Snapshot) -> int:
    """Return about the room that the files take with their folders, git's copies and an index."""
    sizes = sum(footprint(objects.size(blob)) for blob in tree.files.values())
    index = sum(len(path) + _INDEX_ENTRY_BYTES for path in tree.paths)
    return 2 * sizes + 2 * len(tree.folders()) * footprint(0) + index


def _commit(work_tree: Path) -> None:
    repository = work_tree / ".git"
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
    run = functools.partial(git, work_tree, *quick, environment=environment)
    # The files go into one pack. Git exits 1 after leaving out a path such as `.GIT/x`.
    run("-c", "core.bigFileThreshold=1", "add", "-Af", "--ignore-errors", allowed=(0, 1))
    commit = run("commit-tree", "-m", "Subject", run("write-tree").decode().strip())
    run("update-ref", "HEAD", commit.decode().strip())
