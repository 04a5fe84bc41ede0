"""`pack-objects`: a closure as one streaming, checksummed, deterministic file."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import click

from traaviis.objects import files
from traaviis.objects.links import closure
from traaviis.objects.packfile import Contents, write_pack
from traaviis.objects.store import Batch, Objects, Store
from traaviis.plumbing.shipping import contents_of


def pack_objects(store: Store, names: Iterable[str], file: BinaryIO) -> Contents:
    """Write all that the names reach. A ref travels with its notes and the refs below it."""
    contents = contents_of(Batch(store), names)
    write_closure(store, contents, file)
    return contents


def write_closure(objects: Objects, contents: Contents, file: BinaryIO) -> None:
    write_pack(objects, closure(objects, contents.nodes()), contents, file)


@click.command("pack-objects")
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("-o", "--output", metavar="FILE", help="Write FILE, and not standard output.")
@click.option("--stdout", "to_stdout", is_flag=True, hidden=True)
def command(names: tuple[str, ...], output: str | None, to_stdout: bool) -> None:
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
            pack_objects(store, wanted, sys.stdout.buffer)
            sys.stdout.flush()
        else:
            with files.new_file(Path(output)) as file:
                pack_objects(store, wanted, file)
