"""`checkout-snapshot`: write a snapshot out as a folder."""

from pathlib import Path

import click

from traaviis.objects import files
from traaviis.objects.documents import load
from traaviis.objects.store import Store
from traaviis.objects.trees import Snapshot, write_tree
from traaviis.plumbing.rev_parse import rev_parse


def checkout_snapshot(store: Store, name: str, destination: str | Path) -> None:
    """The folder appears whole, in a place that is absent or empty."""
    tree = load(store, rev_parse(store, name, "snap"), Snapshot)
    with files.new_folder(Path(destination)) as folder:
        write_tree(store, tree, folder)


@click.command("checkout-snapshot")
@click.argument("name", metavar="ID")
@click.argument("destination", metavar="DIR")
def command(name: str, destination: str) -> None:
    """Write a snapshot's files into a new folder, byte for byte.

    \b
    Example:
      trvs checkout-snapshot snap-91d03d copy
    """
    with Store() as store:
        checkout_snapshot(store, name, destination)
