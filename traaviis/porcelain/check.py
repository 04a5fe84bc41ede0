"""`check`: find bad tasks before an agent is paid for."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import click

from traaviis.kernel.protocol import Task
from traaviis.objects.refusal import Refusal
from traaviis.objects.store import Batch, Objects
from traaviis.plumbing.console import json_option, print_json, say
from traaviis.plumbing.episodes import TASK_FAULTS
from traaviis.plumbing.harness import Harness
from traaviis.plumbing.open_environment import members_of, open_environment, store_for
from traaviis.plumbing.options import confinement_options
from traaviis.plumbing.pools import Listener, Needs, Pool, Work
from traaviis.porcelain.cluster import pool_option
from traaviis.report.summary import counted
from traaviis.sandbox.launch import Confinement
from traaviis.substrates.packages import SOLUTIONS
from traaviis.substrates.problems import Problem, Solution, solution_of

_MAX_LISTED = 10


@dataclass(frozen=True)
class TaskCheck:
    task_id: str
    name: str
    # `ok`, `bad`, or `error` if the task could not be run here.
    status: str
    has_solution: bool
    problems: list[Problem]


def check(
    harness: Harness,
    environment: str | Path,
    *,
    split: str = "all",
    repeat: int = 3,
    on_result: Callable[[TaskCheck], None] = lambda result: None,
) -> list[TaskCheck]:
    """Run each task's tests `repeat` times as it is, and as often with its solution."""
    opened = open_environment(harness.store, environment)
    bundle_id, names = opened.labels.bundle_id, opened.task_names()
    members = members_of(harness.store, bundle_id) if bundle_id else {}
    solutions = {path: file for path, file in members.items() if path.startswith(SOLUTIONS)}
    work = _Checks(opened.manifest.substrate_profile, repeat)
    tasks = [_Task(each, names[each], solution_of(solutions, each)) for each in opened.tasks(split)]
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

    def do(self, harness: Harness, item: _Task, batch: Batch) -> TaskCheck:
        task, kernel = Task.load(harness.store, item.id), harness.kernel([item.id], self.profile)
        unwired = set(task.spec.verifier_plan.required) - harness.registry.wire(task).keys()
        problems = [Problem("VERIFIER_MISSING", f"`{name}` has no verifier") for name in unwired]
        try:
            problems += harness.substrate(self.profile).check(
                kernel, task, item.solution, self.repeat
            )
            status = "bad" if problems else "ok"
        except Refusal as refusal:
            if refusal.code not in TASK_FAULTS:
                raise
            problems.append(Problem(refusal.code, f"{refusal.cause}; {refusal.hint}"))
            status = "error"
        return TaskCheck(item.id, item.name, status, item.solution is not None, problems)


def _print_check(result: TaskCheck, *, err: bool) -> None:
    untried = "" if result.has_solution else "  (it has no solution to try)"
    color = "green" if result.status == "ok" else "red"
    say(f"{result.status:<5}  {result.name}{untried}", err=err, color=color)
    for problem in result.problems:
        more = len(problem.tests) - _MAX_LISTED
        listed = [*problem.tests[:_MAX_LISTED], *([f"and {more} more"] if more > 0 else [])]
        say(f"  [{problem.code}] {problem.cause}", err=err)
        for line in (*listed, *(f"| {line}" for line in problem.log.splitlines())):
            say(f"    {line}", err=err)


@click.command("check")
@click.argument("environment", metavar="ENV")
@click.option("--split", default="all", show_default=True)
@click.option("--repeat", type=click.IntRange(1, 1000), default=3, show_default=True)
@pool_option
@json_option
@confinement_options
def command(
    environment: str,
    split: str,
    repeat: int,
    jobs: int | None,
    pool: Pool,
    as_json: bool,
    confinement: Confinement,
) -> int:
    """Check that each task's solution passes, that doing nothing fails, and that repeats agree.

    Exits 1 if a task is bad, else 2 if one cannot be run here.

    \b
    Example:
      trvs check lab
    """
    with store_for(environment) as store, Harness(store, confinement, jobs, pool=pool) as harness:
        results = check(
            harness,
            environment,
            split=split,
            repeat=repeat,
            on_result=lambda result: _print_check(result, err=as_json),
        )
    good = sum(result.status == "ok" for result in results)
    if as_json:
        print_json({"ok": good == len(results), "tasks": [asdict(result) for result in results]})
    else:
        say(f"{good} of {counted(len(results), 'task')} passed the check", bold=True)
    statuses = {result.status for result in results}
    return 1 if "bad" in statuses else 2 if "error" in statuses else 0
