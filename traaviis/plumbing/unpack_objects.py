"""`unpack-objects`: read a pack file into the store."""

from typing import BinaryIO

import click

from traaviis.objects.store import Store
from traaviis.sharing.archives import unpack_objects
from traaviis.terminal.console import answer, json_option

__all__ = ["unpack_objects"]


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
    answer(
        {"roots": contents.roots, "refs": targets},
        as_json,
        "\n".join([*contents.roots, *(f"{oid} {ref}" for ref, oid in targets.items())]),
    )
