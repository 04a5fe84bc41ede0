"""`archive-bundle`: an environment as one file."""

from pathlib import Path

import click

from traaviis.objects import files
from traaviis.objects.packfile import Contents
from traaviis.objects.store import Batch, Store
from traaviis.plumbing.console import json_option, print_json, say
from traaviis.plumbing.open_environment import open_environment, store_for
from traaviis.plumbing.pack_objects import write_closure
from traaviis.plumbing.shipping import bundle_of, without_solutions


def archive_bundle(
    store: Store, environment: str | Path, file: str | Path, *, solutions: bool = True
) -> dict[str, str]:
    """Write the archive, and return the `env_id` and the `bundle_id` that it holds."""
    opened, batch = open_environment(store, environment), Batch(store)
    bundle_id = bundle_of(opened, environment)
    if not solutions:
        bundle_id = without_solutions(batch, bundle_id)
    with files.new_file(Path(file)) as archive:
        write_closure(batch, Contents([bundle_id]), archive)
    return {"env_id": opened.id, "bundle_id": bundle_id}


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
    if as_json:
        print_json(held)
    else:
        say(f"wrote {file}\n{held['env_id']}\n{held['bundle_id']}")
