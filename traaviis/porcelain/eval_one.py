"""`eval-one`: one episode."""

import os
import sys
from pathlib import Path

import click

from traaviis.objects import ids
from traaviis.objects.canonical import Document
from traaviis.objects.documents import TaskSpec, load
from traaviis.objects.refusal import MachineFault, Refusal
from traaviis.objects.store import Store
from traaviis.plumbing.console import json_option, print_json, say
from traaviis.plumbing.find_task import find_task
from traaviis.plumbing.harness import Harness
from traaviis.plumbing.options import AgentCommand, agent_options, confinement_options
from traaviis.plumbing.runs import Header, Run, Slot
from traaviis.plumbing.score import EXIT_CODES
from traaviis.porcelain.filling import Evaluation, exporter_for, fill
from traaviis.porcelain.progress import Progress
from traaviis.porcelain.run_options import name_option
from traaviis.report.summary import figure
from traaviis.sandbox.launch import Confinement
from traaviis.substrates.agents import AdmittedAgent, Agent


def eval_one(
    harness: Harness,
    task: str | Path,
    agent: Agent,
    *,
    name: str | None = None,
    output: str | Path | None = None,
) -> tuple[Document, Evaluation]:
    """Return the episode's receipt, and the evaluation of one entry that keeps it."""
    store = harness.store
    found = find_task(store, task)
    exporter = exporter_for(harness, output, found.origin)
    admitted, spec = AdmittedAgent(agent, harness.sandbox), load(store, found.id, TaskSpec)
    header = Header(
        label=found.name,
        task_ids=[found.id],
        substrate_profile=spec.substrate_profile,
        subject=spec.subject,
        agent=admitted.identity(),
        runner=harness.sandbox.facts(),
    )
    with Run.begin(store, header, name) as run:
        slots = [Slot(found.id, found.name, 1)]
        evaluation = fill(harness, run, slots, admitted, exporter, Progress())
    [entry] = evaluation.index["episodes"]
    if entry["episode_id"] is None:
        code, _, rest = entry["error"].removeprefix("[").partition("] ")
        raise Refusal(code, rest, "no episode was made; run it again once that is mended")
    return ids.with_id(entry["episode_id"], store.document(entry["episode_id"])), evaluation


@click.command("eval-one", cls=AgentCommand)
@click.argument("task")
@name_option
@click.option("--output", metavar="DIR", help="Also export the episode into DIR.")
@json_option
@agent_options
@confinement_options
def command(
    task: str,
    name: str | None,
    output: str | None,
    as_json: bool,
    agent: Agent,
    confinement: Confinement,
) -> int:
    """Run an agent on one task: an id, a ref, a task.json or a one-task package.

    A pipe or --json gets the receipt. Exits 0 for `ok` at any reward, 1 for `invalid`, 2 for
    `error`.

    \b
    Example:
      trvs eval-one lab/fix-median --agent python3 agent.py
    """
    with Store(create=os.path.exists(task)) as store, Harness(store, confinement, 1) as harness:
        receipt, evaluation = eval_one(harness, task, agent, name=name, output=output)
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
