"""Noticing that the machine changed: a folder was deleted, a disk filled, or we were stopped."""

import contextlib
import ctypes
import errno
import os
import select
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from traaviis.objects.refusal import Disturbed, Refusal

DELETED = "the cache or a scratch folder was deleted"
FULL = "a disk is full"
STOPPED = "trvs was stopped for a while"

# Any path through a cache entry or a scratch folder goes through a folder of this name.
CONTENT = "content"

_MIN_FREE_BYTES = 256 << 10
_MAX_GUARDS_TRIED = 1000

# A check looks at a tree's folders in turn, for under 1% of the time since the last check.
_FOLDERS_PER_SECOND = 1000

_TICK_SECONDS = 0.05
_LONG_STOP_SECONDS = 1

_LIBC = ctypes.CDLL(None, use_errno=True)


def disturbed(cause: str) -> Disturbed:
    if cause.startswith(FULL):
        return Disturbed("DISK_FULL", cause, "free some disk and try again")
    return Disturbed("MACHINE_DISTURBED", cause, "try again")


def full_disk(places: Iterable[str | Path]) -> str | None:
    """Name the first place whose disk takes no more bytes or no more files."""
    for place in places:
        with contextlib.suppress(OSError):
            room = os.statvfs(place)
            no_bytes = room.f_blocks and room.f_bavail * room.f_frsize < _MIN_FREE_BYTES
            if no_bytes or (room.f_files and not room.f_favail):
                return f"{FULL}: the one that holds {place}"
    return None


@contextlib.contextmanager
def blaming(find: Callable[[], str | None] | None = None) -> Iterator[None]:
    """Turn a failure into `Disturbed` if it is for want of room, or if `find` names a cause.

    Without `find` the block touches only folders of ours, so a missing one was deleted.
    """
    try:
        yield
    except Disturbed:
        raise
    except (OSError, Refusal) as failure:
        number = failure.errno if isinstance(failure, OSError) else None
        if number in (errno.ENOSPC, errno.EDQUOT):
            raise disturbed(f"{FULL}: {failure}") from failure
        if find is None and number in (errno.ENOENT, errno.ENOTEMPTY, errno.ESTALE):
            raise disturbed(DELETED) from failure
        if find and (cause := find()):
            raise disturbed(cause) from failure
        raise


class Guarded:
    """A folder, `path`, that knows without a walk whether it is being deleted.

    It lies between empty files. A recursive delete, whether it goes by name, by age or in the
    order of the listing, takes one of them before it enters the folder.
    """

    def __init__(self, holder: Path, folders: Sequence[tuple[str, int, int]] = ()) -> None:
        """`folders` must lose nothing. Each is a path, its mtime and how many names it holds."""
        self.path = holder / CONTENT
        self._holder = holder
        self._names = set(os.listdir(holder))
        self._made = os.stat(holder / "0").st_ctime_ns
        self._folders = folders
        self._next = 0
        self._checked = time.monotonic()
        self._lost = False

    @classmethod
    def make(cls, holder: Path) -> Guarded:
        (holder / "0").touch()
        (holder / CONTENT).mkdir()
        (holder / "z").touch()
        # Some file systems list by a hash of the name.
        for number in range(_MAX_GUARDS_TRIED):
            first, *_, last = os.listdir(holder)
            if CONTENT not in (first, last):
                break
            (guard := holder / f"z{number}").touch()
            if guard.name != os.listdir(holder)[0 if first == CONTENT else -1]:
                guard.unlink()
        return Guarded(holder)

    def is_present(self, extra_folders: int = 0) -> bool:
        try:
            if self._lost or not self._looks_whole(extra_folders):
                self._lost = True
        except FileNotFoundError, NotADirectoryError:
            self._lost = True
        return not self._lost

    def _looks_whole(self, extra: int) -> bool:
        # Single files can go too, as when a cleaner takes old ones. That moves a folder's mtime.
        now, total = time.monotonic(), len(self._folders)
        count = min(total, extra + int((now - self._checked) * _FOLDERS_PER_SECOND))
        start, self._next, self._checked = self._next, self._next + count, now
        for number in range(start, start + count):
            folder, mtime, names = self._folders[number % total]
            if os.stat(folder).st_mtime_ns != mtime and len(os.listdir(folder)) < names:
                return False
        same = os.stat(f"{self._holder}/0").st_ctime_ns == self._made
        return same and self._names.issubset(os.listdir(self._holder))


class Clock:
    """A clock that stands still while this process is stopped or frozen.

    A late wake-up proves no stop, since a sandbox can starve us. So a thread sits in `epoll_wait`,
    which the kernel interrupts for a stop, a freeze or a suspend, and for no blocked signal.
    """

    def __init__(self) -> None:
        self.long_stops = 0
        self._stopped = 0.0
        self._ticked = time.monotonic()
        self._tick = threading.Condition()
        self._closing = os.eventfd(0)
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def now(self) -> float:
        with self._tick:
            # Just after a stop, the thread may not have counted it yet.
            self._tick.wait_for(lambda: time.monotonic() - self._ticked < 5 * _TICK_SECONDS, 5)
            return time.monotonic() - self._stopped

    def close(self) -> None:
        os.eventfd_write(self._closing, 1)
        self._thread.join(5)
        os.close(self._closing)

    def _watch(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        event = ctypes.create_string_buffer(16)
        with select.epoll() as poller:
            poller.register(self._closing, select.EPOLLIN)
            ready = 0
            while ready <= 0:
                began = time.clock_gettime(time.CLOCK_BOOTTIME)
                # Python's own call would hide the interruption by trying again.
                ready = _LIBC.epoll_wait(poller.fileno(), event, 1, int(1000 * _TICK_SECONDS))
                with self._tick:
                    now = time.monotonic()
                    if ready < 0:
                        self._stopped += now - self._ticked
                        lasted = time.clock_gettime(time.CLOCK_BOOTTIME) - began
                        self.long_stops += lasted > _LONG_STOP_SECONDS
                    self._ticked = now
                    self._tick.notify_all()


def wait_for(condition: Callable[[], object], seconds: float, what: str) -> None:
    """Poll, quickly at first. Only the pauses count, so being stopped meanwhile does no harm."""
    pause, left = 0.00005, seconds
    while not condition():
        if left < 0:
            raise disturbed(f"waited {seconds:.0f} seconds for {what}")
        time.sleep(pause)
        pause, left = min(1.5 * pause, 0.02), left - pause
