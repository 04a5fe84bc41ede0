"""Writing a report's file."""

from collections.abc import Iterable
from pathlib import Path

from traaviis.objects import files
from traaviis.objects.refusal import MachineFault


def write_output(output: Path, pieces: Iterable[str]) -> int:
    """Write a file whole or not at all, and return its size."""
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        with files.new_file(output) as file:
            return sum(file.write(piece.encode()) for piece in pieces)
    except OSError as failure:
        raise MachineFault(
            "REPORT_NOT_WRITTEN",
            f"cannot write {output}: {failure.strerror or failure}",
            "check the path, its permissions and the free space",
        ) from failure
