"""Leaving no process behind: not when this one is killed, and not as a zombie."""

import contextlib
import os
import subprocess
import threading

from traaviis.objects.refusal import Disturbed
from traaviis.sandbox.disturbance import wait_for

MARK = "TRVS_LAUNCHED_BY"

# It gets the mark, and later a second line only if we close in good order.
_SCRIPT = """
read mark
read _ && exit
for _ in 1 2 3; do
    kill -9 $(grep -lsaF "$mark" /proc/[0-9]*/environ | cut -d/ -f3)
    sleep 0.1
done
"""

_PR_SET_CHILD_SUBREAPER = 36
_MAX_WAIT_SECONDS = 30

_adopting = threading.Event()


def adopt_orphans() -> None:
    """Become the parent of finished sandboxes, which bubblewrap leaves to the system's init.

    A container's first process often reaps nothing, and they would pile up there. This affects
    the whole process, so only the command line asks for it.
    """
    import ctypes

    if ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0:
        _adopting.set()


class Reaper:
    """A shell that outlives this process just long enough to kill what bears our mark.

    Bubblewrap's own `--die-with-parent` takes hold only once the program starts, so on its own it
    would leave behind a sandbox that was still being built or waiting for its turn.
    """

    def __init__(self) -> None:
        self.environment = {MARK: os.urandom(16).hex()}
        self._guard = threading.Lock()
        self._orphans: list[int] = []
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", _SCRIPT],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={"PATH": os.defpath},
            start_new_session=True,
        )
        assert self._shell.stdin
        self._shell.stdin.write(f"{MARK}={self.environment[MARK]}\n".encode())

    def bury(self, orphan: int) -> None:
        """Reap a killed process whose parent is gone, without waiting for it now."""
        if _adopting.is_set():
            with self._guard:
                self._orphans.append(orphan)
            self._all_reaped()

    def close(self) -> None:
        with contextlib.suppress(Disturbed, subprocess.TimeoutExpired):
            self._shell.communicate(b"\n", _MAX_WAIT_SECONDS)
            wait_for(self._all_reaped, _MAX_WAIT_SECONDS, "the last sandboxes to end")

    def _all_reaped(self) -> bool:
        with self._guard:
            self._orphans = [pid for pid in self._orphans if not _reaped(pid)]
            return not self._orphans


def _reaped(pid: int) -> bool:
    with contextlib.suppress(ChildProcessError):
        return os.waitpid(pid, os.WNOHANG)[0] == pid
    return True
