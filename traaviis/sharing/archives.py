"""Archives: a run as one file, with all that its replay needs."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from traaviis.kernel.protocol import Task
from traaviis.objects import trees
from traaviis.objects.documents import Lock, load
from traaviis.objects.packfile import Contents, read_pack, require_whole
from traaviis.objects.refusal import Disagreement, Refusal, UsageFault
from traaviis.objects.store import Store, Transaction
from traaviis.runs.finding import evaluations_of, read_index, require_run
from traaviis.sandbox.launch import Confinement
from traaviis.sandbox.sandbox import Sandbox
from traaviis.sharing.shipping import take_refs
from traaviis.substrates.repository.plan import read_plan
from traaviis.toolchains.pypi.provider import PyPI
from traaviis.toolchains.pypi.wheels import CARRIED_NOTES, Interpreter
from traaviis.toolchains.toolchain import python_of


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


def locked_files(transaction: Transaction, ref: str) -> Iterator[tuple[str, str]]:
    """Yield a note for each file that the toolchains of a run's tasks download."""
    store = transaction.store
    first = next(iter(evaluations_of(store, require_run(store, ref)).values()))
    toolchains = set()
    load_task = functools.cache(lambda task_id: Task.load(transaction, task_id))
    for episode in read_index(store, first)["episodes"]:
        if (task := load_task(episode["task_id"])).spec.lock:
            python = task.spec.python or _python_of_episode(transaction, episode.get("episode_id"))
            with contextlib.suppress(Refusal):  # A malformed plan runs nothing.
                plan = task.spec.test_plan and read_plan(task.spec.test_plan, task.id)
                toolchains.add((task.spec.lock, python or "", *(plan.tools if plan else ())))
    if not toolchains:
        return
    # Only downloads happen here, so no sandbox is needed.
    with Sandbox(Confinement(trusted_local=True)) as sandbox:
        for lock_id, python, *tools in sorted(toolchains):
            provider = PyPI(sandbox, Interpreter.find(python, tools), transaction.store)
            for file in provider.fetch(load(transaction, lock_id, Lock).packages):
                yield CARRIED_NOTES + file.name, transaction.put_stream(trees.read_pieces(file))


def _python_of_episode(transaction: Transaction, episode_id: str | None) -> str | None:
    """A task that names no Python is replayed on the one that it ran on."""
    facts = transaction.document(episode_id).get("execution_facts") if episode_id else None
    return python_of(((facts or {}).get("toolchain") or {}).get("resolved") or {})
