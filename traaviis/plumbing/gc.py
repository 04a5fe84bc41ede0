"""`gc`: drop what no ref reaches, give the disk back, and clear what killed runs left."""

import contextlib
import math
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import click

from traaviis.objects import files, ids, links, records, refs, scratch
from traaviis.objects.database import TABLES, Database
from traaviis.objects.refusal import EvidenceFault, Refusal
from traaviis.objects.store import Memo, Store
from traaviis.sandbox import checkouts
from traaviis.sandbox.cache import Cache
from traaviis.sandbox.clones import CLONES
from traaviis.sandbox.sandbox import SHARED_MEMORY
from traaviis.terminal.console import json_option, print_json, say

_STALE_SECONDS = 30 * 86400


@dataclass
class Collection:
    """What `gc` freed."""

    # Whether the store was left as it is, because another command has it open.
    deferred: bool = False
    objects_dropped: int = 0
    store_bytes_freed: int = 0
    cache_bytes_freed: int = 0


def gc(
    store: Store, *, wait: bool = False, forget_moves: bool = False, clear_cache: bool = False
) -> Collection:
    """No other thread may use the store meanwhile."""
    store.batch()  # A read-only store is refused before anything else is tried.
    cache, result = Cache(), Collection()

    def trim() -> None:
        limit = 0 if clear_cache else cache.limit
        result.cache_bytes_freed += cache.trim(limit, time.time() - _STALE_SECONDS)

    # These come first: on a full disk they make the room that the new database needs.
    for parent in (cache.root / "scratch", SHARED_MEMORY, Path(tempfile.gettempdir())):
        scratch.sweep(parent)
    if clear_cache:
        files.remove(cache.root / CLONES)
    trim()
    with files.needing_room(store.path), store.handle.alone(wait=wait) as is_alone:
        if not is_alone:
            result.deferred = True
            return result
        before = _disk_use(store.path)
        for leftover in (store.path / "tmp").iterdir():
            files.remove(leftover)
        if forget_moves:
            store.database.write(refs.forget_moves)
        memos_since = math.inf if clear_cache else time.time() - _STALE_SECONDS
        for oid in _rewrite(store, _reachable(store), memos_since):
            result.objects_dropped += 1
            if ids.kind_of(oid) == "snap":
                cache.expire(checkouts.KIND, oid)
        result.store_bytes_freed = max(0, before - _disk_use(store.path))
    trim()
    return result


def _reachable(store: Store) -> set[bytes]:
    try:
        roots = [links.as_root(oid) for _, oid in refs.roots(store)]
        live = set()
        for oid in links.closure(store, roots):
            live.add(oid)
            if ids.kind_of(oid) == "snap":
                live.update(records.parts_of(store.record(oid)))
        return set(map(ids.to_key, live))
    except Refusal as fault:
        raise EvidenceFault(
            "STORE_DAMAGED",
            f"{fault.cause}, so what it reaches cannot be told from garbage",
            "run `trvs fsck`, then heal the object or delete the refs that it affects",
        ) from fault


def _rewrite(store: Store, live: set[bytes], memos_since: float) -> Iterator[str]:
    """Copy what is live into a new database, and swap it in. Yield the ids that are dropped.

    Deleting never shrinks an LMDB file, and one rename is all that a crash can interrupt.
    """
    fresh = store.path / "tmp" / "gc"
    fresh.mkdir()
    wanted_files, digests = set(), {key[:32] for key in live}

    def is_fresh(key: bytes, row: bytes) -> bool:
        memo = Memo.of(key, row)
        return memo is not None and memo.about in live and memo.written >= memos_since

    keeps: dict[str, Callable[[bytes, bytes], bool]] = {
        "objects": lambda key, _: key in live,
        "about": lambda key, _: key[:32] in digests,
        "memo": is_fresh,
    }
    with contextlib.ExitStack() as stack:
        stack.callback(files.remove, fresh)
        database = Database(fresh, writable=True, durable=False)
        stack.callback(database.close)
        for table in TABLES:
            for page in store.database.pages(table):
                rows = [row for row in page if table not in keeps or keeps[table](*row)]
                database.write(lambda tables: tables.put_all(table, rows))  # noqa: B023
                if table == "objects":
                    wanted_files |= {key.hex() for key, row in rows if records.in_file(row)}
                    yield from (_spelled(key) for key, _ in page if key not in live)
        database.close()
        store.database.close()
        os.chmod(fresh / "data.mdb", (store.path / "data.mdb").stat().st_mode)
        files.publish(fresh / "data.mdb", store.path / "data.mdb")
    for file in store.large_objects.iterdir():
        if file.stem not in wanted_files:
            file.unlink()


def _spelled(key: bytes) -> str:
    try:
        return ids.from_key(key)
    except IndexError:
        return ""  # Damage made it, and it is garbage like any other.


def _disk_use(folder: Path) -> int:
    return sum(entry.stat().st_blocks * 512 for _, entry in files.walk(folder))


@click.command("gc")
@click.option("--wait", is_flag=True, help="Wait up to a day to have the store alone.")
@click.option("--forget-moves", is_flag=True, help="Also drop what refs pointed to in the past.")
@click.option("--clear-cache", is_flag=True, help="Drop every cache entry that is not in use.")
@json_option
def command(wait: bool, forget_moves: bool, clear_cache: bool, as_json: bool) -> None:
    """Drop objects that no ref reaches, trim the cache, and clear what killed runs left.

    While another command has the store open, only the last two are done.

    \b
    Example:
      trvs update-ref -d evals/old && trvs gc
    """
    with Store() as store:
        result = gc(store, wait=wait, forget_moves=forget_moves, clear_cache=clear_cache)
    if as_json:
        print_json(asdict(result))
        return
    if result.deferred:
        say("store: in use by another command, so left as it is; --wait waits for it")
    else:
        freed = f"{result.store_bytes_freed / 1e6:.1f} MB"
        say(f"store: dropped {result.objects_dropped} objects, freed {freed}")
    say(f"cache: freed {result.cache_bytes_freed / 1e6:.1f} MB")
