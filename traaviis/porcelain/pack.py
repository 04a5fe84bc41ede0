"""`pack`: from `env.toml` into the store, and optionally a package folder."""

import shlex
from pathlib import Path
from typing import Any

import click

from traaviis.objects import files, ids
from traaviis.objects.store import Store
from traaviis.plumbing.checkout_environment import checkout_environment
from traaviis.plumbing.open_environment import Environment
from traaviis.plumbing.write_environment import Source, read_source, write_environment
from traaviis.sandbox.launch import Confinement
from traaviis.terminal.console import json_option, print_json, say, table
from traaviis.terminal.options import locking_options

_MAX_LISTED = 20


def pack(
    store: Store,
    source: str | Path | Source,
    destination: str | Path | None = None,
    *,
    relock: bool = False,
    confinement: Confinement | None = None,
) -> Environment:
    """Write an environment into the store, and with `destination` out as a package too."""
    if destination:
        files.require_vacant(Path(destination))
    environment = write_environment(store, source, relock=relock, confinement=confinement)
    if destination:
        checkout_environment(store, environment, destination)
    return environment


@click.command("pack")
@click.argument("folder", metavar="DIR")
@click.argument("destination", metavar="[DEST]", required=False)
@locking_options
@json_option
def command(folder: str, destination: str | None, as_json: bool, **options: Any) -> None:
    """Freeze the environment that DIR/env.toml describes. DEST also gets it as a package.

    DIR/env.lock records each task's Python and packages. Keep it in git.

    \b
    Example:
      trvs pack lab lab-pkg
    """
    # The author's mistakes come first, so that a refusal leaves not even a new store.
    source = read_source(folder)
    if destination:
        files.require_vacant(Path(destination))
    with Store(create=True) as store:
        environment = pack(store, source, destination, **options)
    if as_json:
        print_json(environment.description())
        return
    names = sorted((name, ids.short(task)) for task, name in environment.task_names().items())
    say(f"packed {environment.name}: {environment.id}", bold=True)
    say("\n".join(table([["", *row] for row in names[:_MAX_LISTED]])))
    if len(names) > _MAX_LISTED:
        say(f"  and {len(names) - _MAX_LISTED} more")
    say(f"next: trvs eval {shlex.quote(destination or environment.name)} --agent PROGRAM ARGS...")
