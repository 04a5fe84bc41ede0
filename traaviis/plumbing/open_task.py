"""`open-task`: from an id, a ref, a `task.json` or a one-task package to a task in the store."""

import os
from pathlib import Path
from typing import NamedTuple

import click

from traaviis.formats.packages import is_package
from traaviis.objects import ids, refs
from traaviis.objects.canonical import parse
from traaviis.objects.documents import TaskSpec, convert
from traaviis.objects.links import verify_closure
from traaviis.objects.names import refs_named, rev_parse
from traaviis.objects.refusal import UsageFault
from traaviis.objects.store import Store
from traaviis.plumbing.open_environment import open_environment
from traaviis.runs.environments import task_name
from traaviis.terminal.console import say


class FoundTask(NamedTuple):
    id: str
    name: str
    # The folder that it was opened from, which holds its answers.
    origin: Path | None = None


def open_task(store: Store, name: str | Path) -> FoundTask:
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


def _task_refs(store: Store, name: str) -> list[str]:
    return [ref for ref in refs_named(store, name) if ref.startswith("tasks/")]


def _from_file(store: Store, file: Path) -> FoundTask:
    from traaviis.formats import exports
    from traaviis.formats.admission import PackageFiles, altered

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
        exports.ExportReader(store).read(folder)
    with store.batch() as transaction:
        if not package and (folder / "snapshot.json").is_file() and (folder / "subject").is_dir():
            beside = PackageFiles.read(transaction, folder)
            beside.admit("rew", "reward.json", spec.reward_id)
            beside.admit_tree(str(spec.subject.get("snapshot_id")), "snapshot.json", "subject")
        transaction.put_document("task", document)
        for fault in verify_closure(transaction, [task_id]).faults.values():
            raise UsageFault("TASK_UNBOUND", f"{file}: {fault}", "pack or open its package first")
    return FoundTask(task_id, task_name(store, task_id), package)


@click.command("open-task")
@click.argument("name", metavar="TASK")
def command(name: str) -> None:
    """Print a task's id, first taking it into the store if it is a file or a package.

    \b
    Example:
      trvs open-task lab/fix-median
    """
    with Store(create=os.path.exists(name)) as store:
        say(open_task(store, name).id)
