"""`eval-one`: one episode."""

import json
import os
import sys
from pathlib import Path
from typing import Any

import click

from traaviis.agents.agent import Agent
from traaviis.objects import ids
from traaviis.objects.canonical import Document
from traaviis.objects.refusal import MachineFault, Refusal
from traaviis.objects.store import Store
from traaviis.plumbing.cat_object import cat_object
from traaviis.plumbing.plan_evaluation import plan_task
from traaviis.plumbing.score import EXIT_CODES
from traaviis.plumbing.write_evaluation import Evaluation, write_evaluation
from traaviis.runs.harness import Harness
from traaviis.sandbox.launch import Confinement
from traaviis.terminal.console import json_option, print_json, say
from traaviis.terminal.figures import figure
from traaviis.terminal.options import AgentCommand, agent_options, confinement_options
from traaviis.terminal.run_options import name_option


def eval_one(
    harness: Harness,
    task: str | Path,
    agent: Agent,
    *,
    name: str | None = None,
    output: str | Path | None = None,
) -> tuple[Document, Evaluation]:
    """Return the episode's receipt, and the evaluation of one entry that keeps it."""
    plan = plan_task(harness.store, task)
    evaluation = write_evaluation(harness, plan, agent, name=name, output=output)
    [entry] = evaluation.index["episodes"]
    if entry["episode_id"] is None:
        code, _, rest = entry["error"].removeprefix("[").partition("] ")
        raise Refusal(code, rest, "no episode was made; run it again once that is mended")
    receipt = json.loads(cat_object(harness.store, entry["episode_id"]))
    return ids.with_id(entry["episode_id"], receipt), evaluation


@click.command("eval-one", cls=AgentCommand)
@click.argument("task")
@name_option
@click.option("--output", metavar="DIR", help="Also export the episode into DIR.")
@json_option
@agent_options
@confinement_options
def command(
    task: str, output: str | None, as_json: bool, confinement: Confinement, **options: Any
) -> int:
    """Run an agent on one task: an id, a ref, a task.json or a one-task package.

    A pipe or --json gets the receipt. Exits 0 for `ok` at any reward, 1 for `invalid`, 2 for
    `error`.

    \b
    Example:
      trvs eval-one lab/fix-median --agent python3 agent.py
    """
    with Store(create=os.path.exists(task)) as store, Harness(store, confinement, 1) as harness:
        receipt, evaluation = eval_one(harness, task, output=output, **options)
    [entry] = evaluation.index["episodes"]
    for_program = as_json or not sys.stdout.isatty()
    if for_program:
        print_json(receipt)
    states = [f"{k} {v}" for k, v in receipt["verification"].items() if v != "not_applicable"]
    ending = [f"agent {entry['ending']}"] if entry["ending"] else []
    say(receipt["episode_id"], err=for_program, bold=True)
    words = [f"reward {figure(entry['reward'])}", entry["status"], *states, *ending, entry["error"]]
    say(", ".join(filter(None, words)), err=for_program)
    if failure := evaluation.export_failure:
        raise MachineFault(
            "EXPORT_FAILED", f"cannot write to {output}: {failure}", "the episode is kept"
        )
    return EXIT_CODES[receipt["status"]]
