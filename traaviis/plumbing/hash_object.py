"""`hash-object`: the id of a blob or a document."""

import sys
from hashlib import sha256
from typing import BinaryIO

import click

from traaviis.objects import files, ids
from traaviis.objects.canonical import parse
from traaviis.objects.refusal import Malformed
from traaviis.objects.store import MAX_DOCUMENT_BYTES, Store
from traaviis.terminal.console import say


def hash_object(file: BinaryIO, kind: str = ids.BLOB, store: Store | None = None) -> str:
    """Return the id of a file's content, and keep the object if given a store."""
    pieces = files.chunks(file)
    if kind != ids.BLOB:
        name = getattr(file, "name", "the document")
        data = file.read(MAX_DOCUMENT_BYTES + 1)
        if len(data) > MAX_DOCUMENT_BYTES:
            raise Malformed(
                "OBJECT_TOO_LARGE",
                f"{name} is over {MAX_DOCUMENT_BYTES} bytes",
                "hash it as a blob",
            )
        pieces = iter([ids.hashed_bytes(kind, parse(data, name))])
    if store:
        with store.batch() as transaction:
            return transaction.put_stream(pieces, kind)
    digest = sha256()
    for piece in pieces:
        digest.update(piece)
    return ids.spell(kind, digest.hexdigest())


@click.command("hash-object")
@click.argument("file", type=click.File("rb"), required=False)
@click.option("--stdin", "from_stdin", is_flag=True, help="Read standard input.")
@click.option("-w", "--write", is_flag=True, help="Keep the object in the store.")
@click.option("-t", "--type", "kind", type=click.Choice(ids.KINDS), default=ids.BLOB)
def command(file: BinaryIO | None, from_stdin: bool, write: bool, kind: str) -> None:
    """Print the id of a file, as a blob or as a JSON document of some kind.

    \b
    Example:
      trvs hash-object -w -t rew reward.json
    """
    if (file is None) != from_stdin:
        raise click.UsageError("give a FILE or --stdin")
    file = file or sys.stdin.buffer
    if write:
        with Store(create=True) as store:
            say(hash_object(file, kind, store))
    else:
        say(hash_object(file, kind))
