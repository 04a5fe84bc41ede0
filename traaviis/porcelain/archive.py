"""`archive`: an evaluation or a batch as one file that a stranger can verify."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path

import click

from traaviis.kernel.protocol import Task
from traaviis.objects import files, trees
from traaviis.objects.canonical import Document
from traaviis.objects.documents import load
from traaviis.objects.refusal import Refusal, UsageFault
from traaviis.objects.store import Batch, Store
from traaviis.plumbing import find_runs
from traaviis.plumbing.console import json_option, print_json, say
from traaviis.plumbing.pack_objects import write_closure
from traaviis.plumbing.runs import RECORD_NOTES
from traaviis.plumbing.shipping import contents_of
from traaviis.sandbox.launch import Confinement
from traaviis.sandbox.sandbox import Sandbox
from traaviis.sandbox.toolchains import python_of
from traaviis.sandbox.wheels import CARRIED_NOTES, Interpreter, Lock, Wheelhouse, only_file
from traaviis.substrates.repository.plan import read_plan


def archive(
    store: Store, name: str, file: str | Path, *, wheels: bool = True, notes: bool = True
) -> str:
    """Write the archive, and return the ref that it holds."""
    kept = find_runs.require_run(store, name)
    if not kept.header.finished:
        raise UsageFault("RUN_UNFINISHED", f"{kept.ref} is not finished", "finish it with --resume")
    batch = Batch(store)
    contents = contents_of(batch, [kept.ref])
    if wheels:
        first = next(iter(find_runs.evaluations_of(store, kept).values()))
        episodes = find_runs.read_index(store, first)["episodes"]
        contents.refs[kept.ref].notes.update(_locked_files(batch, episodes))
    for packed in () if notes else contents.refs.values():
        for label in (label for label in packed.notes if label.startswith(RECORD_NOTES)):
            packed.notes[label] = batch.put_json(
                store.document(packed.notes[label]) | {"files": {}}
            )
    with files.new_file(Path(file)) as opened:
        write_closure(batch, contents, opened)
    return kept.ref


def _locked_files(batch: Batch, episodes: list[Document]) -> Iterator[tuple[str, str]]:
    toolchains = set()
    load_task = functools.cache(lambda task_id: Task.load(batch, task_id))
    for episode in episodes:
        if (task := load_task(episode["task_id"])).spec.lock:
            python = task.spec.python or _python_of_episode(batch, episode.get("episode_id"))
            with contextlib.suppress(Refusal):  # A malformed plan runs nothing.
                plan = task.spec.test_plan and read_plan(task.spec.test_plan, task.id)
                toolchains.add((task.spec.lock, python or "", *(plan.tools if plan else ())))
    if not toolchains:
        return
    # Only downloads happen here, so no sandbox is needed.
    with Sandbox(Confinement(trusted_local=True)) as sandbox:
        for lock_id, python, *tools in sorted(toolchains):
            wheelhouse = Wheelhouse(sandbox, Interpreter.find(python, tools), batch.store)
            for entry in wheelhouse.downloads(load(batch, lock_id, Lock).packages):
                file = only_file(entry.path)
                yield CARRIED_NOTES + file.name, batch.put_stream(trees.read_pieces(file))


def _python_of_episode(batch: Batch, episode_id: str | None) -> str | None:
    """A task that names no Python is replayed on the one that it ran on."""
    facts = batch.document(episode_id).get("execution_facts") if episode_id else None
    return python_of(((facts or {}).get("toolchain") or {}).get("resolved") or {})


@click.command("archive")
@click.argument("name")
@click.argument("file")
@click.option(
    "--no-wheels", is_flag=True, help="Leave out locked packages; verifying fetches them."
)
@click.option("--no-notes", is_flag=True, help="Leave out test logs and transcripts.")
@json_option
def command(name: str, file: str, no_wheels: bool, no_notes: bool, as_json: bool) -> None:
    """Write an evaluation or a batch, with all that replay needs, as one FILE.

    It holds the hidden tests of its own tasks, and no solution.

    \b
    Example:
      trvs archive first first.trvs
    """
    with Store() as store:
        ref = archive(store, name, file, wheels=not no_wheels, notes=not no_notes)
    size = Path(file).stat().st_size
    if as_json:
        print_json({"ref": ref, "file": file, "bytes": size})
    else:
        say(f"wrote {ref} to {file} ({size / 1e6:.2f} MB)\nto check it: trvs verify-eval {file}")
