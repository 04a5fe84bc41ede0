"""Trying tasks as they are and with their solutions, as work for a pool."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from traaviis.kernel.protocol import Task
from traaviis.objects.refusal import Malformed, TaskFault
from traaviis.objects.store import Batch, Objects
from traaviis.plumbing.harness import Harness
from traaviis.plumbing.open_environment import Environment, members_of
from traaviis.plumbing.pools import Listener, Needs, Work
from traaviis.substrates.problems import Problem, Solution, solutions_of


@dataclass(frozen=True)
class TaskCheck:
    task_id: str
    name: str
    # `ok`, `bad`, or `error` if the task could not be run here.
    status: str
    has_solution: bool
    problems: list[Problem]


def check_tasks(
    harness: Harness,
    opened: Environment,
    split: str,
    repeat: int,
    on_result: Callable[[TaskCheck], None],
) -> list[TaskCheck]:
    bundle_id, names = opened.labels.bundle_id, opened.task_names()
    solutions = solutions_of(members_of(harness.store, bundle_id) if bundle_id else {})
    work = _Checks(opened.manifest.substrate_profile, repeat)
    tasks = [_Task(each, names[each], solutions.get(each)) for each in opened.tasks(split)]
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
        except (TaskFault, Malformed) as refusal:
            problems.append(Problem(refusal.code, f"{refusal.cause}; {refusal.hint}"))
            status = "error"
        return TaskCheck(item.id, item.name, status, item.solution is not None, problems)
