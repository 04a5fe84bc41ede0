"""`grade`: ready-made diffs scored as ordinary episodes, with no agent."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, Unpack

import click

from traaviis.adapters.predictions import diffs_by_task, identity_of, some
from traaviis.adapters.swebench.outcomes import failures_of, swebench_summary
from traaviis.adapters.swebench.records import read_predictions
from traaviis.objects.canonical import pretty
from traaviis.plumbing.open_environment import Environment
from traaviis.plumbing.plan_evaluation import plan_evaluation
from traaviis.plumbing.write_attempt import write_attempt
from traaviis.plumbing.write_evaluation import Evaluation, Keeping, write_evaluation
from traaviis.report.output import write_output
from traaviis.runs.harness import Harness
from traaviis.sandbox.launch import Confinement
from traaviis.terminal.console import json_option, say
from traaviis.terminal.options import confinement_options, jobs_option
from traaviis.terminal.printing import report_evaluation
from traaviis.terminal.progress import ConsoleProgress
from traaviis.terminal.run_options import name_option, output_option, resume_option, split_option
from traaviis.terminal.stores import store_for


def grade(
    harness: Harness,
    environment: str | Path | Environment,
    predictions: str | Path,
    *,
    split: str = "all",
    only_submitted: bool = False,
    summary: str | Path | None = None,
    warn: Callable[[str], None] = lambda warning: None,
    **keeping: Unpack[Keeping],
) -> Evaluation:
    """Score each task's prediction, and keep it all as `evals/NAME`.

    A task with no prediction is scored as unchanged, unless `only_submitted` leaves it out.
    """
    whole = plan_evaluation(harness.store, environment, split)
    given, names = read_predictions(Path(predictions)), [slot.name for slot in whole.slots]
    diffs = diffs_by_task(given, names, warn)
    plan = whole.only(diffs) if only_submitted else whole
    if absent := [slot.name for slot in plan.slots if slot.name not in diffs]:
        warn(f"{some(absent, 'task')} had no prediction, and will be scored as unchanged")
    plan.header.agent = identity_of(given, diffs)
    evaluation = write_evaluation(
        harness,
        plan,
        lambda slot, into: write_attempt(harness, slot.task_id, diffs.get(slot.name, b""), into),
        **keeping,
    )
    if summary:
        failures = failures_of(harness.store, evaluation.index)
        document = swebench_summary(evaluation.index, names, diffs, failures)
        write_output(Path(summary), [pretty(document).decode()])
    return evaluation


@click.command("grade")
@click.argument("environment", metavar="ENV")
@click.option(
    "--predictions",
    metavar="FILE",
    required=True,
    help="JSON or JSON lines, with `instance_id` (a task's name) and `model_patch` (a diff).",
)
@split_option
@click.option("--only-submitted", is_flag=True, help="Leave out tasks that have no prediction.")
@name_option
@resume_option
@jobs_option
@output_option
@click.option("--summary", metavar="FILE", help="Also write SWE-bench's summary file.")
@json_option
@confinement_options
def command(
    environment: str, jobs: int | None, as_json: bool, confinement: Confinement, **options: Any
) -> int:
    """Score ready-made diffs on the tasks of ENV, as ordinary episodes with no agent.

    A terminal gets the summary; a pipe or --json gets the evaluation as JSON.

    \b
    Example:
      trvs grade lab --predictions predictions.jsonl --summary summary.json
    """
    with store_for(environment) as store, Harness(store, confinement, jobs) as harness:
        warn = functools.partial(say, err=True)
        evaluation = grade(harness, environment, progress=ConsoleProgress(), warn=warn, **options)
    return report_evaluation(evaluation, options["output"], as_json)
