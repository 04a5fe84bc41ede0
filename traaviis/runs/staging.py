"""The output folder of a batch, which appears whole or not at all."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from traaviis.objects.canonical import Document, pretty
from traaviis.objects.refusal import MachineFault, Refusal, UsageFault
from traaviis.objects.scratch import Scratch


def _require_absent(output: str | Path | None) -> None:
    if output and os.path.lexists(output):
        raise UsageFault("OUTPUT_EXISTS", f"{output} exists already", "name a path that does not")


@contextlib.contextmanager
def staged(output: str | Path | None) -> Iterator[Path | None]:
    """Yield a folder that becomes `output` by one rename, or leaves nothing."""
    if not output:
        yield None
        return
    _require_absent(output)
    try:
        parent = Path(output).absolute().parent
        parent.mkdir(parents=True, exist_ok=True)
        with Scratch(parent) as scratch:
            (scratch.path / "tree").mkdir()
            yield scratch.path / "tree"
            _require_absent(output)
            (scratch.path / "tree").rename(output)
    except OSError as failure:
        raise not_persisted(output, failure.strerror or str(failure)) from failure


def not_persisted(output: str | Path | None, failure: str) -> Refusal:
    return MachineFault(
        "EPISODE_NOT_PERSISTED",
        f"cannot write {output}: {failure}",
        "finished episodes are in the store; go on with --resume and another --output",
    )


def write_member(tree: Path | None, member: str, document: Document) -> None:
    if tree:
        (tree / member).parent.mkdir(parents=True, exist_ok=True)
        (tree / member).write_bytes(pretty(document))
