"""`grade`: ready-made diffs scored as ordinary episodes, with no agent."""

from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path

import click
from msgspec import structs

from traaviis.adapters.lab import label
from traaviis.adapters.swebench_files import Prediction, read_predictions
from traaviis.adapters.swebench_outcomes import failures_of, summary_of
from traaviis.kernel.protocol import Attempt
from traaviis.kernel.sessions import Kernel
from traaviis.objects import ids
from traaviis.objects.canonical import Document, pretty
from traaviis.objects.documents import REPOSITORY
from traaviis.objects.refusal import UsageFault
from traaviis.objects.store import Batch
from traaviis.plumbing.console import json_option, say
from traaviis.plumbing.harness import Harness
from traaviis.plumbing.open_environment import Environment, open_environment, store_for
from traaviis.plumbing.options import confinement_options, jobs_option
from traaviis.plumbing.plan_run import header_of, slots_of
from traaviis.plumbing.runs import Run, Slot
from traaviis.porcelain.filling import Evaluation, exporter_for, fill
from traaviis.porcelain.printing import (
    report_evaluation,
)
from traaviis.porcelain.progress import ConsoleProgress, Progress
from traaviis.porcelain.run_options import name_option, output_option, resume_option
from traaviis.report.output import write_output
from traaviis.report.summary import counted
from traaviis.sandbox.launch import Confinement
from traaviis.substrates.repository.fixture import Fixture
from traaviis.substrates.repository.runner import MAX_DIFF_BYTES, read_attempt
from traaviis.substrates.repository.substrate import RepositorySubstrate
from traaviis.substrates.secrets import Secrets

_MAX_LISTED = 5
_RUNNER = {"profile": "traaviis.predictions.v1"}


def grade(
    harness: Harness,
    environment: str | Path | Environment,
    predictions: str | Path,
    *,
    split: str = "all",
    only_submitted: bool = False,
    name: str | None = None,
    resume: bool = False,
    output: str | Path | None = None,
    summary: str | Path | None = None,
    progress: Progress | None = None,
    warn: Callable[[str], None] = lambda warning: None,
) -> Evaluation:
    """Score each task's prediction, and keep it all as `evals/NAME`.

    A task with no prediction is scored as unchanged, unless `only_submitted` leaves it out.
    """
    store = harness.store
    environment = open_environment(store, environment)
    substrate = harness.substrate(environment.manifest.substrate_profile)
    if not isinstance(substrate, RepositorySubstrate):
        cause = f"the tasks of {environment.name} are not {REPOSITORY}, so no diff answers them"
        raise UsageFault("KIND_MISMATCH", cause, "use `trvs eval`")
    every = slots_of(environment, split, 1)
    given = read_predictions(Path(predictions))
    diffs = _by_task(given, [slot.name for slot in every], warn)
    slots = [slot for slot in every if slot.name in diffs or not only_submitted]
    if absent := [slot.name for slot in slots if slot.name not in diffs]:
        warn(f"{_some(absent, 'task')} had no prediction, and will be scored as unchanged")

    header = header_of(harness, environment, split)
    header.agent = _identity(given, diffs)
    if len(slots) < len(every):
        header.env_id = header.split = None
        header.task_ids, header.planned = sorted(slot.task_id for slot in slots), len(slots)

    def predicted(slot: Slot, kernel: Kernel, session: str, batch: Batch) -> Attempt:
        if not kernel.runnable(session):
            return Attempt(task_id=slot.task_id)
        fixture = substrate.fixtures.of(kernel.task(session))
        return _attempt(fixture, diffs.get(slot.name, b""), batch)

    exporter = exporter_for(harness, output, environment.origin)
    with Run.begin(store, header, name, resume=resume) as run:
        evaluation = fill(harness, run, slots, predicted, exporter, progress or Progress())
    if summary:
        evidence = failures_of(store, evaluation.index)
        document = summary_of(evaluation.index, [slot.name for slot in every], diffs, evidence)
        write_output(Path(summary), [pretty(document).decode()])
    return evaluation


def _by_task(
    given: list[Prediction], names: list[str], warn: Callable[[str], None]
) -> dict[str, bytes]:
    """Return the diffs by task name. As in SWE-bench, the last prediction for a task wins."""
    known = set(names)
    keys = [p.instance_id if p.instance_id in known else label(p.instance_id) for p in given]
    diffs = {key: each.diff for key, each in zip(keys, given, strict=True) if key in known}
    if not diffs:
        raise UsageFault(
            "TASK_MISMATCH",
            f"no prediction names a task: the first is for {given[0].instance_id[:200]!r}, and "
            f"the first task is {min(names)!r}",
            "set each `instance_id` to a task's name, or grade another environment or split",
        )
    if large := [key for key, diff in diffs.items() if len(diff) > MAX_DIFF_BYTES]:
        cause = f"the patch for {large[0]} is larger than {MAX_DIFF_BYTES} bytes"
        raise UsageFault("PREDICTIONS_MALFORMED", cause, "make it smaller, or empty")
    if strays := [key for key in keys if key not in known]:
        warn(f"{_some(strays, 'prediction')} named no task here, and will be ignored")
    if repeated := [key for key, count in Counter(keys).items() if count > 1 and key in known]:
        warn(f"{_some(repeated, 'task')} had several predictions, of which the last counts")
    return diffs


def _some(names: list[str], noun: str) -> str:
    listed = [*sorted(names)[:_MAX_LISTED], *(["..."] if len(names) > _MAX_LISTED else [])]
    return f"{counted(len(names), noun)} ({', '.join(listed)})"


def _identity(given: list[Prediction], diffs: Mapping[str, bytes]) -> Document:
    """Return what stands for the agent, so that a run resumes only with the same diffs."""
    models = sorted({each.model_name_or_path for each in given if each.model_name_or_path})
    digest = ids.fingerprint({key: ids.object_id(diff) for key, diff in diffs.items()})
    named = [model.encode(errors="replace").decode() for model in models[:_MAX_LISTED]]
    return {"command": ["predictions", *named], "files": [["predictions", digest]]}


def _attempt(fixture: Fixture, diff: bytes, batch: Batch) -> Attempt:
    silence = dict.fromkeys(("stdout_digest", "stderr_digest"), batch.put(b""))
    event = {"command": ["grade"], "cwd": ".", "exit_code": None, **silence}
    handed_in = {fixture.patch_path: diff} if diff.strip() else {}
    with fixture.workspace(for_tests=True) as workspace:
        attempt = read_attempt(fixture, workspace, [event], batch, Secrets(), handed_in)
    facts = {"execution_facts_version": "residency.execution-facts.v1", "runner": _RUNNER}
    return structs.replace(attempt, execution_facts=facts | attempt.execution_facts)


@click.command("grade")
@click.argument("environment", metavar="ENV")
@click.option(
    "--predictions",
    metavar="FILE",
    required=True,
    help="JSON or JSON lines, with `instance_id` (a task's name) and `model_patch` (a diff).",
)
@click.option("--split", default="all", show_default=True)
@click.option("--only-submitted", is_flag=True, help="Leave out tasks that have no prediction.")
@name_option
@resume_option
@jobs_option
@output_option
@click.option("--summary", metavar="FILE", help="Also write SWE-bench's summary file.")
@json_option
@confinement_options
def command(
    environment: str,
    predictions: str,
    split: str,
    only_submitted: bool,
    name: str | None,
    resume: bool,
    jobs: int | None,
    output: str | None,
    summary: str | None,
    as_json: bool,
    confinement: Confinement,
) -> int:
    """Score ready-made diffs on the tasks of ENV, as ordinary episodes with no agent.

    A terminal gets the summary; a pipe or --json gets the evaluation as JSON.

    \b
    Example:
      trvs grade lab --predictions predictions.jsonl --summary summary.json
    """
    with store_for(environment) as store, Harness(store, confinement, jobs) as harness:
        evaluation = grade(
            harness,
            environment,
            predictions,
            split=split,
            only_submitted=only_submitted,
            name=name,
            resume=resume,
            output=output,
            summary=summary,
            progress=ConsoleProgress(),
            warn=lambda warning: say(warning, err=True),
        )
    return report_evaluation(evaluation, output, as_json)
