"""`rescore`: kept work under another reward or corrected tests, with no agent."""

import os
from pathlib import Path

import click

from traaviis.objects.store import Store
from traaviis.plumbing.console import json_option
from traaviis.plumbing.harness import Harness
from traaviis.plumbing.options import confinement_options, jobs_option
from traaviis.plumbing.plan_rescoring import plan_rescoring
from traaviis.plumbing.runs import Run
from traaviis.porcelain.filling import Evaluation, exporter_for, fill
from traaviis.porcelain.printing import (
    report_evaluation,
)
from traaviis.porcelain.progress import ConsoleProgress, Progress
from traaviis.porcelain.run_options import name_option, output_option, resume_option
from traaviis.sandbox.launch import Confinement


def rescore(
    harness: Harness,
    source: str | Path,
    *,
    reward: str | Path | None = None,
    environment: str | Path | None = None,
    name: str | None = None,
    resume: bool = False,
    output: str | Path | None = None,
    progress: Progress | None = None,
) -> Evaluation:
    """Score an evaluation or an episode again, as a new evaluation. The old one stays."""
    store = harness.store
    plan = plan_rescoring(store, source, reward=reward, environment=environment)
    plan.header.runner = harness.sandbox.facts()
    exporter = exporter_for(harness, output)
    with Run.begin(store, plan.header, name, resume=resume) as run:
        return fill(harness, run, plan.slots, plan.attempt, exporter, progress or Progress())


@click.command("rescore")
@click.argument("source", metavar="NAME|EPISODE")
@click.option("--reward", metavar="FILE", help="Another reward, as TOML or JSON.")
@click.option("--env", "environment", metavar="ENV", help="An environment with corrected tasks.")
@name_option
@resume_option
@jobs_option
@output_option
@json_option
@confinement_options
def command(
    source: str,
    reward: str | None,
    environment: str | None,
    name: str | None,
    resume: bool,
    jobs: int | None,
    output: str | None,
    as_json: bool,
    confinement: Confinement,
) -> int:
    """Score a kept evaluation or episode again, with no agent, as a new evaluation.

    With --env, tasks are matched by name. With neither option, the same tasks are judged by this
    installation's verifiers.

    \b
    Examples:
      trvs rescore first --reward reward.toml --name first-reweighted
      trvs rescore first --env lab
    """
    with Store(create=os.path.isdir(source)) as store, Harness(store, confinement, jobs) as harness:
        evaluation = rescore(
            harness,
            source,
            reward=reward,
            environment=environment,
            name=name,
            resume=resume,
            output=output,
            progress=ConsoleProgress(),
        )
    return report_evaluation(evaluation, output, as_json)
