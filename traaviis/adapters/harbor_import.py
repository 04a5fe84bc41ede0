"""Importing Harbor's tasks, each tried before it is kept."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from traaviis.adapters import harbor
from traaviis.adapters.lab import Imported, label, write_lab
from traaviis.agents.launching import DEFAULT_TIMEOUT
from traaviis.formats.answers import note_origins
from traaviis.formats.env_toml import read_source, require_distinct
from traaviis.kernel.protocol import Task
from traaviis.objects import files
from traaviis.objects.canonical import Document
from traaviis.objects.refusal import Malformed, TaskFault, UsageFault
from traaviis.runs.environments import of_bundle
from traaviis.runs.harness import Harness
from traaviis.sandbox.disturbance import disturbed
from traaviis.sandbox.launch import Mount
from traaviis.substrates.packing import pack_environment
from traaviis.substrates.repository.attempts import agent_setting
from traaviis.substrates.repository.diffs import render_diff
from traaviis.substrates.repository.grader import GraderJudge
from traaviis.substrates.repository.prepared import PreparedTask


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


def _packed(harness: Harness, lab: Path, task: Document) -> PreparedTask:
    write_lab(lab, "trial", {}, [task])
    with harness.store.batch() as transaction:
        bundle_id = pack_environment(transaction, read_source(lab), harness.sandbox.confinement)
    (lab / "env.toml").unlink()
    [task_id] = of_bundle(harness.store, bundle_id).tasks("all")
    return harness.repositories.prepared_tasks.of(Task.load(harness.store, task_id))


def _try(prepared: PreparedTask, solution: Path) -> str:
    """Run `solve.sh` as an agent would be run, and return its change as a diff."""
    judge = GraderJudge(prepared)
    if miss := judge.baseline_miss([run.seen for run in judge.baseline()]):
        raise harbor.unsupported(f"before any change, {miss.reason}")
    if not (solution / "solve.sh").is_file():
        return ""
    transaction, timeout = (
        prepared.store.batch(),
        prepared.task.spec.agent_run_policy.timeout_seconds,
    )
    with prepared.workspace(as_copy=True) as workspace:
        setting = agent_setting(prepared, workspace)
        script = (solution / "solve.sh").read_bytes().removeprefix(b"\xef\xbb\xbf")
        outcome = prepared.sandbox.run(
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
        change = prepared.change_in(workspace, transaction).changes
    is_blank = all(line.lstrip()[:1] in b"#" for line in script.splitlines())
    if not is_blank and (miss := judge.judge(change, transaction).miss):
        said = f"; solve.sh said: {outcome.last_words()}" if outcome.exit_code != 0 else ""
        raise harbor.unsupported(f"its own solution fails without an image: {miss.reason}{said}")
    return "".join(render_diff(transaction, prepared.tree, change))
