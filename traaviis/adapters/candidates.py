"""Candidate sets: the agents of a batch."""

from pathlib import Path

from msgspec import Struct

from traaviis.objects.canonical import parse
from traaviis.objects.documents import convert
from traaviis.objects.refusal import UsageFault
from traaviis.runs.batches import checked_key

VERSION = "traaviis.candidate-set.v1"

# Every pair is compared on every task, so the work grows with the square of this.
MAX_CANDIDATES = 100
_MAX_BYTES = 4 << 20

_EXAMPLE = (
    f'write {{"candidate_set_version": "{VERSION}", '
    '"candidates": [{"candidate_key": "a", "argv": ["my-agent"]}]}'
)


class _Candidate(Struct, forbid_unknown_fields=True):
    candidate_key: object
    argv: object


class _Set(Struct, forbid_unknown_fields=True):
    candidates: list[_Candidate]
    candidate_set_version: object = None


def read_candidates(file: str | Path) -> dict[str, list[str]]:
    """Return each candidate's command by its key, in key order."""
    try:
        with open(file, "rb") as opened:
            data = opened.read(_MAX_BYTES)
    except OSError as cause:
        raise UsageFault(
            "CANDIDATE_SET_UNREADABLE", f"{file}: {cause.strerror}", _EXAMPLE
        ) from cause
    document = parse(data, file, "CANDIDATE_SET_MALFORMED")
    if document.get("candidate_set_version") != VERSION:
        raise UsageFault("CANDIDATE_SET_VERSION", f"{file} is not a {VERSION}", _EXAMPLE)
    listed = convert(document, _Set, file, "CANDIDATE_SET_MALFORMED").candidates
    if not listed:
        raise UsageFault("CANDIDATE_SET_EMPTY", f"{file} lists no candidate", _EXAMPLE)
    if len(listed) > MAX_CANDIDATES:
        raise UsageFault(
            "CANDIDATE_SET_MALFORMED", f"{file} lists over {MAX_CANDIDATES} candidates", "split it"
        )
    found: dict[str, list[str]] = {}
    for candidate in listed:
        key = checked_key(candidate.candidate_key)
        if key in found:
            raise UsageFault(
                "CANDIDATE_KEY_DUPLICATE", f"{file}: {key!r} appears twice", "rename one"
            )
        argv = candidate.argv
        words = isinstance(argv, list) and all(isinstance(w, str) and "\0" not in w for w in argv)
        if not (isinstance(argv, list) and words and argv and argv[0]):
            raise UsageFault(
                "CANDIDATE_ARGV_INVALID",
                f"{file}: {key!r} needs `argv`, a list of strings",
                _EXAMPLE,
            )
        found[key] = argv
    return dict(sorted(found.items()))
