"""`import swebench`: SWE-bench rows, and clones of their repositories, as an `env.toml` folder."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import click

from traaviis.adapters.lab import Imported, label, write_lab
from traaviis.adapters.swebench import Unusable, require_outcomes, write_task
from traaviis.adapters.swebench_files import read_rows
from traaviis.objects import files
from traaviis.objects.canonical import Document
from traaviis.objects.refusal import UsageFault
from traaviis.plumbing.console import json_option, say
from traaviis.porcelain.importing import options
from traaviis.sandbox.git import git
from traaviis.substrates.answers import note_origins


def import_swebench(
    file: str | Path,
    repositories: Mapping[str, str | Path],
    into: str | Path,
    *,
    test_command: Sequence[str] = (),
    requirements: Sequence[str] = (),
    setup: Sequence[str] = (),
    environment: Mapping[str, str] | None = None,
    on_task: Callable[[str], None] = lambda name: None,
) -> Imported:
    """Write a task for each row whose `repo` is among `repositories`. Nothing of theirs is run."""
    into, variables = Path(into), dict(environment or {})
    files.require_vacant(into)
    require_outcomes(test_command)
    rows = read_rows(Path(file))
    clones = {
        name.lower(): Path(path).expanduser().resolve() for name, path in repositories.items()
    }
    if unused := clones.keys() - {row.repo.lower() for row in rows}:
        known = ", ".join(sorted({row.repo for row in rows})[:20])
        cause = f"no row of {file} is of {min(unused)!r}; its rows are of {known}"
        raise UsageFault("REPO_UNKNOWN", cause, "write --repo OWNER/NAME=PATH with one of those")
    for clone in clones.values():
        git(clone, "rev-parse", "--git-dir")

    tasks: dict[str, Document] = {}
    left_out = {}
    with files.new_folder(into) as folder:
        for row in rows:
            name = label(row.instance_id)
            try:
                if row.repo.lower() not in clones:
                    raise Unusable(f"no clone was given: add --repo {row.repo}=PATH")
                if name in tasks:
                    raise Unusable(f"an earlier row has taken the name {name}")
                clone = clones[row.repo.lower()]
                tasks[name] = write_task(row, name, clone, folder, test_command, variables)
                on_task(name)
            except Unusable as reason:
                left_out[row.instance_id] = str(reason)
        defaults = {
            "requirements": list(requirements),
            "setup": list(setup),
            "environment": variables,
        }
        if tasks:
            write_lab(folder, into.resolve().name, defaults, list(tasks.values()))
            note_origins(folder, into, [Path(file), *clones.values()])
    return Imported(into, list(tasks), left_out)


def _as_clones(_: click.Context, __: click.Parameter, given: Sequence[str]) -> dict[str, str]:
    if bare := [each for each in given if not all(each.partition("="))]:
        raise click.BadParameter(f"write {bare[0]!r} as OWNER/NAME=PATH")
    return dict(each.split("=", 1) for each in given)


@click.command("swebench")
@click.argument("file")
@click.argument("test_command", metavar="[-- TEST COMMAND...]", nargs=-1)
@click.option(
    "--repo",
    "repositories",
    multiple=True,
    required=True,
    metavar="OWNER/NAME=PATH",
    callback=_as_clones,
    help="A clone of the repository that rows name. Other rows are left out.",
)
@options.into_option
@options.requirement_option
@options.setup_option
@options.environment_option
@json_option
def command(
    file: str,
    test_command: tuple[str, ...],
    repositories: dict[str, str],
    into: str,
    requirements: tuple[str, ...],
    setup: tuple[str, ...],
    environment: dict[str, str],
    as_json: bool,
) -> int:
    """Make a task of each SWE-bench row in FILE: JSON, JSON lines or Parquet.

    With no test command, each task runs its own test files under pytest, Django's
    tests/runtests.py or SymPy's bin/test.

    \b
    Example:
      trvs import swebench rows.jsonl --repo pallets/flask=flask --into lab --requirement pytest
    """
    imported = import_swebench(
        file,
        repositories,
        into,
        test_command=test_command,
        requirements=requirements,
        setup=setup,
        environment=environment,
        on_task=lambda name: say(f"imported {name}", err=True),
    )
    code = options.report_import(imported, as_json)
    if imported.tasks:
        say("then: trvs check, since no row says which packages its tests need", err=as_json)
    return code
