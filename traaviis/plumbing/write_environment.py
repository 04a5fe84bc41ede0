"""Turning an authoring folder into stored documents, and a stored bundle into a package."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from traaviis.objects import files, ids, trees
from traaviis.objects.canonical import pretty
from traaviis.objects.documents import Change, TaskSpec, load
from traaviis.objects.links import closure
from traaviis.objects.packfile import Contents, write_pack
from traaviis.objects.refusal import UsageFault
from traaviis.objects.store import Batch
from traaviis.objects.trees import Snapshot
from traaviis.plumbing.open_environment import Environment, members_of, of_bundle
from traaviis.sandbox.launch import Confinement
from traaviis.sandbox.sandbox import Sandbox
from traaviis.sandbox.wheels import Interpreter, LockedPackage, Wheelhouse
from traaviis.substrates import packages
from traaviis.substrates.admission import Folder, admit_package
from traaviis.substrates.authoring import Source, TaskSource, WorldTaskSource
from traaviis.substrates.env_lock import EnvLock
from traaviis.substrates.repository.packing import TaskPacker
from traaviis.substrates.world.packing import pack_world


def write_environment(
    batch: Batch,
    source: Source,
    confinement: Confinement,
    *,
    relock: bool = False,
    save_lock: bool = False,
) -> Environment:
    """Store every task of a source, the environment and its bundle. No ref moves."""
    names: dict[str, str] = {}
    splits: dict[str, list[str]] = defaultdict(list)
    shown: dict[str, Change] = {}
    with locker(confinement, relock, source.lock_file) as lock:
        packer = TaskPacker(source, batch, lock)
        for task in source.tasks:
            task_id = (
                pack_world(source, task, batch)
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
            shown |= _solution(batch, source, packer, task, f"{packages.SOLUTIONS}{task_id}")
    if save_lock:
        lock.save(source.lock_file)
    if (readme := source.file.with_name("README.md")).is_file():
        shown[readme.name] = _stored(batch, readme)
    by_name = {name: task_id for task_id, name in names.items()}
    presentation = packages.Presentation(source.name, source.description, by_name, shown)
    return of_bundle(batch, packages.write_bundle(batch, splits, presentation)[1])


def write_package(batch: Batch, bundle_id: str, destination: Path) -> None:
    """Write a package folder. It is opened again from disk before it appears."""
    members = members_of(batch, bundle_id)
    modes: dict[str, str] = {path: member.mode for path, member in members.items()}
    tree = Snapshot({path: member.blob for path, member in members.items()}, modes)
    with files.new_folder(destination) as folder:
        trees.write_tree(batch, tree, folder)
        listing = pretty(ids.with_id(bundle_id, batch.document(bundle_id)))
        trees.write_file(str(folder / packages.BUNDLE), [listing], "0644")
        tasks = of_bundle(batch, bundle_id).manifest.tasks
        specs = (load(batch, member.task_id, TaskSpec) for member in tasks)
        if subjects := packages.packed_subjects(specs, members):
            # Snapshots lie side by side, so that each is compressed against the one before.
            held = sorted(closure(batch, subjects), key=lambda oid: ids.kind_of(oid) == "snap")
            with files.new_file(folder / packages.SUBJECTS) as pack:
                write_pack(batch, held, Contents(subjects), pack)
        admit_package(Folder.open(batch, folder))


def _solution(
    batch: Batch, source: Source, packer: TaskPacker, task: TaskSource | WorldTaskSource, place: str
) -> dict[str, Change]:
    if task.solution is None:
        return {}
    if isinstance(task, WorldTaskSource):
        return {f"{place}.jsonl": _stored(batch, source.place(task.solution))}
    if source.place(task.solution).is_file():
        return {f"{place}.diff": _stored(batch, source.place(task.solution))}
    tree = load(batch, packer.overlay(task, "solution", task.solution), Snapshot)
    if tree.symlinks:
        raise UsageFault(
            "ENV_MALFORMED",
            f"{source.where(task)}: `solution` holds the link {min(tree.symlinks)}",
            "give the solution as a diff, which can make links and delete files",
        )
    return {f"{place}/{path}": tree.file(path) for path in tree.files}


def _stored(batch: Batch, file: Path) -> Change:
    return Change("0644", batch.put_stream(trees.read_pieces(file.resolve())))


@contextlib.contextmanager
def locker(confinement: Confinement, fresh: bool, file: Path | None = None) -> Iterator[EnvLock]:
    """Lend a lock that starts from `file`, unless it is to be `fresh`."""
    with contextlib.ExitStack() as stack:

        @functools.cache
        def sandbox() -> Sandbox:
            return stack.enter_context(Sandbox(confinement))

        def solve(requirements: Sequence[str], python: str) -> list[LockedPackage]:
            from traaviis.sandbox.locking import resolve

            return resolve(Wheelhouse(sandbox(), Interpreter.find(python)), requirements)

        yield EnvLock(solve, None if fresh else file)
