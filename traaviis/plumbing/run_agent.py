"""`run-agent`: run an agent on a task, and print what it did. Nothing is scored."""

import os
from pathlib import Path

import click
from msgspec import to_builtins

from traaviis.agents.agent import AdmittedAgent, Agent
from traaviis.kernel.protocol import Attempt
from traaviis.objects.store import Store
from traaviis.plumbing.open_task import open_task
from traaviis.runs.episodes import attempt_session
from traaviis.runs.harness import Harness
from traaviis.sandbox.launch import Confinement
from traaviis.terminal.console import print_json
from traaviis.terminal.options import AgentCommand, agent_options, confinement_options


def run_agent(harness: Harness, task: str | Path, agent: Agent) -> Attempt:
    found = open_task(harness.store, task)
    harness.sandbox.hide(filter(None, [found.origin]))
    admitted, kernel = AdmittedAgent(agent, harness.sandbox), harness.kernel([found.id])
    with harness.store.batch() as transaction:
        return attempt_session(harness, kernel, kernel.start(found.id), admitted, transaction)


@click.command("run-agent", cls=AgentCommand)
@click.argument("task")
@click.option("--json", "as_json", is_flag=True, hidden=True)
@agent_options
@confinement_options
def command(task: str, as_json: bool, agent: Agent, confinement: Confinement) -> None:
    """Run an agent on one task, and print its attempt as JSON for `trvs score`.

    \b
    Example:
      trvs run-agent lab/fix-median --agent python3 agent.py | trvs score
    """
    with Store(create=os.path.exists(task)) as store, Harness(store, confinement, 1) as harness:
        print_json(to_builtins(run_agent(harness, task, agent)))
