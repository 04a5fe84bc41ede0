"""`plan-evaluation`: the attempts that an evaluation is to hold."""

from pathlib import Path

import click

from traaviis.objects.documents import TaskSpec, load
from traaviis.objects.refusal import UsageFault
from traaviis.objects.store import Store
from traaviis.plumbing.open_environment import open_environment
from traaviis.plumbing.open_task import open_task
from traaviis.runs.environments import Environment
from traaviis.runs.evaluating import EvaluationPlan
from traaviis.runs.records import Header, Slot
from traaviis.terminal.console import say
from traaviis.terminal.run_options import repeat_option, split_option
from traaviis.terminal.stores import store_for

# An index is one document, and with more entries it could grow too large to be read back.
MAX_EPISODES = 250_000


def plan_evaluation(
    store: Store, environment: str | Path | Environment, split: str = "all", repeat: int = 1
) -> EvaluationPlan:
    opened = open_environment(store, environment)
    tasks, names, subject = opened.tasks(split), opened.task_names(), opened.manifest.subject
    if not 1 <= repeat <= MAX_EPISODES // len(tasks):
        raise UsageFault(
            "REPEAT_INVALID",
            f"{repeat} repeats of {len(tasks)} tasks is not 1 to {MAX_EPISODES} episodes",
            "choose another --repeat",
        )
    header = Header(
        label=opened.name,
        env_id=opened.id,
        split=split,
        substrate_profile=opened.manifest.substrate_profile,
        subject={key: value for key, value in subject.items() if key.endswith("_id")} or subject,
        repeat=repeat,
        planned=repeat * len(tasks),
    )
    slots = [Slot(task, names[task], attempt + 1) for task in tasks for attempt in range(repeat)]
    return EvaluationPlan(header, slots, opened.origin)


def plan_task(store: Store, task: str | Path) -> EvaluationPlan:
    """Plan one attempt at one task."""
    found = open_task(store, task)
    spec = load(store, found.id, TaskSpec)
    header = Header(
        label=found.name,
        task_ids=[found.id],
        substrate_profile=spec.substrate_profile,
        subject=spec.subject,
    )
    return EvaluationPlan(header, [Slot(found.id, found.name, 1)], found.origin)


@click.command("plan-evaluation")
@click.argument("environment", metavar="ENV")
@split_option
@repeat_option
def command(environment: str, split: str, repeat: int) -> None:
    """Print a task's id for each attempt that an evaluation of ENV needs.

    \b
    Example:
      trvs plan-evaluation lab --split test --repeat 3
    """
    with store_for(environment) as store:
        plan = plan_evaluation(store, environment, split, repeat)
    say("\n".join(slot.task_id for slot in plan.slots))
