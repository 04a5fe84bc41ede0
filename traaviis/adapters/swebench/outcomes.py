"""A graded evaluation in SWE-bench's terms: resolved, unresolved, empty, error or incomplete."""

from collections.abc import Mapping

from traaviis.adapters.swebench import records
from traaviis.objects.canonical import Document
from traaviis.objects.documents import Receipt, load
from traaviis.objects.store import Store


def failures_of(store: Store, index: Document) -> dict[str, Document]:
    """Return what the tests showed, by name, for each task that they judged and failed."""
    found = {}
    for entry in index["episodes"]:
        if entry["status"] == "ok" and not entry["solved"]:
            evidence = load(store, entry["episode_id"], Receipt).verification_evidence.get("tests")
            if evidence:
                found[entry["name"]] = store.document(evidence.digest)["detail"]
    return found


def swebench_summary(
    index: Document, names: list[str], diffs: Mapping[str, bytes], evidence: Mapping[str, Document]
) -> Document:
    outcomes, faults = dict.fromkeys(names, "incomplete"), {}
    for entry in index["episodes"]:
        name = entry["name"]
        if name not in diffs:
            continue
        if not diffs[name].strip():
            outcomes[name] = "empty_patch"
        elif entry["reward"] is None:
            outcomes[name], faults[name] = "error", entry["error"]
        elif entry["solved"]:
            outcomes[name] = "resolved"
        else:
            cut_short = name in evidence and _cut_short(evidence[name])
            outcomes[name] = "error" if cut_short else "unresolved"
    return records.summary(outcomes, faults)


def _cut_short(detail: Document) -> bool:
    """SWE-bench counts a patch that does not apply, and a timeout, apart from `unresolved`."""
    runs = detail.get("patched")
    return not runs or any(run.get("error") == "timed_out" for run in runs)
