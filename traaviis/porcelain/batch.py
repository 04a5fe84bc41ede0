"""`batch`: `eval` for each candidate, then `compare` for each pair."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from traaviis.adapters.candidates import read_candidates
from traaviis.adapters.ray.option import pool_option
from traaviis.agents.agent import Agent
from traaviis.plumbing.open_environment import Environment
from traaviis.plumbing.plan_evaluation import plan_evaluation
from traaviis.plumbing.write_batch import Batch, not_persisted, writing_batch
from traaviis.plumbing.write_evaluation import write_evaluation
from traaviis.runs.harness import Harness, Pool
from traaviis.sandbox.launch import Confinement
from traaviis.terminal.console import json_option, print_json, say
from traaviis.terminal.options import access_options, confinement_options
from traaviis.terminal.printing import print_ranking
from traaviis.terminal.progress import ConsoleProgress
from traaviis.terminal.run_options import rerun_option, resume_option, retries_option
from traaviis.terminal.stores import store_for


def batch(
    harness: Harness,
    environment: str | Path | Environment,
    split: str,
    candidates: Mapping[str, Agent],
    *,
    name: str | None = None,
    output: str | Path | None = None,
    **keeping: Any,
) -> Batch:
    """Run the candidates one at a time, in key order, and keep it all as `batches/NAME`.

    `keeping` is passed on to each candidate's evaluation.
    """
    plan = plan_evaluation(harness.store, environment, split)
    resume = bool(keeping.get("resume") or keeping.get("rerun"))
    with writing_batch(harness, plan, candidates, name, resume, output) as result:
        for key, agent in sorted(candidates.items()):
            keeping |= {"name": f"{result.name}/{key}", "output": result.outputs.get(key)}
            if failure := write_evaluation(harness, plan, agent, **keeping).export_failure:
                raise not_persisted(output, failure)
    return result


@click.command("batch")
@click.argument("environment", metavar="ENV")
@click.argument("split", default="all")
@click.option("--candidates", "file", metavar="FILE", required=True, help="The candidate set.")
@click.option("--name", help="Keep the batch as batches/NAME.  [default: a new name]")
@resume_option
@rerun_option
@retries_option
@pool_option
@click.option("--output", metavar="DIR", help="Also write every episode and comparison to DIR.")
@json_option
@access_options
@confinement_options
def command(
    environment: str,
    split: str,
    file: str,
    jobs: int | None,
    pool: Pool | None,
    as_json: bool,
    access: Agent,
    confinement: Confinement,
    **options: Any,
) -> int:
    """Run several agents on the same tasks, replay their episodes, and rank them.

    Exits 1 only if an episode does not replay.

    \b
    Example:
      trvs batch lab test --candidates candidates.json --name round-1
    """
    candidates = {key: access.running(argv) for key, argv in read_candidates(file).items()}
    with store_for(environment) as store, Harness(store, confinement, jobs, pool=pool) as harness:
        result = batch(
            harness, environment, split, candidates, progress=ConsoleProgress(), **options
        )
    if as_json:
        print_json(result.index)
    else:
        say(f"batch {result.name}", bold=True)
        print_ranking(result.index["summary"]["ranking"])
    refusals = (each for task in result.index["tasks"] for each in task["refusals"])
    for refusal in dict.fromkeys(f"[{each['code']}] {each['detail']}" for each in refusals):
        say(refusal, err=True)
    return result.exit_code
