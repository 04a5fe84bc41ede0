"""The digests with which a trace ends, and checking a change against them."""

from collections.abc import Mapping

from traaviis.objects import ids
from traaviis.objects.canonical import Document
from traaviis.objects.documents import Patch
from traaviis.objects.refusal import Disagreement
from traaviis.objects.trees import Changes, Snapshot
from traaviis.substrates.repository.prepared import EMPTY_BLOB, PreparedTask

OF_EDITS = "residency.trace.v1"
# Its digests are of the output files alone, since the edits beside a diff are not kept.
OF_A_DIFF = "residency.trace.v2"

_BLANKS = [ids.object_id(blank) for blank in (b"", b"\n", b"\r\n", b" \n", b"\n\n")]


def file_digests(tree: Snapshot, change: Changes, outputs: Mapping[str, str]) -> Document:
    """`outputs` has the blob of each output file."""
    created = {path: blob for path, blob in outputs.items() if path not in tree}
    modified, deleted, modes = {}, {}, {}
    for path, new in change.items():
        old = tree.entry(path)
        if new and old is None:
            created[path] = new.blob
        elif old and new is None:
            deleted[path] = old.blob
        elif old and new:
            if old.blob != new.blob:
                modified[path] = new.blob
            if old.mode != new.mode:
                modes[path] = new.mode
    return {
        "files_created_digest": ids.fingerprint(created),
        "files_modified_digest": ids.fingerprint(modified),
        "files_deleted_digest": ids.fingerprint(deleted),
        "file_modes_changed_digest": ids.fingerprint(modes),
    }


def require_as_traced(prepared: PreparedTask, trace: Document, patch: Patch) -> None:
    """Refuse a change or a diff that is not the one which the run left."""
    last: Document = next(reversed(trace["events"]), {})
    is_graded = last.get("command") == ["grade"]
    if patch.changes is None and trace.get("trace_version") != OF_A_DIFF and not is_graded:
        return  # An older trace mixes a diff's digest with those of edits that are not kept.
    # An empty output file and an absent one leave no other mark.
    result = str(last.get("result_file_digest", EMPTY_BLOB))
    results = [{prepared.result_path: result}, *([{}] if result == EMPTY_BLOB else [])]
    diffs = [patch.diff_blob] if patch.changes is None else [None, *_BLANKS]
    for diff in diffs:
        for outputs in results:
            handed_in = {**outputs, **({prepared.patch_path: diff} if diff else {})}
            digests = file_digests(prepared.tree, patch.changes or {}, handed_in)
            if all(last.get(name, digest) == digest for name, digest in digests.items()):
                return
    raise Disagreement(
        "EPISODE_EVIDENCE_MISMATCH",
        "the change is not the one that the trace recorded",
        "get a good copy",
    )
