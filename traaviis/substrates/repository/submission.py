"""An attempt as its verifiers read it: the change, the finding, and where it trespassed."""

import json
from functools import cached_property

from traaviis.kernel.protocol import Attempt
from traaviis.objects.canonical import Document
from traaviis.objects.documents import Change, Patch, Trace, load
from traaviis.objects.refusal import CandidateFault, Malformed
from traaviis.objects.store import Batch
from traaviis.objects.trees import Changes
from traaviis.substrates.repository import changes
from traaviis.substrates.repository.fixture import Fixture
from traaviis.substrates.repository.patches import apply_diff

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
            try:
                self._open(load(batch, patch_id, Patch))
            except CandidateFault as fault:
                self.unusable = str(fault)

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
        found: Changes | None = patch.changes
        if found is None:
            self._is_diff = True
            diff = self.batch.read(patch.diff_blob) if patch.diff_blob else patch.diff or ""
            found = apply_diff(
                self.fixture, diff.encode() if isinstance(diff, str) else diff, self.batch
            )
        if reason := changes.misfit(self.batch, self.fixture.tree, found):
            raise CandidateFault(reason)
        self.changes = found or None


def _listed_paths(data: bytes) -> list[str]:
    try:
        return [str(path) for path in json.loads(data)]
    except (ValueError, TypeError, RecursionError) as cause:
        raise Malformed(
            "DOCUMENT_MALFORMED", "the trace's policy violations are no list", "get a good copy"
        ) from cause
