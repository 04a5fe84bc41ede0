"""`unpack-objects`: read a pack file into the store."""

from typing import BinaryIO

import click

from traaviis.objects.packfile import Contents, read_pack, require_whole
from traaviis.objects.store import Store
from traaviis.plumbing.console import json_option, print_json, say
from traaviis.plumbing.shipping import take_refs


def unpack_objects(store: Store, file: BinaryIO, *, force: bool = False) -> Contents:
    """Hash every object on arrival. Refs move last, and only if the whole file is sound."""
    source = getattr(file, "name", "the pack")
    with store.batch() as batch:
        contents, held = read_pack(file, batch, source)
        require_whole(batch, contents, held, source)
        take_refs(batch, contents, source, force=force)
    return contents


@click.command("unpack-objects")
@click.argument("file", type=click.File("rb"), default="-")
@click.option("--force", is_flag=True, help="Replace refs that point elsewhere here.")
@json_option
def command(file: BinaryIO, force: bool, as_json: bool) -> None:
    """Read a pack file, or standard input, and print the ids and refs that it brought.

    \b
    Example:
      trvs unpack-objects first.pack
    """
    with Store(create=True) as store:
        contents = unpack_objects(store, file, force=force)
    targets = {ref: packed.target for ref, packed in contents.refs.items()}
    if as_json:
        print_json({"roots": contents.roots, "refs": targets})
    else:
        say("\n".join([*contents.roots, *(f"{oid} {ref}" for ref, oid in targets.items())]))
