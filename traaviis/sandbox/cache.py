"""Checkouts and toolchains: built once, checked before use, bounded, safe to delete."""

import contextlib
import fcntl
import functools
import json
import os
import re
import tempfile
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from blake3 import blake3

from traaviis.objects import files
from traaviis.objects.canonical import Document
from traaviis.objects.refusal import MachineFault
from traaviis.objects.scratch import Scratch
from traaviis.sandbox.disturbance import (
    CONTENT,
    DELETED,
    Guarded,
    blaming,
    disturbed,
    full_disk,
    wait_for,
)
from traaviis.sandbox.modes import fix_modes
from traaviis.sandbox.sizes import footprint, parse_size

# Raise this when what an entry holds changes. Older entries are then unused, and get trimmed.
_LAYOUT = 3

# The files that toolchains share by hard link.
SHARED_FILES = "shared"

# Checkouts are large and quick to make again, so they go before builds that are a week older.
_HEAD_START = 7 * 86400

# Longer than any build may take.
_MAX_WAIT_SECONDS = 4 * 3600


class _Survey(NamedTuple):
    size: int
    seal: str
    folders: list[tuple[str, int, int]]


class CacheEntry(Guarded):
    """A cached folder. It is not trimmed for as long as this object lives."""

    def __init__(self, folder: Path, lock: int, survey: _Survey) -> None:
        super().__init__(folder, survey.folders)
        self.size, self.seal = survey.size, survey.seal
        weakref.finalize(self, os.close, lock)


class Cache:
    """Whatever fails because the cache is deleted or its disk is full raises `Disturbed`."""

    def __init__(self) -> None:
        self.root = _locate()
        self.limit = parse_size(os.environ.get("TRVS_CACHE_LIMIT", "10G"), "TRVS_CACHE_LIMIT")
        self._in_use: weakref.WeakValueDictionary[str, Guarded] = weakref.WeakValueDictionary()
        self._thread = threading.local()

    def entry(self, kind: str, key: object, build: Callable[[Path], None]) -> CacheEntry:
        """Return the folder for `key`, calling `build` to fill one unless a sound one exists."""
        folder = self._folder(kind, key)
        lock = self._lock(folder.name, fcntl.LOCK_SH)
        try:
            survey = _if_sound(folder) or self._build(folder, build)
            with blaming():
                entry = CacheEntry(folder, lock, survey)
        except BaseException:
            os.close(lock)
            raise
        # One object for a folder, or a launch could not tell which of them to ask.
        held = self._in_use.get(str(entry.path))
        if isinstance(held, CacheEntry) and held.seal == entry.seal and held.is_present():
            return held
        self._in_use[str(entry.path)] = entry
        return entry

    def shared(self, kind: str, key: object, build: Callable[[Path], None]) -> CacheEntry:
        """Like `entry`, but one that is still in use is not checked again: that walks all of it."""
        held = self._in_use.get(str(self._folder(kind, key) / CONTENT))
        return (
            held
            if isinstance(held, CacheEntry) and held.is_present()
            else self.entry(kind, key, build)
        )

    @property
    def is_building(self) -> bool:
        """Say whether this thread is inside a `build`, whose result will be kept."""
        return getattr(self._thread, "builds", 0) > 0

    def guarding(self, path: str) -> Guarded | None:
        """Return the entry or the scratch folder in use that holds a path."""
        ends = re.finditer(f"/{CONTENT}(?=/|$)", path)
        return next(filter(None, (self._in_use.get(path[: end.end()]) for end in ends)), None)

    @contextlib.contextmanager
    def scratch(self, parent: Path | None = None) -> Iterator[Guarded]:
        """Lend a private folder, by default in the cache."""
        with contextlib.ExitStack() as stack:
            with blaming():
                scratch = Scratch(parent or self._own_folder("scratch"))
                stack.callback(_close, scratch)
                (scratch.path / "guarded").mkdir()
                guarded = Guarded.make(scratch.path / "guarded")
            self._in_use[str(guarded.path)] = guarded
            yield guarded

    def make_room(self, place: Path, size: int) -> None:
        """Trim ahead for a place in a scratch folder, such as the one that a `build` is filling.

        The size counts against the limit until that folder goes or claims another.
        """
        scratches = (self.root / "scratch").resolve()
        with blaming():
            (scratches / place.relative_to(scratches).parts[0] / "claim").write_text(str(size))
        self.trim(self.limit)

    def fact(self, kind: str, key: object, find: Callable[[], Document]) -> Document:
        """Return a small JSON result, calling `find` unless it is remembered."""

        def write(folder: Path) -> None:
            (folder / "fact.json").write_text(json.dumps(find()))

        entry = self.entry(kind, key, write)
        with blaming():
            fact: Document = json.loads((entry.path / "fact.json").read_bytes())
        return fact

    def recall(self, kind: str, key: object) -> bytes | None:
        """Return the bytes that were last remembered under a key, if they are whole."""
        folder = self._folder(kind, key)
        with contextlib.suppress(OSError, ValueError):
            [file] = (folder / CONTENT).iterdir()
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

    def trim(self, limit: int, unused_since: float = 0) -> int:
        """Drop the least recently used entries that are not in use. Return the bytes freed."""
        # One at a time, or room that is still being freed would pass for free.
        with self.turn("trim"), blaming():
            # Claims are read first, so an entry that is finished meanwhile is not missed.
            freed = self._trim(limit - sum(self._claims()), unused_since)
            self._drop_stale_locks()
            if freed:
                self._drop_unshared()
            return freed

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
        held.sort(key=lambda each: each[0] - _HEAD_START * each[2].name.startswith("checkout-"))
        for used, size, folder in held:
            if used > unused_since and freed >= excess:
                continue
            with contextlib.suppress(BlockingIOError):
                lock = self._lock(folder.name, fcntl.LOCK_EX | fcntl.LOCK_NB)
                try:
                    (folder / "seal").unlink(missing_ok=True)
                    files.remove(folder)
                    freed += size
                finally:
                    os.close(lock)
        return freed

    def _drop_unshared(self) -> None:
        shared = self.root / SHARED_FILES
        for _, entry in files.walk(shared) if shared.exists() else ():
            if entry.is_file() and entry.stat().st_nlink == 1:
                os.unlink(entry)

    def _drop_stale_locks(self) -> None:
        entries = {folder.name for folder in (self.root / "entries").glob("*")}
        for file in (self.root / "locks").glob("*"):
            if file.name not in entries:
                with contextlib.suppress(BlockingIOError):
                    lock = self._lock(file.name, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    try:
                        file.unlink(missing_ok=True)
                    finally:
                        os.close(lock)

    def _folder(self, kind: str, key: object) -> Path:
        return self.root / "entries" / f"{kind}-{_digest(key)}"

    def _own_folder(self, name: str) -> Path:
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.root / name).mkdir(exist_ok=True)
        return self.root / name

    def _build(self, folder: Path, build: Callable[[Path], None]) -> _Survey:
        with self.turn(f"{folder.name}.build"):
            if survey := _if_sound(folder):
                return survey
            with self.scratch() as fresh:
                self._thread.builds = getattr(self._thread, "builds", 0) + 1
                try:
                    with blaming(lambda: self._trouble(fresh)):
                        build(fresh.path)
                finally:
                    self._thread.builds -= 1
                with blaming():
                    fix_modes(fresh.path)
                    survey = _survey(fresh.path.parent, folder)
                    # Checked after the survey, so that no half-deleted tree is sealed.
                    if cause := self._trouble(fresh):
                        raise disturbed(cause)
                    fresh.path.with_name("seal").write_text(f"{survey.size} {survey.seal}")
                    files.remove(folder)
                    self._own_folder("entries")
                    fresh.path.parent.rename(folder)
        self.trim(self.limit)
        return survey

    def _trouble(self, fresh: Guarded) -> str | None:
        return full_disk([self.root]) if fresh.is_present() else DELETED

    def _lock(self, name: str, mode: int) -> int:
        while True:
            with blaming(), contextlib.ExitStack() as stack:
                file = self._own_folder("locks") / name
                descriptor = os.open(file, os.O_RDWR | os.O_CREAT, 0o600)
                stack.callback(os.close, descriptor)
                taken = functools.partial(_try_lock, descriptor, mode)
                wait_for(taken, _MAX_WAIT_SECONDS, f"another command to let go of {file}")
                # A lock file is only dropped by its holder, and then locks nothing.
                with contextlib.suppress(FileNotFoundError):
                    if os.path.samestat(os.fstat(descriptor), file.stat()):
                        stack.pop_all()
                        return descriptor


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        if mode & fcntl.LOCK_NB:
            raise
        return False
    return True


def _close(scratch: Scratch) -> None:
    # What is left is swept by a later command.
    with contextlib.suppress(OSError):
        scratch.close()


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


def _if_sound(folder: Path) -> _Survey | None:
    try:
        sealed = (folder / "seal").read_text()
        survey = _survey(folder, folder)
        os.utime(folder / "seal")
    except OSError, ValueError:
        return None
    return survey if sealed.partition(" ")[2] == survey.seal else None


def _survey(root: Path, home: Path) -> _Survey:
    """Describe the entry at `root`, which will lie at `home`. No edit leaves a ctime alone."""
    size, lines, mtimes, counts = 0, [], {}, Counter[str]()
    for path, entry in files.walk(root):
        if path == "seal":
            continue
        status = entry.stat(follow_symlinks=False)
        counts[path.rpartition("/")[0]] += 1
        if entry.is_dir(follow_symlinks=False):
            mtimes[path] = status.st_mtime_ns
        # Each new link to a shared file moves its ctime.
        is_shared = status.st_nlink > 1 and entry.is_file(follow_symlinks=False)
        users = status.st_nlink - 1 if is_shared else 1
        size += footprint(status.st_size) // users if "/" in path else 0
        mark = (status.st_ino, status.st_mode) if is_shared else status.st_ctime_ns
        lines.append(f"{path}\0{status.st_size} {status.st_mtime_ns} {mark}")
    state = blake3(os.fsencode("\0".join(sorted(lines)))).hexdigest()
    folders = [(f"{home}/{path}", mtime, counts[path]) for path, mtime in mtimes.items()]
    return _Survey(size, state, folders)
