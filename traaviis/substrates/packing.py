"""From an `env.toml` to the documents of its tasks, its environment and its bundle."""

from collections import defaultdict
from pathlib import Path

from traaviis.formats import packages
from traaviis.formats.env_toml import Source, TaskSource, WorldTaskSource
from traaviis.objects import trees
from traaviis.objects.documents import FileEntry, load
from traaviis.objects.refusal import UsageFault
from traaviis.objects.store import Transaction
from traaviis.objects.trees import Snapshot
from traaviis.sandbox.launch import Confinement
from traaviis.substrates.repository.packing import TaskPacker
from traaviis.substrates.repository.pinning import locker
from traaviis.substrates.world.packing import pack_world


def pack_environment(
    transaction: Transaction,
    source: Source,
    confinement: Confinement,
    *,
    relock: bool = False,
    save_lock: bool = False,
) -> str:
    """Return the bundle's id. No ref moves."""
    names: dict[str, str] = {}
    splits: dict[str, list[str]] = defaultdict(list)
    shown: dict[str, FileEntry] = {}
    with locker(transaction.store, confinement, None if relock else source.lock_file) as lock:
        packer = TaskPacker(source, transaction, lock)
        for task in source.tasks:
            task_id = (
                pack_world(source, task, transaction)
                if isinstance(task, WorldTaskSource)
                else packer.task(task)
            )
            if names.setdefault(task_id, task.name) != task.name:
                raise UsageFault(
                    "TASK_DUPLICATE",
                    f"{source.where(task)} is the same as {names[task_id]!r} but for its name",
                    "remove one; `eval --repeat` runs a task more than once",
                )
            for split in task.splits:
                splits[split].append(task_id)
            shown |= _solution(transaction, source, packer, task, f"{packages.SOLUTIONS}{task_id}")
    if save_lock:
        lock.save(source.lock_file)
    if (readme := source.file.with_name("README.md")).is_file():
        shown[readme.name] = _stored(transaction, readme)
    by_name = {name: task_id for task_id, name in names.items()}
    presentation = packages.Presentation(source.name, source.description, by_name, shown)
    return packages.write_bundle(transaction, splits, presentation)[1]


def _solution(
    transaction: Transaction,
    source: Source,
    packer: TaskPacker,
    task: TaskSource | WorldTaskSource,
    place: str,
) -> dict[str, FileEntry]:
    if task.solution is None:
        return {}
    if isinstance(task, WorldTaskSource):
        return {f"{place}.jsonl": _stored(transaction, source.place(task.solution))}
    if source.place(task.solution).is_file():
        return {f"{place}.diff": _stored(transaction, source.place(task.solution))}
    tree = load(transaction, packer.overlay(task, "solution", task.solution), Snapshot)
    if tree.symlinks:
        raise UsageFault(
            "ENV_MALFORMED",
            f"{source.where(task)}: `solution` holds the link {min(tree.symlinks)}",
            "give the solution as a diff, which can make links and delete files",
        )
    return {f"{place}/{path}": tree.file(path) for path in tree.files}


def _stored(transaction: Transaction, file: Path) -> FileEntry:
    return FileEntry("0644", transaction.put_stream(trees.read_pieces(file.resolve())))
