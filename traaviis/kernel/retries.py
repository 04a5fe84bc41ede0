"""Trying again after a fault of the machine."""

import time
from collections.abc import Callable

from traaviis.objects.refusal import Disturbed

DEFAULT_RETRIES = 2

_LONGEST_PAUSE = 60


def retried[Result](
    work: Callable[[], Result], retries: int, heard: Callable[[Disturbed], None] = lambda _: None
) -> Result:
    """`heard` is told of each fault that is tried again, and may raise it to prevent that."""
    for number in range(retries):
        try:
            return work()
        except Disturbed as fault:
            heard(fault)
        # A lost cache heals at once. A full disk takes someone a moment.
        time.sleep(min(0.5 * 6**number, _LONGEST_PAUSE))
    return work()
