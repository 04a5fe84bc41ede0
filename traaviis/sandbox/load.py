"""How busy the machine is, and keeping our own launches out of each other's way."""

import contextlib
import hashlib
import os
import threading
import time
from collections.abc import Iterator

_MAX_SLOWDOWN = 10
_NOISE = 1.5
_SAMPLE_SECONDS = 0.05


def slowdown() -> float:
    """Return how many times longer work takes now than on a core of its own, within a bound."""
    return 1 if (measured := _measure()) < _NOISE else min(measured, _MAX_SLOWDOWN)


def is_worse_than(allowed: float) -> bool:
    """Say whether the machine is clearly slower than was allowed for. One slow sample is noise."""
    return all(_measure() > _NOISE * allowed for _ in range(2))


def _measure() -> float:
    # Hashing lets go of the interpreter's lock, so our other threads do not count as load.
    block = bytes(8 << 20)
    began, used = time.monotonic(), time.thread_time()
    while time.thread_time() - used < _SAMPLE_SECONDS:
        hashlib.sha512(block)
    return (time.monotonic() - began) / (time.thread_time() - used)


class Cores:
    """Any number of launches may share the cores, except while one must have a core to itself."""

    def __init__(self) -> None:
        self._count = len(os.sched_getaffinity(0))
        self._changed = threading.Condition()
        self._running = self._particular = 0

    @contextlib.contextmanager
    def turn(self, *, alone: bool) -> Iterator[None]:
        with self._changed:
            self._particular += alone
            # Every launch that is waited for has a deadline of its own.
            self._changed.wait_for(lambda: not self._particular or self._running < self._count)
            self._running += 1
        try:
            yield
        finally:
            with self._changed:
                self._running -= 1
                self._particular -= alone
                self._changed.notify_all()
