"""Results of work on large trees, cached for as long as the objects that it stored are whole."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

import msgspec

from traaviis import __version__
from traaviis.objects import ids, records
from traaviis.objects.refusal import Refusal
from traaviis.objects.store import Transaction
from traaviis.sandbox.cache import Cache

_KIND = "shortcut"


class _Shortcut(msgspec.Struct):
    result: msgspec.Raw
    keys: list[bytes]
    seal: bytes


def recall[View](transaction: Transaction, work: object, view: type[View]) -> View | None:
    """Return what some work last gave, unless one of its objects is lost or damaged."""
    with contextlib.suppress(OSError, Refusal):
        if kept := Cache().recall(_KIND, _key(transaction, work)):
            shortcut = msgspec.msgpack.decode(kept, type=_Shortcut)
            if transaction.store.seal(shortcut.keys) == shortcut.seal:
                return msgspec.msgpack.decode(shortcut.result, type=view)
    return None


def remember(transaction: Transaction, work: object, result: object, stored: Iterable[str]) -> None:
    """`stored` names what the work has just stored, or found to be whole."""
    if not transaction.store.handle.writable:
        return
    transaction.flush()
    oids = set(stored)
    for oid in [oid for oid in oids if ids.kind_of(oid) == "snap"]:
        oids.update(records.parts_of(transaction.record(oid)))
    keys = sorted(map(ids.to_key, oids))
    shortcut = _Shortcut(
        msgspec.Raw(msgspec.msgpack.encode(result)), keys, transaction.store.seal(keys)
    )
    # Without a cache the work is only done again.
    with contextlib.suppress(OSError, Refusal):
        Cache().remember(_KIND, _key(transaction, work), msgspec.msgpack.encode(shortcut))


def place_within(root: Path) -> str | None:
    """Return the cache's path in a folder that holds it."""
    with contextlib.suppress(OSError, Refusal):
        if root in (cache := Cache().root).parents:
            return str(cache.relative_to(root))
    return None


def _key(transaction: Transaction, work: object) -> object:
    return [__version__, str(transaction.path), work]
