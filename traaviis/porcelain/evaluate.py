"""`eval`: run an agent on a split of an environment."""

from pathlib import Path
from typing import Any, Unpack

import click

from traaviis.adapters.ray.option import pool_option
from traaviis.agents.agent import Agent
from traaviis.plumbing.open_environment import Environment, open_environment
from traaviis.plumbing.plan_evaluation import plan_evaluation
from traaviis.plumbing.write_evaluation import Evaluation, Keeping, write_evaluation
from traaviis.runs.harness import Harness, Pool
from traaviis.sandbox.launch import Confinement
from traaviis.terminal.console import json_option
from traaviis.terminal.options import AgentCommand, agent_options, confinement_options
from traaviis.terminal.printing import report_evaluation
from traaviis.terminal.progress import ConsoleProgress
from traaviis.terminal.run_options import (
    name_option,
    output_option,
    repeat_option,
    rerun_option,
    resume_option,
    retries_option,
    split_option,
)
from traaviis.terminal.stores import store_for


def evaluate(
    harness: Harness,
    environment: str | Path | Environment,
    agent: Agent,
    *,
    split: str = "all",
    repeat: int = 1,
    **keeping: Unpack[Keeping],
) -> Evaluation:
    """Run the agent on each task of a split, `repeat` times, and keep it all as `evals/NAME`."""
    plan = plan_evaluation(harness.store, environment, split, repeat)
    return write_evaluation(harness, plan, agent, **keeping)


@click.command("eval", cls=AgentCommand)
@click.argument("environment", metavar="ENV")
@split_option
@name_option
@resume_option
@rerun_option
@retries_option
@repeat_option
@pool_option
@output_option
@json_option
@agent_options
@confinement_options
def command(
    environment: str,
    jobs: int | None,
    pool: Pool | None,
    as_json: bool,
    confinement: Confinement,
    **options: Any,
) -> int:
    """Run an agent on each task of ENV, in a sandbox, and score what it leaves.

    ENV is a name, an id or a package. A terminal gets the summary; a pipe or --json gets the
    evaluation as JSON.

    \b
    Example:
      trvs eval lab-pkg --split test --output episodes/ --agent python3 agent.py
    """
    with store_for(environment) as store:
        opened = open_environment(store, environment)
        opened.tasks(options["split"])  # A mistake is refused before a sandbox is sought.
        with Harness(store, confinement, jobs, pool=pool) as harness:
            evaluation = evaluate(harness, opened, progress=ConsoleProgress(), **options)
    return report_evaluation(evaluation, options["output"], as_json)
