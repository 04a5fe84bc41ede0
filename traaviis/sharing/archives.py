"""Archives: a run as one file, with all that its replay needs."""

from pathlib import Path
from typing import BinaryIO

from traaviis.objects import refs
from traaviis.objects.documents import Lock, TaskSpec, load
from traaviis.objects.packfile import Contents, read_pack, require_whole
from traaviis.objects.refusal import Disagreement, UsageFault
from traaviis.objects.store import Store
from traaviis.runs.finding import evaluations_of, read_index, require_run
from traaviis.sandbox.launch import Confinement
from traaviis.sandbox.sandbox import Sandbox
from traaviis.sharing.shipping import take_refs
from traaviis.toolchains.layers import LAYER_NOTES, Layers
from traaviis.toolchains.toolchain import python_of, version_for


def unpack_run(store: Store, file: Path) -> str:
    """Take in an archive of one evaluation or one batch, and return its ref."""
    with file.open("rb") as opened:
        held = unpack_objects(store, opened).refs
    batches = [ref for ref in held if ref.startswith("batches/")]
    heads = batches or [ref for ref in held if ref.startswith("evals/")]
    if len(heads) != 1:
        raise UsageFault(
            "KIND_MISMATCH",
            f"{file} does not hold one evaluation or one batch",
            "use `trvs verify-bundle` for an environment; else unpack it and verify each by name",
        )
    parts = evaluations_of(store, require_run(store, heads[0])).values()
    if strays := held.keys() - {heads[0], *(part.ref for part in parts)}:
        raise Disagreement("PACK_CORRUPT", f"{min(strays)} is no part of {heads[0]}", "")
    return heads[0]


def unpack_objects(store: Store, file: BinaryIO, *, force: bool = False) -> Contents:
    """Hash every object on arrival. Refs move last, and only if the whole file is sound."""
    source = getattr(file, "name", "the pack")
    with store.batch() as transaction:
        contents, held = read_pack(file, transaction, source)
        require_whole(transaction, contents, held, source)
        take_refs(transaction, contents, source, force=force)
    return contents


def missing_layers(store: Store, ref: str) -> dict[str, str]:
    """Return as notes the layers of a run whose episodes name none, as those of 0.1.0 do."""
    part = next(iter(evaluations_of(store, require_run(store, ref)).values()))
    if refs.notes(store, part.ref, LAYER_NOTES):
        return {}
    # A task that names no Python is replayed on the one that it ran on.
    ran_on = set()
    for entry in {
        e["task_id"]: e for e in read_index(store, part)["episodes"] if e["episode_id"]
    }.values():
        if lock_id := load(store, entry["task_id"], TaskSpec).lock:
            match store.document(entry["episode_id"])["execution_facts"]:
                case {"toolchain": {"resolved": dict() as tools}}:
                    ran_on.add((lock_id, version_for(python_of(tools), ())))
    if not ran_on:
        return {}
    with Sandbox(Confinement()) as sandbox:
        layers = Layers(sandbox, store)
        found = [layers.of(load(store, lock_id, Lock), python) for lock_id, python in ran_on]
    return {LAYER_NOTES + key: layer for each in found for key, layer in each.items()}
