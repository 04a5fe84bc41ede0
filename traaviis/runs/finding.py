"""From a name, or an exported index, to an evaluation or the evaluations of a batch."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

from traaviis.objects import refs
from traaviis.objects.canonical import Document, parse
from traaviis.objects.documents import convert
from traaviis.objects.refusal import NameUnknown, NameUnresolved, UsageFault
from traaviis.objects.store import Store
from traaviis.runs.index import EvaluationIndex, index_of
from traaviis.runs.records import RECORD_NOTES, Header, read_header, read_records


@dataclass(frozen=True)
class StoredRun:
    """An evaluation or a batch in the store."""

    ref: str
    header: Header

    @property
    def name(self) -> str:
        return self.ref.partition("/")[2]

    @property
    def is_batch(self) -> bool:
        return self.ref.startswith("batches/")


def find_run(store: Store, name: str) -> StoredRun | None:
    spelled = [name] if name.startswith(("evals/", "batches/")) else []
    found = [
        StoredRun(ref, header)
        for ref in (*spelled, f"evals/{name}", f"batches/{name}")
        if refs.is_name(ref) and (header := read_header(store, ref))
    ]
    if len(found) > 1:
        choices = " or ".join(kept.ref for kept in found)
        raise NameUnresolved(
            "NAME_AMBIGUOUS", f"{name!r} could be {choices}", "give one of them in full"
        )
    return found[0] if found else None


def require_run(store: Store, name: str) -> StoredRun:
    if kept := find_run(store, name):
        return kept
    raise NameUnknown("NAME_UNKNOWN", f"no evaluation or batch is named {name!r}", "see `trvs log`")


def require_evaluation(store: Store, name: str) -> StoredRun:
    kept = require_run(store, name)
    if kept.is_batch:
        example = f"{kept.name}/{kept.header.candidates[0]}"
        raise UsageFault(
            "KIND_MISMATCH", f"{name} is a batch", f"name one candidate, as in {example}"
        )
    return kept


def evaluations_of(store: Store, kept: StoredRun) -> dict[str, StoredRun]:
    """Return a batch's evaluations that have begun, by candidate; or an evaluation by its name."""
    if not kept.is_batch:
        return {kept.name: kept}
    found = {key: find_run(store, f"evals/{kept.name}/{key}") for key in kept.header.candidates}
    return {key: evaluation for key, evaluation in found.items() if evaluation}


def read_index(store: Store, kept: StoredRun) -> Document:
    """Return the kept document. A killed evaluation's is made from its records."""
    index = store.document(str(refs.read(store, kept.ref)))
    if "unfinished" in index and not kept.is_batch:
        return index_of(kept.header, read_records(store, kept.ref), index.get("runtime_context"))
    return index


def exported_index(name: str | Path) -> Document | None:
    """Read an `evaluation.json`, or the folder that holds one, if that is what `name` is."""
    from traaviis.formats.exports import EVALUATION

    file = next(filter(os.path.isfile, (Path(name, EVALUATION), Path(name))), None)
    if file is None:
        return None
    index = parse(file.read_bytes(), file)
    convert(index, EvaluationIndex, file)
    return index


def find_index(store: Store | None, name: str | Path) -> Document | None:
    """Return the index of a kept evaluation or an exported one, if `name` is either."""
    if store and not os.path.isfile(name) and find_run(store, str(name)):
        return read_index(store, require_evaluation(store, str(name)))
    return exported_index(name)


def describe_run(store: Store, kept: StoredRun) -> Document:
    header = kept.header
    parts = () if header.finished else evaluations_of(store, kept).values()
    done = sum(len(refs.notes(store, part.ref, RECORD_NOTES)) for part in parts)
    return {
        "name": kept.name,
        "ref": kept.ref,
        "kind": "batch" if kept.is_batch else "evaluation",
        "started": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(header.started)),
        "environment": header.label,
        "env_id": header.env_id,
        "split": header.split,
        "agent": None if kept.is_batch else (header.agent or {}).get("command"),
        "candidates": header.candidates,
        "rescored_from": header.rescored_from,
        "served": header.served,
        "finished": header.finished,
        "episodes": header.planned if header.finished else done,
        "planned": header.planned,
        "totals": header.totals if header.finished else None,
        "summary": header.summary if header.finished else None,
    }
