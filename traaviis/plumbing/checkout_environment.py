"""`checkout-environment`: write an environment out as a package."""

from pathlib import Path

import click

from traaviis.formats.admission import write_package
from traaviis.objects import refs
from traaviis.objects.store import Store
from traaviis.plumbing.open_environment import open_environment
from traaviis.runs.environments import Environment, note_answers, noted_answers
from traaviis.terminal.stores import store_for


def checkout_environment(store: Store, name: str | Environment, destination: str | Path) -> None:
    """The folder appears whole. It holds answers, so agents are kept from it from then on."""
    environment, folder = open_environment(store, name), Path(destination).resolve()
    ref = f"envs/{environment.name}"
    with store.batch() as transaction:
        write_package(transaction, environment.bundle_id, folder)
        if refs.read(store, ref):
            note_answers(transaction, ref, [*noted_answers(store, ref), folder])


@click.command("checkout-environment")
@click.argument("name", metavar="ENV")
@click.argument("destination", metavar="DIR")
def command(name: str, destination: str) -> None:
    """Write an environment into a new folder, as a package that anyone can evaluate.

    \b
    Example:
      trvs checkout-environment lab lab-pkg
    """
    with store_for(name) as store:
        checkout_environment(store, name, destination)
