"""From an id, a ref, a `task.json` or a one-task package to a task in the store."""

import os
from pathlib import Path
from typing import NamedTuple

from traaviis.objects import ids, refs
from traaviis.objects.canonical import parse
from traaviis.objects.documents import TaskSpec, convert
from traaviis.objects.refusal import UsageFault
from traaviis.objects.store import Store
from traaviis.plumbing.open_environment import is_package, open_environment
from traaviis.plumbing.rev_parse import refs_named, rev_parse


class FoundTask(NamedTuple):
    id: str
    name: str
    # The folder that it was opened from, which holds its answers.
    origin: Path | None = None


def find_task(store: Store, name: str | Path) -> FoundTask:
    place = Path(name)
    if os.path.isfile(place):
        return _from_file(store, place)
    if is_package(place) or (refs.read(store, f"envs/{name}") and not _task_refs(store, str(name))):
        environment = open_environment(store, name)
        names = environment.task_names()
        if len(names) != 1:
            raise UsageFault(
                "TASK_AMBIGUOUS",
                f"{name} has {len(names)} tasks",
                f"name one, such as {environment.name}/{min(names.values(), default='NAME')}, "
                "or run them all with `trvs eval`",
            )
        return FoundTask(*names.popitem(), environment.origin)
    if os.path.isfile(place / "task.json"):
        return _from_file(store, place / "task.json")
    task_id = rev_parse(store, str(name), "task")
    return FoundTask(task_id, task_name(store, task_id))


def task_name(store: Store, task_id: str) -> str:
    named = (ref for ref, target in refs.listing(store, "tasks/").items() if target == task_id)
    return next(named, ids.short(task_id)).rpartition("/")[2]


def _task_refs(store: Store, name: str) -> list[str]:
    return [ref for ref in refs_named(store, name) if ref.startswith("tasks/")]


def _from_file(store: Store, file: Path) -> FoundTask:
    from traaviis.plumbing.verify_closure import verify_closure
    from traaviis.substrates import exports
    from traaviis.substrates.admission import Folder, altered

    document = parse(file.read_bytes(), file, "ENV_MALFORMED")
    task_id = ids.document_id("task", document)
    if document.get("task_id", task_id) != task_id:
        raise altered("REOPEN_TASK_ID", f"{file} is {task_id}, and claims another id")
    spec = convert(document, TaskSpec, file, "ENV_MALFORMED")
    folder = file.resolve().parent
    package = next(filter(is_package, (folder, folder.parent)), None)
    if package:
        open_environment(store, package)
    elif (folder / exports.INDEX).is_file():
        exports.Importer(store).read(folder)
    with store.batch() as batch:
        if not package and (folder / "snapshot.json").is_file() and (folder / "subject").is_dir():
            beside = Folder.read(batch, folder)
            beside.admit("rew", "reward.json", spec.reward_id)
            beside.admit_tree(str(spec.subject.get("snapshot_id")), "snapshot.json", "subject")
        batch.put_document("task", document)
        for fault in verify_closure(batch, [task_id]).faults.values():
            raise UsageFault("TASK_UNBOUND", f"{file}: {fault}", "pack or open its package first")
    return FoundTask(task_id, task_name(store, task_id), package)
