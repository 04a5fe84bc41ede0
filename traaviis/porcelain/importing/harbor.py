"""`import harbor`: Harbor's tasks that need no image, each tried before it is kept."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import click

from traaviis.adapters import harbor
from traaviis.adapters.lab import Imported, label, write_lab
from traaviis.kernel.protocol import Task
from traaviis.objects import files
from traaviis.objects.canonical import Document
from traaviis.objects.refusal import Malformed, TaskFault, UsageFault
from traaviis.objects.store import Store
from traaviis.plumbing.console import json_option, say
from traaviis.plumbing.harness import Harness
from traaviis.plumbing.options import confinement_options, jobs_option
from traaviis.plumbing.write_environment import write_environment
from traaviis.porcelain.importing.options import into_option, report_import
from traaviis.sandbox.disturbance import disturbed
from traaviis.sandbox.launch import Confinement, Mount
from traaviis.substrates.answers import note_origins
from traaviis.substrates.authoring import read_source, require_distinct
from traaviis.substrates.launching import DEFAULT_TIMEOUT
from traaviis.substrates.repository.diffs import render_diff
from traaviis.substrates.repository.fixture import Fixture
from traaviis.substrates.repository.grader import GraderJudge
from traaviis.substrates.repository.runner import agent_setting


def import_harbor(
    harness: Harness,
    source: str | Path,
    into: str | Path,
    *,
    on_task: Callable[[str], None] = lambda name: None,
) -> Imported:
    """Import one task, or a folder of them. A task is kept only if its solution passes here."""
    root = Path(source).resolve()
    folders = harbor.find_tasks(root)
    require_distinct((label(each.name) for each in folders), "TASK_DUPLICATE", "the folder name")

    def import_one(folder: Path) -> tuple[str, Document | str]:
        name = label(folder.name)
        with harness.sandbox.folder(on_disk=True) as staging:
            try:
                task = harbor.translate(folder, name, staging)
                diff = _try(_packed(harness, staging, task), folder / "solution")
            except (TaskFault, UsageFault, Malformed) as refusal:
                return name, refusal.cause
            shutil.copytree(staging, lab, symlinks=True, dirs_exist_ok=True)
        if diff:
            (lab / "solutions").mkdir(exist_ok=True)
            (lab / "solutions" / f"{name}.diff").write_bytes(diff.encode())
        return name, task | {"solution": f"solutions/{name}.diff" if diff else None}

    with files.new_folder(Path(into)) as lab:
        results = dict(harness.each(import_one, folders, lambda result: on_task(result[0])))
        tasks = [task for task in results.values() if isinstance(task, dict)]
        if tasks:
            write_lab(lab, Path(into).resolve().name, {}, tasks)
            note_origins(lab, Path(into), folders)
    left_out = {name: cause for name, cause in results.items() if isinstance(cause, str)}
    return Imported(Path(into), [task["name"] for task in tasks], left_out)


def _packed(harness: Harness, lab: Path, task: Document) -> Fixture:
    write_lab(lab, "trial", {}, [task])
    with harness.store.batch() as batch:
        environment = write_environment(batch, read_source(lab), harness.sandbox.confinement)
    (lab / "env.toml").unlink()
    return harness.repositories.fixtures.of(Task.load(harness.store, environment.tasks("all")[0]))


def _try(fixture: Fixture, solution: Path) -> str:
    """Run `solve.sh` as an agent would be run, and return its change as a diff."""
    judge = GraderJudge(fixture)
    if miss := judge.baseline_miss([run.seen for run in judge.baseline()]):
        raise harbor.unsupported(f"before any change, {miss.reason}")
    if not (solution / "solve.sh").is_file():
        return ""
    batch, timeout = fixture.store.batch(), fixture.task.spec.agent_run_policy.timeout_seconds
    with fixture.workspace(as_copy=True) as workspace:
        setting = agent_setting(fixture, workspace)
        script = (solution / "solve.sh").read_bytes().removeprefix(b"\xef\xbb\xbf")
        outcome = fixture.sandbox.run(
            replace(
                setting,
                argv=["bash", "-c", 'eval "$(cat)"', "/solution/solve.sh"],
                stdin=script.replace(b"\r\n", b"\n"),
                timeout=timeout or DEFAULT_TIMEOUT,
                mounts=[*setting.mounts, Mount(str(solution), "/solution")],
            )
        )
        if outcome.disturbed:
            raise disturbed(outcome.disturbed)
        change = fixture.change_in(workspace, batch).changes
    is_blank = all(line.lstrip()[:1] in b"#" for line in script.splitlines())
    if not is_blank and (miss := judge.judge(change, batch).miss):
        said = f"; solve.sh said: {outcome.last_words()}" if outcome.exit_code != 0 else ""
        raise harbor.unsupported(f"its own solution fails without an image: {miss.reason}{said}")
    return "".join(render_diff(batch, fixture.tree, change))


@click.command("harbor")
@click.argument("source", metavar="DIR", type=click.Path(exists=True, file_okay=False))
@into_option
@jobs_option
@json_option
@confinement_options
def command(
    source: str, into: str, jobs: int | None, as_json: bool, confinement: Confinement
) -> int:
    """Import a Harbor task, or a folder of them. One that needs an image is left out, by name.

    \b
    Example:
      trvs import harbor tasks/ --into lab
    """
    with Store.temporary() as store, Harness(store, confinement, jobs) as harness:
        imported = import_harbor(
            harness, source, into, on_task=lambda name: say(f"tried {name}", err=True)
        )
    return report_import(imported, as_json)
