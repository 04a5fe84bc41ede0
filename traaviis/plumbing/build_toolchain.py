"""`build-toolchain`: build the layers that tasks run on, ahead of their first use."""

from pathlib import Path

import click

from traaviis.objects import refs
from traaviis.objects.store import Store
from traaviis.plumbing.open_environment import open_environment
from traaviis.runs.carrying import built_layers, keep_layers
from traaviis.sandbox.launch import Confinement
from traaviis.sandbox.sandbox import Sandbox
from traaviis.terminal.console import answer, json_option
from traaviis.terminal.options import confinement_options
from traaviis.terminal.run_options import split_option
from traaviis.terminal.stores import store_for
from traaviis.toolchains.layers import Layers


def build_toolchain(
    store: Store,
    environment: str | Path,
    split: str = "all",
    confinement: Confinement | None = None,
) -> list[str]:
    """Return the layers of a split's tasks. The environment's ref keeps them from `gc`."""
    opened = open_environment(store, environment)
    with Sandbox(confinement or Confinement()) as sandbox, store.batch() as transaction:
        layers = built_layers(Layers(sandbox, store), opened.tasks(split))
        if refs.read(store, ref := f"envs/{opened.name}") == opened.id:
            keep_layers(transaction, ref, layers)
    return sorted(set(layers.values()))


@click.command("build-toolchain")
@click.argument("environment", metavar="ENV")
@split_option
@json_option
@confinement_options
def command(environment: str, split: str, as_json: bool, confinement: Confinement) -> None:
    """Build the toolchains of ENV's tasks, and print the ids of their layers.

    \b
    Example:
      trvs build-toolchain lab
    """
    with store_for(environment) as store:
        layers = build_toolchain(store, environment, split, confinement)
    answer(layers, as_json, *layers)
