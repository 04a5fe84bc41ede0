"""`run-agent`: run an agent on a task, and print what it did. Nothing is scored."""

import os
import threading
from functools import partial
from pathlib import Path

import click
from msgspec import to_builtins

from traaviis.kernel.protocol import Attempt
from traaviis.kernel.retries import retried
from traaviis.kernel.sessions import Kernel
from traaviis.objects.refusal import Disturbed
from traaviis.objects.store import Batch, Store
from traaviis.plumbing.console import print_json
from traaviis.plumbing.find_task import find_task
from traaviis.plumbing.harness import Harness
from traaviis.plumbing.options import AgentCommand, agent_options, confinement_options
from traaviis.sandbox.launch import Confinement
from traaviis.substrates.agents import AdmittedAgent, Agent


def attempt_session(
    harness: Harness, kernel: Kernel, session: str, agent: AdmittedAgent, batch: Batch
) -> Attempt:
    """Run the agent in a session, unless its task cannot be run: then nothing is paid for."""
    task = kernel.task(session)
    if not kernel.runnable(session):
        return Attempt(task_id=task.id)
    substrate = harness.substrate(task.spec.substrate_profile)
    started = threading.Event()

    def unless_started(fault: Disturbed) -> None:
        if started.is_set():
            raise fault  # An agent is never run twice.

    run = partial(substrate.run_agent, kernel, session, agent, batch, started.set)
    return retried(run, kernel.retries, unless_started)


def run_agent(harness: Harness, task: str | Path, agent: Agent) -> Attempt:
    found = find_task(harness.store, task)
    harness.sandbox.hide(filter(None, [found.origin]))
    admitted, kernel = AdmittedAgent(agent, harness.sandbox), harness.kernel([found.id])
    with harness.store.batch() as batch:
        return attempt_session(harness, kernel, kernel.start(found.id), admitted, batch)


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
