"""The cached checkout of a snapshot: its files, as a clean git repository with one commit."""

import os
from pathlib import Path

from traaviis.objects.store import Objects
from traaviis.objects.trees import Snapshot, write_tree
from traaviis.sandbox.cache import Cache, Entry
from traaviis.sandbox.git import git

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


def checkout(cache: Cache, objects: Objects, snapshot_id: str, tree: Snapshot) -> Entry:
    def build(root: Path) -> None:
        write_tree(objects, tree, root, FROZEN_TIME)
        _commit(root)

    return cache.entry("checkout", snapshot_id, build)


def _commit(root: Path) -> None:
    repository = root / ".git"
    for folder in ("objects", "refs/heads", "info"):
        (repository / folder).mkdir(parents=True)
    (repository / "HEAD").write_text("ref: refs/heads/main\n")
    (repository / "config").write_text(_CONFIG)
    (repository / "info/attributes").write_text(_ATTRIBUTES)
    environment = {
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_DIR": ".git",
        **_AUTHORSHIP,
    }
    quick = ["-c", "core.compression=0", "-c", "core.fsync=none"]
    # With the threshold so low, all files go into one pack instead of an object each.
    add = ["-c", "core.bigFileThreshold=1", "add", "--all", "--force", "--ignore-errors"]
    # Git exits 1 after leaving out a path that it will not track, such as `.GIT/x`.
    git(root, *quick, *add, environment=environment, allowed=(0, 1))
    git(
        root, *quick, "commit", "--quiet", "--allow-empty", "-m", "Subject", environment=environment
    )
