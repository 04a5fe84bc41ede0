"""`id`: the name that a world keeps however it is spelled."""

import click

from traaviis.porcelain.worlds.inputs import File, read_world
from traaviis.porcelain.worlds.inspect import inspect_world
from traaviis.terminal.console import json_option, print_json, say


def world_id(world: File) -> str:
    """Return the `sem-` id of a world file."""
    return read_world(world)[1]


@click.command("id")
@click.argument("world")
@json_option
def command(world: str, as_json: bool) -> None:
    """Print the id of WORLD. Comments, layout, line order and sugar do not change it.

    \b
    Example:
      trvs id examples/worlds/golden-spinner.wrl
    """
    if as_json:
        lowered = inspect_world(world)
        print_json({key: lowered[key] for key in ("semantic_artifact_id", "diagnostics")})
    else:
        say(world_id(world))
