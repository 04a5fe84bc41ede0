"""`import swebench`: SWE-bench rows, and clones of their repositories, as an `env.toml` folder."""

from collections.abc import Sequence
from typing import Any

import click

from traaviis.adapters.swebench import import_swebench
from traaviis.porcelain.importing import options
from traaviis.terminal.console import json_option, say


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
def command(as_json: bool, **settings: Any) -> int:
    """Make a task of each SWE-bench row in FILE: JSON, JSON lines or Parquet.

    With no test command, each task runs its own test files under pytest, Django's
    tests/runtests.py or SymPy's bin/test.

    \b
    Example:
      trvs import swebench rows.jsonl --repo pallets/flask=flask --into lab --requirement pytest
    """
    imported = import_swebench(**settings, on_task=lambda name: say(f"imported {name}", err=True))
    code = options.report_import(imported, as_json)
    if imported.tasks:
        say("then: trvs check, since no row says which packages its tests need", err=as_json)
    return code
