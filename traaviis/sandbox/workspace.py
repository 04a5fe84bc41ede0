"""Workspaces: a writable view of a checkout that knows what was done to it."""

import contextlib
import os
import shutil
import stat
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from traaviis.objects import files, paths, trees
from traaviis.objects.documents import Change
from traaviis.objects.store import Objects
from traaviis.sandbox.cache import Entry


class Touched(NamedTuple):
    """What may differ from the checkout."""

    # Everything but folders that was made or written to. It lies below the workspace's root.
    written: dict[str, os.stat_result]
    # Paths at or below which nothing of the checkout is left, but for what is in `written`.
    cleared: list[str]


class Checkout(NamedTuple):
    """A frozen tree, as folders that lie on one another, the lowest first."""

    layers: list[Path]
    entries: list[Entry]

    def is_present(self) -> bool:
        return all(entry.is_present() for entry in self.entries)


class Workspace(ABC):
    root: Path

    # The room that the workspace takes before anything is done in it.
    spare = 0

    def __init__(self, checkout: Checkout) -> None:
        self.checkout = checkout

    @abstractmethod
    def mount_options(self, target: str) -> list[str]:
        """Return the bubblewrap options that show the workspace at `target`."""

    @abstractmethod
    def lay(self, objects: Objects, written: Mapping[str, Change], erased: Iterable[str]) -> None:
        """Before the first launch, remove files or whole folders, and write others."""

    @abstractmethod
    def touched(self, skip: Callable[[str], bool]) -> Touched:
        """List what was done, not looking inside the folders for which `skip` holds."""


class Overlay(Workspace):
    """The checkout stays read-only below; all that is written lands in `root`."""

    def __init__(self, checkout: Checkout, folder: Path) -> None:
        super().__init__(checkout)
        self.root = folder
        self._work = f"{folder}.work"
        os.mkdir(folder)
        os.mkdir(self._work)

    def mount_options(self, target: str) -> list[str]:
        lower = (word for layer in self.checkout.layers for word in ("--overlay-src", str(layer)))
        return [*lower, "--overlay", str(self.root), self._work, target]

    def lay(self, objects: Objects, written: Mapping[str, Change], erased: Iterable[str]) -> None:
        write_files(self.root, objects, written)
        white_out(self.root, erased)

    def touched(self, skip: Callable[[str], bool]) -> Touched:
        found = Touched({}, [])
        for path, status in walk_left_behind(self.root, skip):
            if not stat.S_ISDIR(status.st_mode):
                found.cleared.append(path)
                if not stat.S_ISCHR(status.st_mode):
                    found.written[path] = status
            elif _is_opaque(f"{self.root}/{path}"):
                found.cleared.append(path)
        return found

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            os.rmdir(f"{self._work}/work")  # The kernel leaves it unreadable.
        files.remove(self._work)
        files.remove(self.root)


class Copy(Workspace):
    """A full copy, which is reused by putting back only what changed."""

    def __init__(self, checkout: Checkout, folder: Path) -> None:
        super().__init__(checkout)
        self.root = folder
        self.spare = sum(entry.size for entry in checkout.entries)
        # Its layers hold different names, and no whiteouts.
        self._layer_of = {name: layer for layer in checkout.layers for name in os.listdir(layer)}
        self._known: dict[str, tuple[int, ...]] = {}
        os.mkdir(folder)
        self._restore(path for layer in checkout.layers for path, _ in files.walk(layer))

    def mount_options(self, target: str) -> list[str]:
        return ["--bind", str(self.root), target]

    def lay(self, objects: Objects, written: Mapping[str, Change], erased: Iterable[str]) -> None:
        for path in (*erased, *written):
            files.remove(f"{self.root}/{path}")
        write_files(self.root, objects, written)

    def touched(self, skip: Callable[[str], bool]) -> Touched:
        differing, gone = self._compare(skip)
        written = {
            path: status for path, status in differing.items() if not stat.S_ISDIR(status.st_mode)
        }
        were_files = [path for path in differing if len(self._known.get(path, ())) > 1]
        return Touched(written, [*gone, *were_files])

    def reset(self) -> None:
        differing, gone = self._compare(lambda path: path not in self._known)
        for path, status in differing.items():
            place, known = f"{self.root}/{path}", self._known.get(path, ())
            if stat.S_ISDIR(status.st_mode) and len(known) == 1:
                os.chmod(place, stat.S_IMODE(known[0]))
                continue
            files.remove(place)
            if known:
                gone.add(path)
        self._restore(sorted(gone))

    def _compare(self, skip: Callable[[str], bool]) -> tuple[dict[str, os.stat_result], set[str]]:
        differing, gone = {}, set(self._known)
        for path, status in walk_left_behind(self.root, skip):
            gone.discard(path)
            if self._known.get(path) != _state(status):
                differing[path] = status
        return differing, gone

    def _restore(self, missing: Iterable[str]) -> None:
        for path in missing:
            source, place = (
                f"{self._layer_of[path.partition('/')[0]]}/{path}",
                f"{self.root}/{path}",
            )
            if stat.S_ISDIR(os.lstat(source).st_mode):
                os.mkdir(place)
            else:
                shutil.copy2(source, place, follow_symlinks=False)
            self._known[path] = _state(os.lstat(place))


def write_files(
    root: Path, objects: Objects, written: Mapping[str, Change], mtime: int | None = None
) -> None:
    for path, change in written.items():
        if "/" in path:
            os.makedirs(os.path.dirname(f"{root}/{path}"), exist_ok=True)
        trees.write_file(f"{root}/{path}", objects.stream(change.blob), change.mode, mtime)


def white_out(layer: Path, erased: Iterable[str]) -> None:
    """Hide paths of the layers below. What this layer has at a path hides it already."""
    for path in erased:
        os.makedirs(os.path.dirname(f"{layer}/{path}"), exist_ok=True)
        with contextlib.suppress(FileExistsError):
            os.mknod(f"{layer}/{path}", stat.S_IFCHR, 0)


def walk_left_behind(
    root: Path, skip: Callable[[str], bool] = lambda path: False
) -> Iterator[tuple[str, os.stat_result]]:
    """Walk a tree that a finished sandbox wrote, taking back any access that it removed."""

    def enter(path: str, entry: os.DirEntry[str]) -> bool:
        return paths.is_within_reach(os.fsencode(path)) and not skip(path)

    os.chmod(root, 0o755)
    for path, entry in files.walk(root, enter):
        status = entry.stat(follow_symlinks=False)
        needed = {stat.S_IFDIR: 0o700, stat.S_IFREG: 0o400}.get(stat.S_IFMT(status.st_mode), 0)
        if status.st_mode & needed != needed:
            os.chmod(entry.path, stat.S_IMODE(status.st_mode) | needed)
        yield path, status


def _state(status: os.stat_result) -> tuple[int, ...]:
    if stat.S_ISDIR(status.st_mode):
        return (status.st_mode,)
    return status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def _is_opaque(folder: str) -> bool:
    """Say whether a folder was made anew, and so hides the checkout's folder of that name."""
    name = "user.overlay.opaque"
    return name in os.listxattr(folder) and os.getxattr(folder, name) == b"y"
