"""Applying a diff, as models and editors really hand one in."""

from traaviis.objects.refusal import CandidateFault
from traaviis.objects.store import Batch
from traaviis.objects.trees import Changes
from traaviis.sandbox.launch import Launch
from traaviis.substrates.repository.fixture import Fixture


def apply_diff(fixture: Fixture, diff: bytes, batch: Batch) -> Changes:
    """Return the change that a diff makes, whole. One that does not fit is a CandidateFault."""
    sandbox = fixture.sandbox
    with fixture.workspace() as workspace:
        for options, text in _readings(diff):
            argv = ["git", "apply", "--unidiff-zero", "--whitespace=nowarn", *options, "-"]
            if sandbox.run(Launch(argv, 300, workspace=workspace, stdin=text)).exit_code == 0:
                found = fixture.change_in(workspace, batch)
                if found.too_large:
                    raise CandidateFault("the change is too large")
                return found.changes
    raise CandidateFault("the diff does not apply")


def _readings(diff: bytes) -> list[tuple[list[str], bytes]]:
    """Return the ways to read a diff: as it is, and as editors and `--no-prefix` leave one."""
    whole = diff.removeprefix(b"\xef\xbb\xbf")
    whole += b"" if whole.endswith(b"\n") else b"\n"
    saved_with_crlf = whole.partition(b"\n")[0].endswith(b"\r")
    texts = [whole.replace(b"\r\n", b"\n"), whole] if saved_with_crlf else [whole]
    return [([strip], text) for text in texts for strip in ("-p1", "-p0")]
