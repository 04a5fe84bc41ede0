"""What a source of packages must offer. Each has a folder beside this file."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

from traaviis.sandbox.cache import CacheEntry

TOOLCHAIN = "/toolchain"
# Where a launch has this folder, the toolchain's Python reads it as a folder of packages.
SITE_HOOK = "/run/trvs/site"


class Provider[Locked](Protocol):
    """One source of packages."""

    def lock(self, requirements: Sequence[str]) -> Locked:
        """Solve requirements to versions and hashes that name no index."""

    def fetch(self, locked: Locked) -> Iterator[Path]:
        """Yield the files that an install would download, each checked against its hash."""

    def layer(self, locked: Locked) -> CacheEntry:
        """Return the installed packages as a folder, to be mounted read-only at `TOOLCHAIN`."""
