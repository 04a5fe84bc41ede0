"""Checkouts, wheels and toolchains: built once, checked before use, bounded, safe to delete."""

import contextlib
import fcntl
import json
import os
import stat
import tempfile
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path

from blake3 import blake3

from traaviis.objects import files
from traaviis.objects.canonical import Document
from traaviis.objects.refusal import MachineFault
from traaviis.objects.scratch import Scratch
from traaviis.sandbox.sizes import footprint, parse_size

# Raise this when what an entry holds changes. Older entries are then unused, and get trimmed.
_LAYOUT = 2


class Entry:
    """A cached folder. It is not trimmed for as long as this object lives."""

    def __init__(self, folder: Path, lock: int, size: int) -> None:
        self.path = folder / "content"
        self.size = size
        self._seal = str(folder / "seal")
        weakref.finalize(self, os.close, lock)

    def is_present(self) -> bool:
        return os.path.exists(self._seal)


class Cache:
    def __init__(self) -> None:
        self.root = _locate()
        self.limit = parse_size(os.environ.get("TRVS_CACHE_LIMIT", "10G"), "TRVS_CACHE_LIMIT")
        self._in_use: weakref.WeakValueDictionary[Path, Entry] = weakref.WeakValueDictionary()

    def entry(self, kind: str, key: object, build: Callable[[Path], None]) -> Entry:
        """Return the folder for `key`, calling `build` to fill one unless a sound one exists."""
        folder = self._folder(kind, key)
        lock = self._lock(folder.name, fcntl.LOCK_SH)
        try:
            size = _sound_size(folder)
            if size is None:
                size = self._build(folder, build)
        except BaseException:
            os.close(lock)
            raise
        return Entry(folder, lock, size)

    def shared(self, kind: str, key: object, build: Callable[[Path], None]) -> Entry:
        """Like `entry`, but one that is still in use is not checked again: that walks all of it."""
        folder = self._folder(kind, key)
        entry = self._in_use.get(folder)
        if entry is not None:
            with contextlib.suppress(FileNotFoundError):
                os.utime(folder / "seal")
                return entry
        entry = self._in_use[folder] = self.entry(kind, key, build)
        return entry

    def make_room(self, place: Path, size: int) -> None:
        """Trim ahead for a place in a scratch folder, such as the one that a `build` is filling.

        The size counts against the limit until that folder goes or claims another.
        """
        scratches = (self.root / "scratch").resolve()
        (scratches / place.relative_to(scratches).parts[0] / "claim").write_text(str(size))
        self.trim(self.limit)

    def fact(self, kind: str, key: object, find: Callable[[], Document]) -> Document:
        """Return a small JSON result, calling `find` unless it is remembered."""

        def write(folder: Path) -> None:
            (folder / "fact.json").write_text(json.dumps(find()))

        entry = self.entry(kind, key, write)
        fact: Document = json.loads((entry.path / "fact.json").read_bytes())
        return fact

    def recall(self, kind: str, key: object) -> bytes | None:
        """Return the bytes that were last remembered under a key, if they are whole."""
        folder = self._folder(kind, key)
        with contextlib.suppress(OSError, ValueError):
            [file] = (folder / "content").iterdir()
            os.utime(folder / "seal")
            data = file.read_bytes()
            return data if file.name == blake3(data).hexdigest() else None
        return None

    def remember(self, kind: str, key: object, data: bytes) -> None:
        def write(folder: Path) -> None:
            (folder / blake3(data).hexdigest()).write_bytes(data)

        self.forget(kind, key)
        self.entry(kind, key, write)

    def forget(self, kind: str, key: object) -> None:
        (self._folder(kind, key) / "seal").unlink(missing_ok=True)

    def expire(self, kind: str, key: object) -> None:
        """Make an entry the first that `trim` drops."""
        with contextlib.suppress(FileNotFoundError):
            os.utime(self._folder(kind, key) / "seal", (0, 0))

    def has(self, kind: str, key: object) -> bool:
        return (self._folder(kind, key) / "seal").exists()

    def peek(self, kind: str, name: str) -> Iterator[bytes]:
        """Yield one file of each entry of a kind. They are not checked, so they are only hints."""
        for file in (self.root / "entries").glob(f"{kind}-*/content/{name}"):
            with contextlib.suppress(OSError):
                yield file.read_bytes()

    def unsealed(self, name: str) -> Path:
        """Return a folder that processes share and add to, held for as long as this one lives.

        Past a quarter of the limit it is emptied, as soon as nobody holds it.
        """
        folder = self.root / name
        with contextlib.suppress(BlockingIOError):
            lock = self._lock(name, fcntl.LOCK_EX | fcntl.LOCK_NB)
            try:
                held = files.walk(folder) if folder.exists() else ()
                if sum(entry.stat().st_blocks * 512 for _, entry in held) > self.limit // 4:
                    files.remove(folder)
            finally:
                os.close(lock)
        self._lock(name, fcntl.LOCK_SH)
        return folder

    def scratch(self) -> Scratch:
        (self.root / "scratch").mkdir(parents=True, exist_ok=True)
        return Scratch(self.root / "scratch")

    def trim(self, limit: int, unused_since: float = 0) -> int:
        """Drop the least recently used entries that are not in use. Return the bytes freed."""
        # One at a time, or room that is still being freed would pass for free.
        with self.turn("trim"):
            # Claims are read first, so an entry that is finished meanwhile is not missed.
            return self._trim(limit - sum(self._claims()), unused_since)

    @contextlib.contextmanager
    def turn(self, name: str) -> Iterator[None]:
        """Wait until no other thread or process is in a block of this name."""
        lock = self._lock(name, fcntl.LOCK_EX)
        try:
            yield
        finally:
            os.close(lock)

    def _claims(self) -> Iterator[int]:
        for scratch in (self.root / "scratch").glob("*"):
            with contextlib.suppress(OSError, ValueError):
                yield int((scratch / "claim").read_text())

    def _trim(self, limit: int, unused_since: float) -> int:
        held = []
        for folder in (self.root / "entries").glob("*"):
            try:
                seal = folder / "seal"
                held.append((seal.stat().st_mtime, int(seal.read_text().split()[0]), folder))
            except OSError, ValueError, IndexError:
                held.append((0.0, 0, folder))
        excess, freed = sum(size for _, size, _ in held) - limit, 0
        for used, size, folder in sorted(held):
            if used > unused_since and freed >= excess:
                break
            with contextlib.suppress(BlockingIOError):
                lock = self._lock(folder.name, fcntl.LOCK_EX | fcntl.LOCK_NB)
                try:
                    (folder / "seal").unlink(missing_ok=True)
                    files.remove(folder)
                    freed += size
                finally:
                    os.close(lock)
        return freed

    def _folder(self, kind: str, key: object) -> Path:
        return self.root / "entries" / f"{kind}-{_digest(key)}"

    def _build(self, folder: Path, build: Callable[[Path], None]) -> int:
        with self.turn(f"{folder.name}.build"):
            if (size := _sound_size(folder)) is not None:
                return size
            with self.scratch() as scratch:
                fresh = scratch.path / "entry"
                (fresh / "content").mkdir(parents=True)
                build(fresh / "content")
                size, state = _survey(fresh / "content")
                (fresh / "seal").write_text(f"{size} {state}")
                files.remove(folder)
                folder.parent.mkdir(exist_ok=True)
                fresh.rename(folder)
        self.trim(self.limit)
        return size

    def _lock(self, name: str, mode: int) -> int:
        (self.root / "locks").mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self.root / "locks" / name, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, mode)
        except BaseException:
            os.close(descriptor)
            raise
        return descriptor


def _locate() -> Path:
    if named := os.environ.get("TRVS_CACHE_DIR"):
        root = Path(named)
        root.mkdir(parents=True, exist_ok=True)
        return root.resolve()
    usual = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "traaviis")
    # Service accounts often have no home folder, or another user's.
    for root in (usual, Path(tempfile.gettempdir(), f"traaviis-cache-{os.geteuid()}")):
        with contextlib.suppress(OSError):
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            if root.stat().st_uid == root.lstat().st_uid == os.geteuid():
                return root.resolve()
    raise MachineFault(
        "CACHE_UNWRITABLE", f"cannot use {usual} as a cache", "set TRVS_CACHE_DIR to a new folder"
    )


def _digest(key: object) -> str:
    return blake3(json.dumps([_LAYOUT, key], sort_keys=True).encode()).hexdigest(16)


def _sound_size(folder: Path) -> int | None:
    try:
        sealed = (folder / "seal").read_text()
        size, state = _survey(folder / "content")
        os.utime(folder / "seal")
    except OSError, ValueError:
        return None
    return size if sealed == f"{size} {state}" else None


def _survey(root: Path) -> tuple[int, str]:
    """Return a tree's size and a digest of its state. No edit leaves a file's ctime alone."""
    size, lines = 0, []
    for path, entry in files.walk(root):
        status = entry.stat(follow_symlinks=False)
        # A layer's whiteouts are names alone.
        size += 0 if stat.S_ISCHR(status.st_mode) else footprint(status.st_size)
        # Git moves the times of the objects that it borrows, and checks their hashes itself.
        if "history/.git/objects/" in path:
            lines.append(f"{path}\0{status.st_size}")
            continue
        lines.append(f"{path}\0{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}")
    return size, blake3(os.fsencode("\0".join(sorted(lines)))).hexdigest()
