"""Holding a whole sandbox to its limits, without needing root or a cgroup.

Resource limits bind one process or one file, and root is exempt from the one on processes. So
they serve as backstops, and the totals are read from the sandbox's own `/proc`.
"""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence

from traaviis.sandbox import surroundings
from traaviis.sandbox.disturbance import full_disk
from traaviis.sandbox.launch import Limits
from traaviis.sandbox.sizes import footprint

_PAGE = os.sysconf("SC_PAGE_SIZE")

# Measuring a tree takes time, so it gets at most this share of it while the disk looks calm.
_MEASURING_SHARE = 0.02


class Watchdog:
    """Samples one sandbox's memory, processes and disk against its limits."""

    def __init__(
        self, init: int, limits: Limits, folders: Sequence[str], spare: int, root_in_memory: bool
    ) -> None:
        """Watch the sandbox whose first process is `init`. `spare` bytes were there before."""
        self._root = f"/proc/{init}/root"
        self._in_memory = [f"{self._root}/dev", *([self._root] if root_in_memory else [])]
        # Which disk was seen to be full while the sandbox was within its limit.
        self.full: str | None = None
        self._limits = limits
        self._folders = folders
        self._spare = spare
        self._least_used = _used(folders[0]) if folders else 0
        self._next_measurement = 0.0
        # A sandbox that failed to start is gone by now, and its launcher reports why.
        with contextlib.suppress(OSError):
            surroundings.impose(init, limits)
            with open(f"/proc/{init}/oom_score_adj", "wb", buffering=0) as preference:
                preference.write(b"1000")

    def patrol(self) -> str | None:
        """Return the limit that the sandbox has passed, if any."""
        try:
            if os.stat(f"{self._root}/proc").st_dev == os.stat("/proc").st_dev:
                return None  # It is still being set up, and sees the host's processes.
            processes = [
                f"{self._root}/proc/{name}"
                for name in os.listdir(f"{self._root}/proc")
                if name.isdigit()
            ]
            in_memory = sum(map(_used, self._in_memory))
        except OSError:
            return None
        limits = self._limits
        if len(processes) > limits.processes:
            return "process_limit"
        census = [_threads_and_resident(process) for process in processes]
        if sum(threads for threads, _ in census) > limits.processes:
            return "process_limit"
        resident = [size for _, size in census]
        # Resident sizes count shared pages many times, so look closer before judging.
        if sum(resident) > limits.memory and (
            sum(map(_proportional, processes, resident, strict=True)) > limits.memory
        ):
            return "memory_limit"
        return "disk_limit" if self._disk_is_over(processes, in_memory) else None

    def look_at_disks(self) -> None:
        """Call it once the sandbox has ended, since that may have been for want of room."""
        if full_disk(self._folders):
            self._disk_is_over([], 0)

    def _disk_is_over(self, processes: list[str], in_memory: int) -> bool:
        used = _used(self._folders[0]) if self._folders else 0
        self._least_used = min(self._least_used, used)
        room = self._limits.disk - in_memory
        may_be_over = used - self._least_used > room
        began = time.monotonic()
        full = full_disk(self._folders)
        if not (may_be_over or full) and began < self._next_measurement:
            return False
        size, complete = measure(self._folders)
        size += sum(dict(_unnamed_files(processes)).values())
        self._next_measurement = began + (time.monotonic() - began) / _MEASURING_SHARE
        is_over = size - self._spare > room or (may_be_over and not complete)
        self.full = None if is_over else self.full or full
        return is_over


def _used(place: str) -> int:
    try:
        status = os.statvfs(place)
    except OSError:
        return 0
    return (status.f_blocks - status.f_bfree) * status.f_frsize


def _threads_and_resident(process: str) -> tuple[int, int]:
    try:
        with open(f"{process}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
        return int(fields[17]), int(fields[21]) * _PAGE
    except OSError, IndexError:
        return 0, 0


def _proportional(process: str, resident: int) -> int:
    try:
        with open(f"{process}/smaps_rollup", "rb") as file:
            shares = (line for line in file if line.startswith((b"Pss_Anon:", b"Pss_Shmem:")))
            return 1024 * sum(int(line.split()[1]) for line in shares)
    except PermissionError:
        return resident
    except OSError:
        return 0


def measure(folders: Sequence[str]) -> tuple[int, bool]:
    """Return the space that trees take, and whether all of them could be seen."""
    size, complete = 0, True
    pending = list(folders)
    while pending:
        try:
            with os.scandir(pending.pop()) as listing:
                for entry in listing:
                    with contextlib.suppress(FileNotFoundError):
                        size += max(entry.stat(follow_symlinks=False).st_blocks * 512, footprint(0))
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
        except FileNotFoundError, NotADirectoryError:
            pass
        except OSError:
            complete = False
    return size, complete


def _unnamed_files(processes: list[str]) -> Iterator[tuple[tuple[int, int], int]]:
    for process in processes:
        with contextlib.suppress(OSError):
            for name in os.listdir(f"{process}/fd"):
                status = os.stat(f"{process}/fd/{name}")
                if status.st_nlink == 0:
                    yield (status.st_dev, status.st_ino), status.st_blocks * 512
