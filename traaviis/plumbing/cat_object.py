"""`cat-object`: an object's bytes, checked against its id."""

import io
import os
import re
import sys
from collections.abc import Iterator

import click

from traaviis.objects import files, ids
from traaviis.objects.refusal import NameUnresolved, ObjectMissing
from traaviis.objects.store import Store
from traaviis.plumbing.rev_parse import rev_parse
from traaviis.terminal.console import print_json, printable, write


def cat_object(store: Store, name: str) -> bytes:
    """Return exactly the bytes that the id hashes."""
    return b"".join(store.stream(rev_parse(store, name)))


def _requests() -> Iterator[list[str]]:
    """Yield the lines that have arrived, so that answers are flushed only before waiting."""
    unfinished = b""
    while data := os.read(sys.stdin.fileno(), files.CHUNK):
        arrived, _, unfinished = (unfinished + data).rpartition(b"\n")
        yield arrived.decode("utf-8-sig", errors="replace").splitlines()
    yield [unfinished.decode(errors="replace")]


def _serve_batch(store: Store) -> bool:
    """Answer each name on standard input, and say whether all were found."""
    all_found, is_id = True, re.compile(ids.ID_PATTERN).fullmatch
    output = io.BufferedWriter(io.FileIO(sys.stdout.fileno(), "w", closefd=False), 1 << 16)
    write = output.write
    for lines in _requests():
        names = [(name, is_id(name)) for name in map(str.strip, lines) if name]
        ahead = store.read_ahead(name for name, is_whole in names if is_whole)
        for name, is_whole in names:
            try:
                oid, data = next(ahead) if is_whole else (rev_parse(store, name), None)
                size, pieces = (len(data), (data,)) if data else store.open(oid)
            except ObjectMissing, NameUnresolved:
                write(f"{printable(name)} missing\n".encode())
                all_found = False
                continue
            write(b"%s %d\n" % (oid.encode(), size))
            output.writelines(pieces)
            write(b"\n")
        output.flush()
    return all_found


@click.command("cat-object")
@click.argument("name", required=False)
@click.option("--raw", is_flag=True, help="Print exactly the bytes that the id hashes.")
@click.option("--batch", is_flag=True, help="Read ids; write `ID SIZE`, the bytes and a newline.")
@click.option("--json", "as_json", is_flag=True, hidden=True)
def command(name: str | None, raw: bool, batch: bool, as_json: bool) -> int:
    """Print a document as indented JSON with its id, or a blob as its bytes.

    \b
    Example:
      trvs cat-object episode-5f2a9c
    """
    if (name is None) != batch:
        raise click.UsageError("give one NAME, or --batch")
    with Store() as store:
        if name is None:
            return 0 if _serve_batch(store) else 2
        oid = rev_parse(store, name)
        if not raw and ids.kind_of(oid) != ids.BLOB:
            print_json(store.document_with_id(oid))
            return 0
        escaped = sys.stdout.isatty() and not raw
        for piece in store.stream(oid):
            write(printable(piece.decode(errors="replace")).encode() if escaped else piece)
        sys.stdout.flush()
    return 0
