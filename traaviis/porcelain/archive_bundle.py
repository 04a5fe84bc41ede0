"""`archive-bundle`: an environment as one file."""

from pathlib import Path

import click

from traaviis.objects import files
from traaviis.objects.store import Store
from traaviis.plumbing.open_environment import open_environment
from traaviis.plumbing.pack_objects import pack_objects
from traaviis.terminal.console import answer, json_option
from traaviis.terminal.stores import store_for


def archive_bundle(
    store: Store, environment: str | Path, file: str | Path, *, solutions: bool = True
) -> dict[str, str]:
    """Write the archive, and return the `env_id` and the `bundle_id` that it holds."""
    opened = open_environment(store, environment)
    with files.new_file(Path(file)) as archive:
        held = pack_objects(store, [opened.bundle_id], archive, solutions=solutions)
    return {"env_id": opened.id, "bundle_id": held.roots[0]}


@click.command("archive-bundle")
@click.argument("environment", metavar="ENV")
@click.argument("file")
@click.option("--no-solutions", is_flag=True, help="Leave the solutions out. The env id stays.")
@json_option
def command(environment: str, file: str, no_solutions: bool, as_json: bool) -> None:
    """Write an environment's package as one FILE, which works wherever an ENV is taken.

    \b
    Example:
      trvs archive-bundle lab lab.trvs --no-solutions
    """
    with store_for(environment) as store:
        held = archive_bundle(store, environment, file, solutions=not no_solutions)
    answer(held, as_json, f"wrote {file}\n{held['env_id']}\n{held['bundle_id']}")
