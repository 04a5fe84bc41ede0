"""`describe`: all that is known of an episode, a task, an environment or a run."""

import contextlib
import os
from pathlib import Path

import click
from msgspec import to_builtins

from traaviis.formats.packages import is_package
from traaviis.objects import ids, layout
from traaviis.objects.canonical import Document
from traaviis.objects.documents import NOTES_LEFT_OUT
from traaviis.objects.names import rev_parse
from traaviis.objects.refusal import UsageFault
from traaviis.objects.store import Store
from traaviis.plumbing.open_environment import open_environment
from traaviis.runs.environments import task_name
from traaviis.runs.explaining import Explainer, play_back, record_of
from traaviis.runs.finding import StoredRun, describe_run, find_run
from traaviis.runs.records import command_of, read_records
from traaviis.terminal.console import print_json
from traaviis.terminal.maps import describe_map


def describe(
    store: Store, name: str | Path, rows: int | None = None, step: int | None = None
) -> Document:
    """`rows` bounds an evaluation's records, and `step` chooses the frame of a map."""
    if is_package(name):
        return _environment(store, name)
    if _is_export(name):
        from traaviis.formats.exports import ExportReader

        return _episode(store, ExportReader(store).read(Path(name)), step)
    if kept := find_run(store, str(name)):
        return _run(store, kept, rows)
    oid = rev_parse(store, str(name).rstrip("/"))
    match ids.kind_of(oid):
        case "episode":
            return _episode(store, oid, step)
        case "task":
            return _task(store, oid)
        case "env" | "bundle":
            return _environment(store, name)
    raise UsageFault(
        "KIND_MISMATCH", f"there is nothing to explain in {oid}", "use `trvs cat-object`"
    )


def _is_export(name: str | Path) -> bool:
    if not os.path.isdir(name):
        return False
    from traaviis.formats.exports import INDEX

    return os.path.isfile(Path(name, INDEX))


def diff_of(store: Store, episode_id: str) -> bytes:
    """Return an episode's change exactly, where a description has it as text."""
    return Explainer(store).explain(episode_id).diff


def _task(store: Store, task_id: str) -> Document:
    task = store.document_with_id(task_id)
    played = play_back(store, task_id)
    return {
        "kind": "task",
        "name": task_name(store, task_id),
        "task": task,
        "reward": store.document(task["reward_id"]),
        "map": played and describe_map(*played),
    }


def _environment(store: Store, name: str | Path) -> Document:
    environment = open_environment(store, name)
    return {
        "kind": "environment",
        "description": environment.labels.description,
        **environment.description(),
    }


def _run(store: Store, kept: StoredRun, rows: int | None) -> Document:
    records = [] if kept.is_batch else read_records(store, kept.ref, rows)
    reruns = to_builtins(kept.header.reruns)
    return {**describe_run(store, kept), "reruns": reruns, "records": to_builtins(records)}


def _episode(store: Store, episode_id: str, step: int | None) -> Document:
    found = Explainer(store).explain(episode_id)
    evaluation, record = record_of(store, episode_id)
    task_id, notes = found.receipt.task_id, record.files if record else {}
    texts = {"stdout": found.stdout, "stderr": found.stderr, "diff": found.diff}
    played = found.film and play_back(store, task_id, found.receipt.trace_id)
    return {
        "kind": "episode",
        "name": record.name if record else task_name(store, task_id),
        "receipt": store.document_with_id(episode_id),
        **{part: getattr(found, part) for part in ("verdicts", "violations", "finding", "film")},
        "command": command_of(store, found.receipt),
        "evaluation": evaluation,
        "record": to_builtins(record),
        "map": describe_map(*played, step) if played else None,
        **{key: data.decode(errors="replace") for key, data in texts.items()},
        "logs": {
            label: store.read(blob).decode(errors="replace")
            for label, blob in notes.items()
            if label.startswith("tests/") or label == NOTES_LEFT_OUT
        },
    }


def store_to_describe(name: str) -> contextlib.AbstractContextManager[Store]:
    """A folder is read into a store of its own, unless this store made it and has its notes."""
    if not (is_package(name) or _is_export(name)):
        return Store()
    if ids.is_id(Path(name).name) and layout.exists(layout.locate()):
        with Store() as store:
            if store.has(Path(name).name) and store.handle.writable:
                return Store()
    return Store.temporary()


@click.command("describe")
@click.argument("name")
def command(name: str) -> None:
    """Print all that is known of an episode, a task, an environment or a run, as JSON.

    \b
    Example:
      trvs describe episode-5f2a9c
    """
    with store_to_describe(name) as store:
        print_json(describe(store, name))
