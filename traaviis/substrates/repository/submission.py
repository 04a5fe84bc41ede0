"""An attempt as its verifiers read it: the change, the finding, and where it trespassed."""

import json
from collections.abc import Sequence
from functools import cached_property

from traaviis.kernel.protocol import Attempt
from traaviis.objects.canonical import Document
from traaviis.objects.documents import Patch, Trace, load
from traaviis.objects.refusal import CandidateFault, Malformed
from traaviis.objects.store import Transaction
from traaviis.objects.trees import Changes
from traaviis.substrates.repository import changes
from traaviis.substrates.repository.attempts import LEFT_OUT
from traaviis.substrates.repository.judge import Judge, Judgement
from traaviis.substrates.repository.patches import apply_diff
from traaviis.substrates.repository.prepared import PreparedTask
from traaviis.substrates.repository.traces import require_as_traced

SET_ASIDE = "protected_paths_set_aside"


class RepositorySubmission:
    def __init__(
        self,
        prepared: PreparedTask,
        attempt: Attempt,
        transaction: Transaction,
        judges: Sequence[Judge],
    ) -> None:
        self.prepared = prepared
        self.transaction = transaction
        self._attempt = attempt
        # The whole change, or None with the reason in `unusable`.
        self.changes: Changes | None = None
        self.unusable = self.output_fault("patch") or "no patch"
        self._is_diff = False
        self._judges = judges
        self._judgements: dict[str, Judgement] = {}
        self._left_out: list[str] = []
        self._trace = load(transaction, str(attempt.trace_id), Trace)
        if patch_id := attempt.outputs.get("patch_id"):
            patch = load(transaction, patch_id, Patch)
            require_as_traced(prepared, transaction.document(str(attempt.trace_id)), patch)
            try:
                self._open(patch)
            except CandidateFault as fault:
                self.unusable = str(fault)

    def output_fault(self, output: str) -> str | None:
        """Say what was wrong with the `patch` or `result` file, if the runner could not take it."""
        faults = self._attempt.execution_facts.get("output_faults")
        return str(faults[output]) if isinstance(faults, dict) and output in faults else None

    @cached_property
    def finding(self) -> Document:
        finding_id = self._attempt.outputs.get("finding_id")
        return self.transaction.document(finding_id) if finding_id else {}

    def tried_by(self, judge: Judge) -> Judgement:
        found = self._judgements[judge.version] = judge.judge(self.changes or {}, self.transaction)
        judge.require_solvable(found)
        return found

    @property
    def set_aside(self) -> list[str]:
        """Return the changed paths that are protected, and so kept from the tests."""
        aside: set[str] = set()
        for judge in self._judges if self.changes else ():
            if found := self._judgements.get(judge.version):
                aside.update(found.set_aside)
            else:
                protection = judge.protection(judge.baseline())
                aside.update(protection.divide(self.transaction, self.changes or {})[1])
        return sorted(aside)

    @property
    def derived_facts(self) -> Document:
        listed = self._attempt.execution_facts.get(LEFT_OUT)
        listed = listed if isinstance(listed, list) else []
        unlisted = [path for path in self._left_out if path not in listed]
        facts = {SET_ASIDE: self.set_aside, LEFT_OUT: [*listed, *unlisted]}
        return {name: paths for name, paths in facts.items() if paths}

    @cached_property
    def violations(self) -> list[str]:
        found: set[str] = set()
        for event in self._trace.events:
            if event.policy_violations_digest:
                found.update(_listed_paths(self.transaction.read(event.policy_violations_digest)))
        # The trace is the runner's word. The change can be checked again, so it is.
        if not (self._is_diff and self.prepared.polices_outputs):
            found.update(path for path in self.changes or () if not self.prepared.is_writable(path))
        return sorted(found)

    def _open(self, patch: Patch) -> None:
        found: Changes | None = patch.changes
        if found is None:
            self._is_diff = True
            diff = self.transaction.read(patch.diff_blob) if patch.diff_blob else patch.diff or ""
            text = diff.encode() if isinstance(diff, str) else diff
            applied = apply_diff(self.prepared, text, self.transaction)
            found, self._left_out = applied.changes, applied.left_out
        if reason := changes.misfit(self.transaction, self.prepared.tree, found):
            raise CandidateFault(reason)
        self.changes = found or None


def _listed_paths(data: bytes) -> list[str]:
    try:
        return [str(path) for path in json.loads(data)]
    except (ValueError, TypeError, RecursionError) as cause:
        raise Malformed(
            "DOCUMENT_MALFORMED", "the trace's policy violations are no list", "get a good copy"
        ) from cause
