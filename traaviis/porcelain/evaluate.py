"""`eval`: run an agent on a split of an environment."""

from collections.abc import Collection
from pathlib import Path

import click

from traaviis.kernel.retries import DEFAULT_RETRIES
from traaviis.plumbing.console import json_option
from traaviis.plumbing.episodes import unscored_attempt
from traaviis.plumbing.harness import Harness
from traaviis.plumbing.open_environment import Environment, open_environment, store_for
from traaviis.plumbing.options import AgentCommand, agent_options, confinement_options
from traaviis.plumbing.plan_run import header_of, slots_of
from traaviis.plumbing.pools import Pool
from traaviis.plumbing.runs import RERUNS, Run
from traaviis.porcelain.cluster import pool_option
from traaviis.porcelain.filling import Evaluation, exporter_for, fill
from traaviis.porcelain.printing import report_evaluation
from traaviis.porcelain.progress import ConsoleProgress, Progress
from traaviis.porcelain.run_options import (
    name_option,
    output_option,
    rerun_option,
    resume_option,
    retries_option,
)
from traaviis.sandbox.launch import Confinement
from traaviis.substrates.agents import AdmittedAgent, Agent
from traaviis.substrates.exports import Exporter


def evaluate(
    harness: Harness,
    environment: str | Path | Environment,
    agent: Agent,
    *,
    split: str = "all",
    name: str | None = None,
    resume: bool = False,
    rerun: Collection[str] = (),
    repeat: int = 1,
    retries: int = DEFAULT_RETRIES,
    output: str | Path | Exporter | None = None,
    progress: Progress | None = None,
) -> Evaluation:
    """Run the agent on each task of a split, `repeat` times, and keep it all as `evals/NAME`."""
    store, resume = harness.store, resume or bool(rerun)
    environment = open_environment(store, environment)
    slots = slots_of(environment, split, repeat)
    exporter = exporter_for(harness, output, environment.origin)
    admitted = AdmittedAgent(agent, harness.sandbox)
    header = header_of(harness, environment, split, repeat)
    header.agent = admitted.identity()
    with Run.begin(store, header, name, resume=resume) as run:
        again = [r for r in run.records.values() if any(RERUNS[kind](r) for kind in rerun)]
        kept = {r.slot.label: found for r in again if (found := unscored_attempt(store, r))}
        run.drop(again)
        return fill(harness, run, slots, admitted, exporter, progress or Progress(), retries, kept)


@click.command("eval", cls=AgentCommand)
@click.argument("environment", metavar="ENV")
@click.option("--split", default="all", show_default=True)
@name_option
@resume_option
@rerun_option
@retries_option
@click.option("--repeat", type=click.IntRange(min=1), default=1, help="Attempts at each task.")
@pool_option
@output_option
@json_option
@agent_options
@confinement_options
def command(
    environment: str,
    split: str,
    name: str | None,
    resume: bool,
    rerun: tuple[str, ...],
    retries: int,
    repeat: int,
    jobs: int | None,
    pool: Pool,
    output: str | None,
    as_json: bool,
    agent: Agent,
    confinement: Confinement,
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
        opened.tasks(split)
        with Harness(store, confinement, jobs, pool=pool) as harness:
            evaluation = evaluate(
                harness,
                opened,
                agent,
                split=split,
                name=name,
                resume=resume,
                rerun=rerun,
                retries=retries,
                repeat=repeat,
                output=output,
                progress=ConsoleProgress(),
            )
    return report_evaluation(evaluation, output, as_json)
