"""Private temporary folders that even `kill -9` does not leak: the next process clears them."""

import contextlib
import fcntl
import os
import tempfile
from pathlib import Path
from typing import Self

from traaviis.objects import files

_PREFIX = "trvs-scratch-"


class Scratch:
    """A folder that is locked for as long as its process uses it."""

    def __init__(self, parent: Path | None = None, *, sweeping: bool = True) -> None:
        parent = parent or Path(tempfile.gettempdir())
        if sweeping:
            sweep(parent)
        # It takes the name that `sweep` looks for only once it is locked.
        with files.needing_room(parent):
            unnamed = Path(tempfile.mkdtemp(prefix="trvs-new-", dir=parent))
        self._lock = os.open(unnamed, os.O_RDONLY)
        fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        self.path = unnamed.rename(parent / f"{_PREFIX}{os.urandom(6).hex()}").resolve()

    def close(self) -> None:
        files.remove(self.path)
        os.close(self._lock)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def sweep(parent: Path) -> None:
    """Remove this user's scratch folders whose process is gone."""
    for folder in parent.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY | os.O_NOFOLLOW | os.O_DIRECTORY)
            try:
                if os.fstat(descriptor).st_uid == os.geteuid() and files.try_lock(descriptor):
                    files.remove(folder)
            finally:
                os.close(descriptor)
