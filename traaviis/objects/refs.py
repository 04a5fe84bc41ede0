"""Refs: names for objects, with a log of their moves and the notes that each one reaches."""

import itertools
import json
import time
from typing import NamedTuple

from traaviis.objects.canonical import canonical
from traaviis.objects.database import Tables
from traaviis.objects.refusal import UsageFault
from traaviis.objects.store import Store, Transaction

MAX_NAME_BYTES = 380

# Stands for "whatever it is now" in a compare-and-swap; None stands for "absent".
ANY = "any"


class Move(NamedTuple):
    """One line of the refs' log."""

    time: float
    ref: str
    old: str | None
    new: str


def is_name(name: str) -> bool:
    """Say whether a ref may have this name."""
    return (
        name.isprintable()
        and len(name.encode()) <= MAX_NAME_BYTES
        and all(part.strip() not in ("", ".", "..") for part in name.split("/"))
    )


def is_label(label: str) -> bool:
    """Say whether a name may be one segment of a ref."""
    return "/" not in label and is_name(label) and len(label.encode()) <= 160


def require_label(label: str, what: str) -> str:
    if not is_label(label):
        raise UsageFault(
            "NAME_INVALID",
            f"{what} {label[:200]!r} cannot be used as a name",
            "use up to 160 bytes of printable text, without `/`",
        )
    return label


def read(store: Store, ref: str) -> str | None:
    return store.database.read(lambda tables: target(tables, ref)) if is_name(ref) else None


def target(tables: Tables, ref: str) -> str | None:
    value = tables.get("refs", ref.encode())
    return None if value is None else _text(value)


def listing(store: Store, prefix: str = "") -> dict[str, str]:
    """Return the refs under a prefix with their targets, sorted by name."""
    if len(key := prefix.encode(errors="replace")) > MAX_NAME_BYTES:
        return {}
    return store.database.read(
        lambda tables: {_text(ref): _text(oid) for ref, oid in tables.scan("refs", key)}
    )


def move(transaction: Transaction, ref: str, new: str | None, expected: str | None = ANY) -> None:
    """Point a ref at `new` at the commit. None deletes it, with its log and notes."""
    if not is_name(ref):
        raise UsageFault(
            "NAME_INVALID",
            f"{ref[:200]!r} cannot name a ref",
            f"use up to {MAX_NAME_BYTES} bytes of printable text, such as `evals/first`",
        )

    def apply(tables: Tables) -> None:
        old = target(tables, ref)
        if expected not in (ANY, old):
            raise UsageFault(
                "REF_MOVED",
                f"{ref} is {old or 'absent'}, not {expected or 'absent'}",
                "read it again with `trvs show-ref`, or choose another name",
            )
        if new is None:
            _delete(tables, ref)
        elif new != old:
            tables.put("refs", ref.encode(), new.encode())
            last = next(tables.scan_backward("log"), (b"", b""))[0]
            sequence = (int.from_bytes(last) + 1).to_bytes(8)
            tables.put("log", sequence, canonical(Move(time.time(), ref, old, new)))

    transaction.on_commit(apply)
    if new is None:
        transaction.after_moves(_unlog_deleted)


def moves(
    tables: Tables, before: bytes | None = None, limit: int | None = None
) -> list[tuple[bytes, Move]]:
    """Return the log, newest first, each move with a key to page on from."""
    rows = itertools.islice(tables.scan_backward("log", before), limit)
    return [(key, _move(value)) for key, value in rows]


def roots(store: Store) -> list[tuple[str, str]]:
    """Return each ref with each id that it keeps: its target, its past targets and its notes."""

    def read_all(tables: Tables) -> list[tuple[str, str]]:
        rows = (*tables.scan("refs"), *tables.scan("notes"))
        kept = [(_text(key).partition("\0")[0], _text(oid)) for key, oid in rows]
        return kept + [(move.ref, move.new) for _, move in moves(tables)]

    return store.database.read(read_all)


def forget_moves(tables: Tables) -> None:
    """Leave in the log only that each ref was made, and as if with its present target."""
    for key, logged in moves(tables):
        if logged.old is None and (present := target(tables, logged.ref)):
            tables.put("log", key, canonical(logged._replace(new=present)))
        else:
            tables.delete("log", key)


def attach(
    transaction: Transaction, ref: str, label: str, oid: str | None, about: str | None = None
) -> None:
    """Keep an object as a note of a ref, or drop the note. `about` is an id to find it by."""

    def apply(tables: Tables) -> None:
        key = _note_key(ref, label)
        if oid is None:
            tables.delete("notes", key)
            return
        tables.put("notes", key, oid.encode())
        if about:
            tables.put("about", _about_key(about, ref), label.encode())

    transaction.on_commit(apply)


def note(store: Store, ref: str, label: str) -> str | None:
    value = store.database.read(lambda tables: tables.get("notes", _note_key(ref, label)))
    return None if value is None else _text(value)


def notes(store: Store, ref: str, prefix: str = "", limit: int | None = None) -> dict[str, str]:
    """Return a ref's notes by label."""
    return store.database.read(
        lambda tables: {
            _text(key).partition("\0")[2]: _text(oid)
            for key, oid in itertools.islice(tables.scan("notes", _note_key(ref, prefix)), limit)
        }
    )


def notes_about(store: Store, oid: str) -> list[tuple[str, str]]:
    """Return the ref and label of a note about an object, for each ref that has had one."""
    prefix = _about_key(oid, "")
    return store.database.read(
        lambda tables: [
            (_text(key[len(prefix) :]), _text(label)) for key, label in tables.scan("about", prefix)
        ]
    )


def _delete(tables: Tables, ref: str) -> None:
    if target(tables, ref) is None:
        return
    tables.delete("refs", ref.encode())
    for key, _ in list(tables.scan("notes", _note_key(ref, ""))):
        tables.delete("notes", key)


def _unlog_deleted(tables: Tables) -> None:
    for key, logged in moves(tables):
        if logged.new and target(tables, logged.ref) is None:
            tables.delete("log", key)


def _move(value: bytes) -> Move:
    try:
        return Move(*json.loads(value))
    except ValueError, TypeError:
        # `fsck` reports it, as a ref that holds no id.
        return Move(0, "(the log)", "", "")


def _note_key(ref: str, label: str) -> bytes:
    return f"{ref}\0{label}".encode()


def _about_key(oid: str, ref: str) -> bytes:
    return bytes.fromhex(oid[-64:]) + ref.encode()


def _text(value: bytes) -> str:
    return value.decode(errors="replace")
