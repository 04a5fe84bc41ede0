"""`check`: find bad tasks before an agent is paid for."""

import functools
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from traaviis.adapters.ray.option import pool_option
from traaviis.plumbing.check_task import TaskCheck, check_tasks
from traaviis.plumbing.open_environment import open_environment
from traaviis.runs.harness import Harness, Pool
from traaviis.sandbox.launch import Confinement
from traaviis.terminal.console import json_option, print_json, say
from traaviis.terminal.figures import counted
from traaviis.terminal.options import confinement_options
from traaviis.terminal.run_options import split_option
from traaviis.terminal.stores import store_for

_MAX_LISTED = 10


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
    return check_tasks(harness, opened, opened.tasks(split), repeat, on_result)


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
@split_option
@click.option("--repeat", type=click.IntRange(1, 1000), default=3, show_default=True)
@pool_option
@json_option
@confinement_options
def command(
    environment: str,
    jobs: int | None,
    pool: Pool | None,
    as_json: bool,
    confinement: Confinement,
    **options: Any,
) -> int:
    """Check that each task's solution passes, that doing nothing fails, and that repeats agree.

    Exits 1 if a task is bad, else 2 if one cannot be run here.

    \b
    Example:
      trvs check lab
    """
    with store_for(environment) as store, Harness(store, confinement, jobs, pool=pool) as harness:
        heard = functools.partial(_print_check, err=as_json)
        results = check(harness, environment, on_result=heard, **options)
    good = sum(result.status == "ok" for result in results)
    if as_json:
        print_json({"ok": good == len(results), "tasks": [asdict(result) for result in results]})
    else:
        say(f"{good} of {counted(len(results), 'task')} passed the check", bold=True)
    statuses = {result.status for result in results}
    return 1 if "bad" in statuses else 2 if "error" in statuses else 0
