"""`show`: explain an episode, a task, an environment, an evaluation, a batch or a map."""

import contextlib
import os
from pathlib import Path

import click
from msgspec import to_builtins

from traaviis.objects import ids, layout
from traaviis.objects.canonical import Document
from traaviis.objects.documents import NOTES_LEFT_OUT
from traaviis.objects.refusal import UsageFault
from traaviis.objects.store import Store
from traaviis.plumbing import find_runs, runs
from traaviis.plumbing.console import json_option, print_json, printable, write
from traaviis.plumbing.explain import Explainer, play_back, record_of
from traaviis.plumbing.find_runs import Kept, describe_run
from traaviis.plumbing.find_task import task_name
from traaviis.plumbing.open_environment import describe, is_package, open_environment
from traaviis.plumbing.rev_parse import rev_parse
from traaviis.porcelain.show_map import describe_file, describe_map
from traaviis.porcelain.show_text import print_shown

_MAX_ROWS = 30


def show(
    store: Store, name: str | Path, *, rows: int | None = _MAX_ROWS, step: int | None = None
) -> Document:
    """Describe what a name stands for. `kind` says what it is; `rows` bounds an evaluation's.

    `step` chooses the frame that an episode on a map shows, in place of the last.
    """
    shown = _describe(store, name, rows, step)
    if step is not None and not (shown["kind"] == "episode" and shown["map"]):
        cause = f"{name} is no episode on a map, so it has no step to draw"
        raise UsageFault("KIND_MISMATCH", cause, "leave out --step")
    return shown


def _describe(store: Store, name: str | Path, rows: int | None, step: int | None) -> Document:
    if _is_world_file(name):
        return describe_file(name)
    if is_package(name):
        return _environment(store, name)
    if _is_export(name):
        from traaviis.substrates.exports import Importer

        return _episode(store, Importer(store).read(Path(name)), step)
    if kept := find_runs.find_run(store, str(name)):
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


def _is_world_file(name: str | Path) -> bool:
    return Path(name).suffix.lower() == ".wrl" and not os.path.isdir(name)


def _is_export(name: str | Path) -> bool:
    if not os.path.isdir(name):
        return False
    from traaviis.substrates.exports import INDEX

    return os.path.isfile(Path(name, INDEX))


def _task(store: Store, task_id: str) -> Document:
    task = ids.with_id(task_id, store.document(task_id))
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
        **describe(environment),
    }


def _run(store: Store, kept: Kept, rows: int | None) -> Document:
    records = [] if kept.is_batch else runs.read_records(store, kept.ref, rows)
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
        "receipt": ids.with_id(episode_id, store.document(episode_id)),
        **{part: getattr(found, part) for part in ("verdicts", "violations", "finding", "film")},
        "command": runs.command_of(store, found.receipt),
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


def _store_for(name: str) -> contextlib.AbstractContextManager[Store]:
    """A folder is read into a store of its own, unless this store made it and has its notes."""
    if _is_world_file(name):
        return Store.temporary()
    if not (is_package(name) or _is_export(name)):
        return Store()
    if ids.is_id(Path(name).name) and layout.exists(layout.locate()):
        with Store() as store:
            if store.has(Path(name).name) and store.handle.writable:
                return Store()
    return Store.temporary()


@click.command("show")
@click.argument("name")
@click.option("--diff", "diff_only", is_flag=True, help="Print only an episode's change, exactly.")
@click.option("--step", type=int, metavar="N", help="Draw an episode's map after step N.")
@click.option("--all", "everything", is_flag=True, help="Cut no list and no log.")
@json_option
def command(name: str, diff_only: bool, step: int | None, everything: bool, as_json: bool) -> None:
    """Explain an episode, a task, an environment, an evaluation or a batch.

    A world on a map is drawn, whether NAME is its task, its episode or its .wrl file.

    \b
    Examples:
      trvs show episode-5f2a9c
      trvs show episode-5f2a9c --diff | git apply
      trvs show episode-5f2a9c --step 12
    """
    with _store_for(name) as store:
        shown = show(store, name, rows=None if everything or as_json else _MAX_ROWS, step=step)
        if diff_only:
            if shown["kind"] != "episode":
                raise click.UsageError("--diff is for an episode")
            diff = Explainer(store).explain(shown["receipt"]["episode_id"]).diff
            write(printable(shown["diff"]).encode() if os.isatty(1) else diff)
        elif as_json:
            print_json(shown)
        else:
            print_shown(shown, everything=everything, step_only=step is not None)
