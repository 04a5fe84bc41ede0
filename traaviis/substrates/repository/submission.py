"""An attempt as its verifiers read it: the change, the finding, and where it trespassed."""

import json
from functools import cached_property

from traaviis.kernel.protocol import Attempt
from traaviis.objects.canonical import Document
from traaviis.objects.documents import Change, Patch, Trace, load
from traaviis.objects.refusal import Refusal
from traaviis.objects.store import Batch
from traaviis.objects.trees import Changes
from traaviis.sandbox.launch import Launch
from traaviis.substrates.repository import changes
from traaviis.substrates.repository.fixture import Fixture

SET_ASIDE = "protected_paths_set_aside"


class RepositorySubmission:
    def __init__(self, fixture: Fixture, attempt: Attempt, batch: Batch) -> None:
        self.fixture = fixture
        self.batch = batch
        self._attempt = attempt
        # The whole change, or None with the reason in `unusable`.
        self.changes: Changes | None = None
        self.unusable = self.output_fault("patch") or "no patch"
        self._is_diff = False
        if patch_id := attempt.outputs.get("patch_id"):
            self._open(load(batch, patch_id, Patch))

    def output_fault(self, output: str) -> str | None:
        """Say what was wrong with the `patch` or `result` file, if the runner could not take it."""
        faults = self._attempt.execution_facts.get("output_faults")
        return str(faults[output]) if isinstance(faults, dict) and output in faults else None

    @cached_property
    def finding(self) -> Document:
        finding_id = self._attempt.outputs.get("finding_id")
        return self.batch.document(finding_id) if finding_id else {}

    @cached_property
    def divided(self) -> tuple[dict[str, Change | None], list[str]]:
        """Return the changes that the tests see, and the protected paths that are set aside."""
        whole, protection = self.changes or {}, self.fixture.protection
        return protection.divide(self.batch, whole) if protection else (dict(whole), [])

    @property
    def derived_facts(self) -> Document:
        return {SET_ASIDE: self.divided[1]} if self.divided[1] else {}

    @cached_property
    def violations(self) -> list[str]:
        found: set[str] = set()
        for event in load(self.batch, str(self._attempt.trace_id), Trace).events:
            if event.policy_violations_digest:
                found.update(_listed_paths(self.batch.read(event.policy_violations_digest)))
        # The trace is the runner's word. The change can be checked again, so it is.
        if not (self._is_diff and self.fixture.polices_outputs):
            found.update(path for path in self.changes or () if not self.fixture.is_writable(path))
        return sorted(found)

    def _open(self, patch: Patch) -> None:
        if patch.changes is not None:
            found: Changes | str = patch.changes
        else:
            self._is_diff = True
            diff = self.batch.read(patch.diff_blob) if patch.diff_blob else patch.diff or ""
            found = apply_diff(
                self.fixture, diff.encode() if isinstance(diff, str) else diff, self.batch
            )
        if isinstance(found, str):
            self.unusable = found
        elif reason := changes.misfit(self.batch, self.fixture.tree, found):
            self.unusable = reason
        elif found:
            self.changes = found


def apply_diff(fixture: Fixture, diff: bytes, batch: Batch) -> Changes | str:
    """Return the change that a diff makes, whole, or the reason that it makes none."""
    sandbox = fixture.sandbox
    with fixture.workspace() as workspace:
        for options, text in _readings(diff):
            argv = ["git", "apply", "--unidiff-zero", "--whitespace=nowarn", *options, "-"]
            if sandbox.run(Launch(argv, 300, workspace=workspace, stdin=text)).exit_code == 0:
                found = fixture.change_in(workspace, batch)
                return "the change is too large" if found.too_large else found.changes
    return "the diff does not apply"


def _readings(diff: bytes) -> list[tuple[list[str], bytes]]:
    """Return the ways to read a diff: as it is, and as editors and `--no-prefix` leave one."""
    whole = diff.removeprefix(b"\xef\xbb\xbf")
    whole += b"" if whole.endswith(b"\n") else b"\n"
    saved_with_crlf = whole.partition(b"\n")[0].endswith(b"\r")
    texts = [whole.replace(b"\r\n", b"\n"), whole] if saved_with_crlf else [whole]
    return [([strip], text) for text in texts for strip in ("-p1", "-p0")]


def _listed_paths(data: bytes) -> list[str]:
    try:
        return [str(path) for path in json.loads(data)]
    except (ValueError, TypeError, RecursionError) as cause:
        raise Refusal(
            "DOCUMENT_MALFORMED", "the trace's policy violations are no list", "get a good copy"
        ) from cause
