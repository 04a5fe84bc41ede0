"""Sizes as people type them, and as disks count them."""

import re

from traaviis.objects.refusal import UsageFault

_BLOCK = 4096


def parse_size(text: str, source: str) -> int:
    """Read a size such as `512M` or `4GiB`. Units are powers of 1024."""
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?(?:([KMGT])I?)?B?", text.strip().upper())
    if not match:
        raise UsageFault(
            "SIZE_INVALID", f"{source}: {text!r} is not a size", "write it as 512M or 4G"
        )
    return min(int(float(match[1]) * (1 << 10 * " KMGT".index(match[2] or " "))), 1 << 60)


def footprint(size: int) -> int:
    """Return the room that a file takes. Empty ones are not free: a flood of them fills a disk."""
    return (size // _BLOCK + 1) * _BLOCK
