"""`pack-objects`: a closure as one streaming, checksummed, deterministic file."""

import sys
from collections.abc import Collection
from pathlib import Path
from typing import BinaryIO

import click

from traaviis.objects import files
from traaviis.objects.canonical import Document
from traaviis.objects.links import closure
from traaviis.objects.packfile import Contents, write_pack
from traaviis.objects.store import Store, Transaction
from traaviis.runs.finding import find_run
from traaviis.runs.records import RECORD_NOTES
from traaviis.sharing.archives import missing_layers
from traaviis.sharing.shipping import contents_of
from traaviis.toolchains.layers import LAYER_NOTES


def pack_objects(
    store: Store,
    names: Collection[str],
    file: BinaryIO,
    *,
    layers: bool = True,
    notes: bool = True,
    solutions: bool = True,
) -> Contents:
    """Write all that the names reach. A ref travels with its notes and the refs below it.

    `layers` are its toolchains, and `notes` the logs and transcripts of a run.
    """
    transaction = Transaction(store)
    contents = contents_of(transaction, names, solutions=solutions)
    for ref, packed in contents.refs.items():
        if not layers:
            packed.notes = {k: v for k, v in packed.notes.items() if not k.startswith(LAYER_NOTES)}
        elif ref in names and ref.startswith(("evals/", "batches/")) and find_run(store, ref):
            packed.notes.update(missing_layers(store, ref))
        for label in (
            () if notes else [each for each in packed.notes if each.startswith(RECORD_NOTES)]
        ):
            bare: Document = store.document(packed.notes[label]) | {"files": {}}
            packed.notes[label] = transaction.put_json(bare)
    write_pack(transaction, closure(transaction, contents.nodes()), contents, file)
    return contents


@click.command("pack-objects")
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("-o", "--output", metavar="FILE", help="Write FILE, and not standard output.")
@click.option("--layers/--no-layers", default=True, help="The tasks' toolchains.")
@click.option("--notes/--no-notes", default=True, help="Test logs and transcripts.")
@click.option("--solutions/--no-solutions", default=True)
@click.option("--stdout", "to_stdout", is_flag=True, hidden=True)
def command(names: tuple[str, ...], output: str | None, to_stdout: bool, **options: bool) -> None:
    """Write all that each NAME reaches as one pack file. With no NAME, read them from stdin.

    \b
    Example:
      trvs pack-objects evals/first > first.pack
    """
    if output is None and sys.stdout.isatty():
        raise click.UsageError("a pack is binary: give --output FILE, or redirect it")
    lines = [] if names else sys.stdin.buffer.read().decode("utf-8-sig", "replace").splitlines()
    wanted = names or [*filter(None, map(str.strip, lines))]
    if not wanted:
        raise click.UsageError("name something to pack")
    with Store() as store:
        if output is None:
            pack_objects(store, wanted, sys.stdout.buffer, **options)
            sys.stdout.flush()
        else:
            with files.new_file(Path(output)) as file:
                pack_objects(store, wanted, file, **options)
