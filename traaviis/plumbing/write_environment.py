"""`write-environment`: from an `env.toml` to an environment in the store."""

from pathlib import Path
from typing import Any

import click

from traaviis.formats.answers import answers_of
from traaviis.formats.env_toml import Source, read_source
from traaviis.objects.store import Store
from traaviis.runs.environments import Environment, name_environment, of_bundle
from traaviis.sandbox.launch import Confinement
from traaviis.substrates.packing import pack_environment
from traaviis.terminal.console import answer, json_option
from traaviis.terminal.options import locking_options

__all__ = ["Source", "read_source", "write_environment"]


def write_environment(
    store: Store,
    source: str | Path | Source,
    *,
    relock: bool = False,
    confinement: Confinement | None = None,
) -> Environment:
    """Store its tasks, write `env.lock`, and point the refs of its name at them."""
    source = source if isinstance(source, Source) else read_source(source)
    with store.batch() as transaction:
        bundle_id = pack_environment(
            transaction, source, confinement or Confinement(), relock=relock, save_lock=True
        )
        environment = of_bundle(transaction, bundle_id)
        name_environment(transaction, environment, answers_of(source))
    return environment


@click.command("write-environment")
@click.argument("folder", metavar="DIR")
@locking_options
@json_option
def command(folder: str, as_json: bool, **options: Any) -> None:
    """Store and name the environment of DIR/env.toml, and print its id.

    \b
    Example:
      trvs write-environment lab
    """
    source = read_source(folder)
    with Store(create=True) as store:
        environment = write_environment(store, source, **options)
    answer(environment.description(), as_json, environment.id)
