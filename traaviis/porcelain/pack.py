"""`pack`: from `env.toml` into the store, and optionally a package folder."""

import shlex
from pathlib import Path

import click

from traaviis.objects import files, ids
from traaviis.objects.store import Store
from traaviis.plumbing.console import json_option, print_json, say, table
from traaviis.plumbing.open_environment import Environment, describe, name_environment
from traaviis.plumbing.write_environment import write_environment, write_package
from traaviis.sandbox.launch import Confinement
from traaviis.substrates.answers import answers_of
from traaviis.substrates.authoring import Source, read_source

_MAX_LISTED = 20


def pack(
    store: Store,
    source: str | Path | Source,
    destination: str | Path | None = None,
    *,
    relock: bool = False,
    confinement: Confinement | None = None,
) -> Environment:
    source = source if isinstance(source, Source) else read_source(source)
    package = [Path(destination).resolve()] if destination else []
    for folder in package:
        files.require_vacant(folder)
    with store.batch() as batch:
        environment = write_environment(
            batch, source, confinement or Confinement(), relock=relock, save_lock=True
        )
        for folder in package:
            write_package(batch, str(environment.labels.bundle_id), folder)
        name_environment(batch, environment, [*answers_of(source), *package])
    return environment


@click.command("pack")
@click.argument("folder", metavar="DIR")
@click.argument("destination", metavar="[DEST]", required=False)
@click.option(
    "--relock", is_flag=True, help="Renew env.lock: today's Python, and the newest releases."
)
@click.option("--trusted-local", is_flag=True, help="Need no sandbox. Only wheels can be locked.")
@json_option
def command(
    folder: str, destination: str | None, relock: bool, trusted_local: bool, as_json: bool
) -> None:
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
        confinement = Confinement(trusted_local=trusted_local)
        environment = pack(store, source, destination, relock=relock, confinement=confinement)
    if as_json:
        print_json(describe(environment))
        return
    names = sorted((name, ids.short(task)) for task, name in environment.task_names().items())
    say(f"packed {environment.name}: {environment.id}", bold=True)
    say("\n".join(table([["", *row] for row in names[:_MAX_LISTED]])))
    if len(names) > _MAX_LISTED:
        say(f"  and {len(names) - _MAX_LISTED} more")
    say(f"next: trvs eval {shlex.quote(destination or environment.name)} --agent PROGRAM ARGS...")
