"""What a source of packages must offer. Each has a file or a folder beside this one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from traaviis.objects.refusal import Refusal, ToolUnavailable

TOOLCHAIN = "/toolchain"
# With these a compiler finds the toolchain's own headers and libraries.
FOR_COMPILERS = {"CPATH": f"{TOOLCHAIN}/include", "LIBRARY_PATH": f"{TOOLCHAIN}/lib"}


class Provider[Locked](Protocol):
    """One source of packages."""

    def lock(self, requirements: Sequence[str]) -> Locked:
        """Solve requirements to versions and hashes that name no index."""

    def install(self, locked: Locked, folder: Path) -> None:
        """Fetch what is locked, and lay it out in an empty folder as it is to lie in `TOOLCHAIN`.

        The folder is then frozen as a layer, so equal locks should give equal files.
        """


def toolchain_unavailable(cause: str) -> Refusal:
    return ToolUnavailable(
        "TOOLCHAIN_UNAVAILABLE",
        cause,
        "check the task's packages and the network; your settings for uv, pip and conda name "
        "the indexes",
    )
