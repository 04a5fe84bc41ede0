"""`rescore`: kept work under another reward or corrected tests, with no agent."""

import os
from pathlib import Path
from typing import Any, Unpack

import click

from traaviis.objects.store import Store
from traaviis.plumbing.read_attempts import read_attempts
from traaviis.plumbing.write_evaluation import Evaluation, Keeping, write_evaluation
from traaviis.runs.harness import Harness
from traaviis.sandbox.launch import Confinement
from traaviis.terminal.console import json_option
from traaviis.terminal.options import confinement_options, jobs_option, rescoring_options
from traaviis.terminal.printing import report_evaluation
from traaviis.terminal.progress import ConsoleProgress
from traaviis.terminal.run_options import name_option, output_option, resume_option


def rescore(
    harness: Harness,
    source: str | Path,
    *,
    reward: str | Path | None = None,
    environment: str | Path | None = None,
    **keeping: Unpack[Keeping],
) -> Evaluation:
    """Score an evaluation or an episode again, as a new evaluation. The old one stays."""
    plan, attempts = read_attempts(harness.store, source, reward=reward, environment=environment)
    return write_evaluation(harness, plan, attempts, **keeping)


@click.command("rescore")
@rescoring_options
@name_option
@resume_option
@jobs_option
@output_option
@json_option
@confinement_options
def command(
    source: str, jobs: int | None, as_json: bool, confinement: Confinement, **options: Any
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
        evaluation = rescore(harness, source, progress=ConsoleProgress(), **options)
    return report_evaluation(evaluation, options["output"], as_json)
