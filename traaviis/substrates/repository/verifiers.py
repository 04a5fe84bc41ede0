"""The verifiers that run nothing: `patch`, `citations` and `finding_completeness`."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from traaviis.kernel.protocol import Task, Verdict
from traaviis.objects import ids, paths
from traaviis.objects.documents import REPOSITORY
from traaviis.objects.refusal import Malformed
from traaviis.substrates.repository.submission import RepositorySubmission

MAX_CITATIONS = 1000

_PASS = Verdict("pass")


class _Citation(Struct):
    path: Annotated[str, Meta(min_length=1)]
    start_line: Annotated[int, Meta(ge=1)]
    end_line: int
    quote: str

    def __post_init__(self) -> None:
        if self.end_line < self.start_line:
            raise ValueError("the span ends before it starts")


class _Claim(Struct):
    statement: object
    citations: Annotated[list[_Citation], Meta(min_length=1, max_length=MAX_CITATIONS)]


class _Finding(Struct):
    claims: Annotated[list[_Claim], Meta(min_length=1, max_length=1)]


def _fail(reason: str) -> Verdict:
    return Verdict("fail", {"reason": reason})


class _RunsNothing:
    def applies(self, task: Task) -> bool:
        return task.spec.substrate_profile == REPOSITORY

    def check_task(self, task: Task) -> Verdict | None:
        return None


class PatchVerifier(_RunsNothing):
    version = "traaviis.patch-impl.v3"

    def verify(self, task: Task, submission: RepositorySubmission) -> Verdict:
        if submission.changes is None:
            return _fail(submission.unusable)
        is_kept = submission.changes.keys() - submission.set_aside
        return _PASS if is_kept else _fail("only protected paths were changed")


class FindingVerifier(_RunsNothing):
    version = "traaviis.finding-completeness-impl.v2"

    def verify(self, task: Task, submission: RepositorySubmission) -> Verdict:
        claim = _claim(submission)
        if isinstance(claim, Verdict):
            return claim
        if not (isinstance(claim.statement, str) and claim.statement.strip()):
            return _fail("the finding has no summary")
        return _PASS


class CitationsVerifier(_RunsNothing):
    version = "traaviis.citations-impl.v2"

    def verify(self, task: Task, submission: RepositorySubmission) -> Verdict:
        claim = _claim(submission)
        if isinstance(claim, Verdict):
            return claim
        cited: dict[str, list[str]] = {}
        for number, citation in enumerate(claim.citations, 1):
            try:
                path = paths.normalize(citation.path, "")
                if path not in cited:
                    cited[path] = _lines(
                        submission.transaction.read(submission.prepared.tree.files[path])
                    )
            except KeyError, UnicodeError, Malformed:
                return _fail(f"citation {number} names no text file of the subject")
            if citation.end_line > len(cited[path]):
                return _fail(f"citation {number} runs past the end of {path}")
            span = "\n".join(cited[path][citation.start_line - 1 : citation.end_line])
            if citation.quote.replace("\r\n", "\n").lstrip("\ufeff").removesuffix("\r") != span:
                return _fail(f"citation {number} does not quote those whole lines of {path}")
        if uncited := sorted(set(task.spec.must_cite) - cited.keys()):
            return _fail(f"nothing is cited from {', '.join(uncited)}")
        return _PASS


def _claim(submission: RepositorySubmission) -> _Claim | Verdict:
    if fault := submission.output_fault("result"):
        return _fail(fault)
    try:
        return msgspec.convert(submission.finding, _Finding).claims[0]
    except msgspec.ValidationError:
        # The library's wording would tie the evidence to its version.
        return _fail(
            f"the finding needs 1 to {MAX_CITATIONS} citations, each with a `path`, a `quote` "
            "and 1 <= `start_line` <= `end_line`"
        )


def _lines(data: bytes) -> list[str]:
    return ids.with_lf(data).decode("utf-8-sig").removesuffix("\n").split("\n")
