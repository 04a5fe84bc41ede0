"""`check-task`: try tasks as they are and with their solutions."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple

import click

from traaviis.formats.packages import Solution, members_of, solutions_of
from traaviis.kernel.protocol import Task
from traaviis.objects.refusal import Malformed, TaskFault
from traaviis.objects.store import Objects, Transaction
from traaviis.plumbing.open_environment import Environment, open_environment
from traaviis.plumbing.open_task import open_task
from traaviis.runs.harness import Harness, Listener, Needs, Work
from traaviis.sandbox.launch import Confinement
from traaviis.substrates.problems import Problem
from traaviis.terminal.console import print_json
from traaviis.terminal.options import confinement_options
from traaviis.terminal.stores import store_for


@dataclass(frozen=True)
class TaskCheck:
    """What is wrong with one task, if anything."""

    task_id: str
    name: str
    # `ok`, `bad`, or `error` if the task could not be run here.
    status: str
    has_solution: bool
    problems: list[Problem]


def check_tasks(
    harness: Harness,
    opened: Environment,
    task_ids: Sequence[str],
    repeat: int,
    on_result: Callable[[TaskCheck], None] = lambda result: None,
) -> list[TaskCheck]:
    bundle_id, names = opened.labels.bundle_id, opened.task_names()
    solutions = solutions_of(members_of(harness.store, bundle_id) if bundle_id else {})
    work = _Checks(opened.manifest.substrate_profile, repeat)
    tasks = [_Task(each, names.get(each, each), solutions.get(each)) for each in task_ids]
    results: dict[str, TaskCheck] = {}

    def finished(result: TaskCheck) -> None:
        results[result.task_id] = result
        on_result(result)

    harness.perform(work, tasks, Listener(finished))
    return [results[task.id] for task in tasks]


class _Task(NamedTuple):
    id: str
    name: str
    solution: Solution


@dataclass(frozen=True)
class _Checks(Work[_Task, TaskCheck]):
    profile: str
    repeat: int

    def needs(self, objects: Objects, item: _Task) -> Needs:
        laid = item.solution.values() if isinstance(item.solution, dict) else [item.solution]
        return Needs(item.id, [file.blob for file in laid if file])

    def do(self, harness: Harness, item: _Task, transaction: Transaction) -> TaskCheck:
        task, kernel = Task.load(harness.store, item.id), harness.kernel([item.id], self.profile)
        unwired = set(task.spec.verifier_plan.required) - harness.registry.wire(task).keys()
        problems = [Problem("VERIFIER_MISSING", f"`{name}` has no verifier") for name in unwired]
        try:
            problems += harness.substrate(self.profile).check(
                kernel, task, item.solution, self.repeat
            )
            status = "bad" if problems else "ok"
        except (TaskFault, Malformed) as refusal:
            problems.append(Problem(refusal.code, f"{refusal.cause}; {refusal.hint}"))
            status = "error"
        return TaskCheck(item.id, item.name, status, item.solution is not None, problems)


@click.command("check-task")
@click.argument("environment", metavar="ENV")
@click.argument("task")
@click.option("--repeat", type=click.IntRange(1, 1000), default=3, show_default=True)
@confinement_options
def command(environment: str, task: str, repeat: int, confinement: Confinement) -> int:
    """Try one task of ENV as it is and with its solution, and print what is wrong as JSON.

    \b
    Example:
      trvs check-task lab lab/fix-median
    """
    with store_for(environment) as store, Harness(store, confinement) as harness:
        opened = open_environment(store, environment)
        [result] = check_tasks(harness, opened, [open_task(store, task).id], repeat)
    print_json(asdict(result))
    return ("ok", "bad", "error").index(result.status)
