"""Freezing a folder, or a revision of a git repository, as a snapshot."""

import os
import subprocess
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from traaviis.objects import files, paths
from traaviis.objects.refusal import Refusal
from traaviis.objects.trees import LINK, TreeBuilder
from traaviis.sandbox.git import git, git_environment

Excluded = Callable[[str], bool]

# Listing files runs nothing that a repository configures, so another user's may be read.
_ANY_OWNER = ("-c", "safe.directory=*")

_ABSENT, _SUBMODULE = "000000", "160000"


def add_folder(tree: TreeBuilder, root: Path, excluded: Excluded, *, whole: bool = False) -> None:
    """Add what git does not ignore if the folder is in a work tree, and else all of it."""
    if not root.is_dir():
        raise Refusal("SUBJECT_MISSING", f"{root} is not a folder", "check the path")
    use_git = not whole and _is_tracked_by_git(root)
    place = str(root)
    for path in _unignored(root, excluded) if use_git else _everything(root, excluded):
        tree.add_from_disk(place, paths.require_safe(path, root))


def add_revision(tree: TreeBuilder, repository: Path, revision: str, excluded: Excluded) -> str:
    """Add a commit's files straight from git's objects, and return the commit's full name."""
    return History(tree, repository, excluded).move_to(revision)


class History:
    """Moves one tree from commit to commit, reading only the files that differ."""

    def __init__(self, tree: TreeBuilder, repository: Path, excluded: Excluded) -> None:
        self.tree = tree
        self._repository = repository
        self._excluded = excluded
        self._commit: str | None = None

    def move_to(self, revision: str) -> str:
        """Return the commit's full name. After a refusal the tree is of no commit: start anew."""
        asked = ("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        commit = git(self._repository, *asked).decode().strip()
        command = ["git", "-C", str(self._repository), "cat-file", "--batch"]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=git_environment()
        ) as reader:
            for path, mode, name in self._differences(commit):
                self.tree.remove(path)
                if mode in (_ABSENT, _SUBMODULE) or _left_out(path, self._excluded):
                    continue
                paths.require_safe(path, self._repository)
                if mode == LINK:
                    self.tree.add_link(path, os.fsdecode(b"".join(_git_blob(reader, name))))
                else:
                    self.tree.add_file(path, _git_blob(reader, name), int(mode, 8))
        self._commit = commit
        return commit

    def _differences(self, commit: str) -> Iterator[tuple[str, str, str]]:
        """Yield each path that differs in a commit, with its mode and git's name for it there."""
        if self._commit is None:
            for line in _lines(git(self._repository, "ls-tree", "-r", "-z", commit)):
                description, _, path = line.partition("\t")
                mode, _, name = description.split()
                yield path, mode, name
            return
        # Like `ls-tree`, it must keep to the folder that it is run in.
        options = ("-r", "-z", "--relative", "--no-renames", "--ignore-submodules=none")
        lines = _lines(git(self._repository, "diff-tree", *options, self._commit, commit, "--"))
        for description, path in zip(lines[::2], lines[1::2], strict=True):
            _, mode, _, name, _ = description.split()
            yield path, mode, name


def git_folders(path: Path) -> Sequence[Path]:
    """Return the `.git` entries that could hold a folder's history."""
    return [above / ".git" for above in (path, *path.parents) if (above / ".git").exists()]


def _git_blob(reader: "subprocess.Popen[bytes]", name: str) -> Iterator[bytes]:
    assert reader.stdin and reader.stdout
    reader.stdin.write(f"{name}\n".encode())
    reader.stdin.flush()
    header = reader.stdout.readline().split()
    if len(header) != 3:
        raise Refusal("GIT_FAILED", f"git has no object {name}", "fetch the full history")
    for left in range(int(header[2]), 0, -files.CHUNK):
        yield reader.stdout.read(min(left, files.CHUNK))
    reader.stdout.read(1)


def _is_tracked_by_git(root: Path) -> bool:
    holders = git_folders(root.resolve())
    if not holders:
        return False
    inside = git(root, *_ANY_OWNER, "rev-parse", "--is-inside-work-tree", allowed=(0, 128))
    if inside.strip() != b"true":
        return False
    # A folder that is ignored as a whole is no part of the project around it.
    own = holders[0].parent == root.resolve()
    return own or not git(root, *_ANY_OWNER, "check-ignore", f"{root.resolve()}", allowed=(0, 1))


def _unignored(root: Path, excluded: Excluded) -> Iterator[str]:
    listing = git(root, *_ANY_OWNER, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    listed = dict.fromkeys(line.rstrip("/") for line in _lines(listing))
    for path in listed:
        place = f"{root}/{path}"
        # The index may still list files below what is now a link or a file.
        shadowed = any(parent in listed for parent in paths.parents(path)) and any(
            os.path.islink(f"{root}/{parent}") for parent in paths.parents(path)
        )
        if shadowed or _left_out(path, excluded) or not os.path.lexists(place):
            continue
        if os.path.islink(place) or not os.path.isdir(place):
            yield path
        elif os.path.exists(f"{place}/.git"):
            yield from _nested(root, path, excluded)


def _nested(root: Path, folder: str, excluded: Excluded) -> Iterator[str]:
    inner = _unignored(root / folder, lambda path: excluded(f"{folder}/{path}"))
    return (f"{folder}/{path}" for path in inner)


def _everything(root: Path, excluded: Excluded) -> Iterator[str]:
    def wanted(path: str, entry: os.DirEntry[str]) -> bool:
        return entry.name not in paths.NEVER_IN_A_TREE and not excluded(path)

    for path, entry in files.walk(root, wanted):
        if not entry.is_dir(follow_symlinks=False) and wanted(path, entry):
            yield path


def _left_out(path: str, excluded: Excluded) -> bool:
    return excluded(path) or not paths.NEVER_IN_A_TREE.isdisjoint(path.split("/"))


def _lines(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]
