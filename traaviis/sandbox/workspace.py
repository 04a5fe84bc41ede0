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
from traaviis.objects.documents import FileEntry
from traaviis.objects.store import Objects
from traaviis.sandbox.cache import CacheEntry
from traaviis.sandbox.disturbance import DELETED, Guarded, blaming, disturbed, full_disk
from traaviis.sandbox.modes import fix_mode, make_folders

# A frozen tree in the cache.
Checkout = CacheEntry

_PINS = "/run/trvs/pins"


class Touched(NamedTuple):
    """What may differ from the checkout."""

    # Everything but folders that was made or written to. It lies below the workspace's root.
    written: dict[str, os.stat_result]
    # Paths at or below which nothing of the checkout is left, but for what is in `written`.
    cleared: list[str]


class Workspace(ABC):
    """Whatever fails because it was deleted or its disk is full raises `Disturbed`."""

    root: Path

    # The room that the workspace takes before anything is done in it.
    spare = 0

    def __init__(self, checkout: Checkout, scratch: Guarded, folder: Path) -> None:
        """`folder` is a new name in `scratch`, for all that this workspace writes."""
        self.checkout = checkout
        self.folder = folder
        self.root = folder / "workspace"
        self._scratch = scratch

    def is_sound(self) -> bool:
        """Say whether the checkout and the workspace's own folders are still whole."""
        return self.checkout.is_present() and self._scratch.is_present() and self.root.is_dir()

    def trouble(self) -> str | None:
        return full_disk([self.folder]) if self.is_sound() else DELETED

    def lay(
        self, objects: Objects, written: Mapping[str, FileEntry], erased: Iterable[str]
    ) -> None:
        """Before the first launch, remove files or whole folders, and write others."""
        with self._checked():
            self._lay(objects, written, erased)

    def touched(self, skip: Callable[[str], bool]) -> Touched:
        """List what was done, not looking inside the folders for which `skip` holds."""
        with self._checked():
            return self._touched(skip)

    def discard(self) -> None:
        discard(self.folder)

    @abstractmethod
    def mount_options(self, target: str) -> list[str]:
        """Return the bubblewrap options that show the workspace at `target`."""

    @abstractmethod
    def prepare(self) -> None:
        """Make it hold exactly the checkout."""

    @abstractmethod
    def _lay(
        self, objects: Objects, written: Mapping[str, FileEntry], erased: Iterable[str]
    ) -> None:
        pass

    @abstractmethod
    def _touched(self, skip: Callable[[str], bool]) -> Touched:
        pass

    @contextlib.contextmanager
    def _checked(self) -> Iterator[None]:
        with blaming(self.trouble):
            yield
        if not self.is_sound():
            raise disturbed(DELETED)

    def _make(self, *folders: Path) -> None:
        with blaming():
            for folder in (self.folder, *folders):
                folder.mkdir()
                fix_mode(folder)

    def _write(self, objects: Objects, written: Mapping[str, FileEntry]) -> None:
        for path, change in written.items():
            make_folders(os.path.dirname(f"{self.root}/{path}"))
            trees.write_file(f"{self.root}/{path}", objects.stream(change.blob), change.mode)


class Overlay(Workspace):
    """The checkout stays read-only below; all that is written lands in `root`."""

    def prepare(self) -> None:
        self._make(self.root, self.folder / "work")

    def mount_options(self, target: str) -> list[str]:
        upper = [str(self.root), f"{self.folder}/work"]
        return ["--overlay-src", str(self.checkout.path), "--overlay", *upper, target]

    def _lay(
        self, objects: Objects, written: Mapping[str, FileEntry], erased: Iterable[str]
    ) -> None:
        self._write(objects, written)
        for path in erased:
            make_folders(os.path.dirname(f"{self.root}/{path}"))
            # What was written at a path hides the checkout's file already.
            with contextlib.suppress(FileExistsError):
                os.mknod(f"{self.root}/{path}", stat.S_IFCHR, 0)

    def _touched(self, skip: Callable[[str], bool]) -> Touched:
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
            os.rmdir(f"{self.folder}/work/work")  # The kernel leaves it unreadable.
        super().discard()


class Copy(Workspace):
    """A full copy, which is reused by putting back only what changed."""

    def __init__(self, checkout: Checkout, scratch: Guarded, folder: Path) -> None:
        super().__init__(checkout, scratch, folder)
        self.spare = checkout.size
        self._known: dict[str, tuple[int, ...]] = {}

    def prepare(self) -> None:
        if self._known:
            with self._checked():
                self._reset()
            return
        self._make(self.root)
        with self._checked(), blaming():
            self._restore(sorted(path for path, _ in files.walk(self.checkout.path)))

    def mount_options(self, target: str) -> list[str]:
        return ["--bind", str(self.root), target]

    @contextlib.contextmanager
    def as_root(self, target: str) -> Iterator[list[str]]:
        """Yield the options that make `folder` the sandbox's `/`, with the copy at `target`.

        `rename(2)` never crosses a mount, so /tmp and the workspace must be below the same one.
        """
        inside = target.strip("/")
        way = [*paths.parents(inside), inside]
        with blaming(self.trouble):
            os.renames(self.root, self.folder / inside)
            for folder in way:
                fix_mode(self.folder / folder)
        # A folder that is a mount point anywhere in the sandbox cannot be swapped for a link.
        pins = [f"{_PINS}/{folder}" for folder in sorted(way, key=len, reverse=True)]
        options = ["--bind", str(self.folder), "/", "--ro-bind", str(self.folder), _PINS]
        options += [
            word for pin in (*pins, _PINS) for word in ("--tmpfs", pin, "--remount-ro", pin)
        ]
        try:
            yield options
        finally:
            # If that fails, the workspace is no longer sound, which its users check.
            with contextlib.suppress(OSError):
                self._clear_around(inside)

    def _clear_around(self, inside: str) -> None:
        for folder in ("", *sorted(paths.parents(inside), key=len), inside):
            os.chmod(self.folder / folder, 0o755)
        aside = (self.folder / inside).rename(files.temporary_name(self.root))
        for left in self.folder.iterdir():
            if left != aside:
                files.remove(left)
        aside.rename(self.root)

    def _lay(
        self, objects: Objects, written: Mapping[str, FileEntry], erased: Iterable[str]
    ) -> None:
        for path in (*erased, *written):
            files.remove(f"{self.root}/{path}")
        self._write(objects, written)

    def _touched(self, skip: Callable[[str], bool]) -> Touched:
        differing, gone = self._compare(skip)
        written = {
            path: status for path, status in differing.items() if not stat.S_ISDIR(status.st_mode)
        }
        were_files = [path for path in differing if len(self._known.get(path, ())) > 1]
        return Touched(written, [*gone, *were_files])

    def _reset(self) -> None:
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
            source, place = f"{self.checkout.path}/{path}", f"{self.root}/{path}"
            if stat.S_ISDIR(mode := os.lstat(source).st_mode):
                os.mkdir(place)
                os.chmod(place, stat.S_IMODE(mode))
            else:
                shutil.copy2(source, place, follow_symlinks=False)
            self._known[path] = _state(os.lstat(place))


def discard(folder: Path) -> None:
    # What is left goes with the scratch folder.
    with contextlib.suppress(OSError):
        files.remove(folder)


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
