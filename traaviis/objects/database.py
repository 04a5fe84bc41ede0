"""The LMDB file under a store: one handle a process, and a map that grows when it is full."""

import contextlib
import errno
import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import lmdb

from traaviis.objects import files
from traaviis.objects.refusal import Disturbed, MachineFault, Refusal

TABLES = ("objects", "refs", "log", "notes", "about", "memo")

_FIRST_MAP_SIZE = 64 << 20
_PAGE_BYTES = 2 << 20
_MAX_READERS = 1024
# A header, and a cache line for each reader.
_LOCK_FILE_BYTES = 128 + 64 * _MAX_READERS

PATIENCE_SECONDS = 1800.0


def busy(folder: Path, seconds: float) -> Disturbed:
    return Disturbed(
        "STORE_BUSY",
        f"another command has held {folder} for {seconds:g} s",
        "let it end, or stop it if it is stuck, and try again",
    )


class Tables:
    """One transaction over the store's tables."""

    def __init__(self, transaction: Any, handles: dict[str, Any]) -> None:
        self._transaction = transaction
        self._handles = handles

    def get(self, table: str, key: bytes) -> bytes | None:
        value: bytes | None = self._transaction.get(key, db=self._handles[table])
        return value

    def get_all(self, table: str, keys: Iterable[bytes]) -> Iterator[bytes | None]:
        """Look up many keys, within this transaction. Sorted ones are found quickest."""
        return map(self._transaction.cursor(db=self._handles[table]).get, keys)

    def put(self, table: str, key: bytes, value: bytes) -> None:
        self._transaction.put(key, value, db=self._handles[table])

    def put_all(self, table: str, rows: list[tuple[bytes, bytes]]) -> None:
        self._transaction.cursor(db=self._handles[table]).putmulti(rows)

    def delete(self, table: str, key: bytes) -> None:
        self._transaction.delete(key, db=self._handles[table])

    def scan(
        self, table: str, prefix: bytes = b"", start: bytes = b""
    ) -> Iterator[tuple[bytes, bytes]]:
        """Yield the rows under a prefix in key order, from `start` on."""
        cursor = self._transaction.cursor(db=self._handles[table])
        if cursor.set_range(max(prefix, start)):
            for key, value in cursor:
                if not key.startswith(prefix):
                    return
                yield key, value

    def scan_backward(
        self, table: str, before: bytes | None = None
    ) -> Iterator[tuple[bytes, bytes]]:
        cursor = self._transaction.cursor(db=self._handles[table])
        if cursor.prev() if before and cursor.set_range(before) else cursor.last():
            yield from cursor.iterprev()

    def count(self, table: str) -> int:
        return int(self._transaction.stat(self._handles[table])["entries"])


class Database:
    """Runs functions inside transactions, from any thread."""

    def __init__(self, folder: Path, *, writable: bool, durable: bool) -> None:
        self._folder = folder
        self._resizing = threading.Lock()
        # One item for each open transaction. A list, since appending and popping are atomic.
        self._open: list[None] = []
        if writable:
            _reserve(folder / "lock.mdb")
        with self._as_refusals():
            self._environment = lmdb.open(
                str(folder),
                map_size=_FIRST_MAP_SIZE,
                max_dbs=len(TABLES),
                max_readers=_MAX_READERS,
                readonly=not writable,
                # A read-only folder cannot hold a reader table, and has no writer to fear.
                lock=writable,
                sync=durable,
                mode=0o666,
                lib_version=0,
            )
            try:
                if writable:
                    self._environment.reader_check()
                self._handles = self._retrying(
                    lambda: {
                        name: self._environment.open_db(name.encode(), create=writable)
                        for name in TABLES
                    }
                )
            except BaseException:
                self._environment.close()  # Else this process could never open it again.
                raise

    def get(self, table: str, key: bytes) -> bytes | None:
        """Read one row. This is `read` without its layers, which cost more than the lookup."""
        try:
            with self._resizing, self._environment.begin(self._handles[table]) as transaction:
                value: bytes | None = transaction.get(key)
        except lmdb.Error:
            return self.read(lambda tables: tables.get(table, key))
        return value

    def read[Result](self, action: Callable[[Tables], Result]) -> Result:
        return self._transact(action, write=False)

    def write[Result](self, action: Callable[[Tables], Result]) -> Result:
        """Commit all that `action` writes, durably, or none of it. It may be run again."""
        return self._transact(action, write=True)

    def pages(self, table: str) -> Iterator[list[tuple[bytes, bytes]]]:
        """Yield a table's rows a few at a time, holding no transaction open in between."""

        def read_from(start: bytes, tables: Tables) -> list[tuple[bytes, bytes]]:
            rows, size = [], 0
            for row in tables.scan(table, start=start):
                rows.append(row)
                size += len(row[1]) + 256
                if size > _PAGE_BYTES:
                    break
            return rows

        start = b""
        while page := self.read(functools.partial(read_from, start)):
            yield page
            # Damage could put keys out of order, and the walk must still end.
            start = max(start, *(key for key, _ in page)) + b"\0"

    def close(self) -> None:
        self._environment.close()

    def _transact[Result](self, action: Callable[[Tables], Result], *, write: bool) -> Result:
        def once() -> Result:
            with self._environment.begin(write=write) as transaction:
                return action(Tables(transaction, self._handles))

        try:
            return self._retrying(once)
        except lmdb.Error as cause:
            raise self._refusal(cause) from cause

    def _retrying[Result](self, action: Callable[[], Result]) -> Result:
        while True:
            with self._resizing:
                self._open.append(None)
            try:
                return action()
            except lmdb.MapFullError, lmdb.MapResizedError:
                pass
            finally:
                self._open.pop()
            self._grow()

    def _grow(self) -> None:
        # Resizing invalidates this process's open transactions, so wait until it has none.
        with self._resizing:
            if not files.wait_for(lambda: not self._open, PATIENCE_SECONDS):
                raise busy(self._folder, PATIENCE_SECONDS)
            mapped = self._environment.info()["map_size"]
            written = (self._folder / "data.mdb").stat().st_size
            self._environment.set_mapsize(max(mapped + _FIRST_MAP_SIZE, 2 * written))

    @contextlib.contextmanager
    def _as_refusals(self) -> Iterator[None]:
        try:
            yield
        except lmdb.Error as cause:
            raise self._refusal(cause) from cause

    def _refusal(self, cause: Exception) -> Refusal:
        # LMDB reports a write that was cut short as EIO.
        if str(cause).endswith(tuple(map(os.strerror, (*files.NO_ROOM, errno.EIO)))):
            return files.disk_full(f"{self._folder} ({str(cause).rpartition(': ')[2]})")
        if "MDB_" in str(cause) and not isinstance(cause, lmdb.ReadersFullError):
            return MachineFault(
                "STORE_CORRUPT", f"{self._folder}: {cause}", "restore the store from another copy"
            )
        return MachineFault(
            "STORE_UNWRITABLE",
            f"{self._folder}: {cause}",
            "check the folder's permissions, or point TRVS_DIR elsewhere",
        )


def _reserve(lock_file: Path) -> None:
    """LMDB maps this file, so on a full disk a hole in it is a bus error. A copy may have holes."""
    with (
        contextlib.suppress(PermissionError),  # LMDB refuses that itself.
        files.needing_room(lock_file.parent),
        open(os.open(lock_file, os.O_RDWR | os.O_CREAT, 0o666), "r+b") as file,
    ):
        status = os.fstat(file.fileno())
        if status.st_blocks * 512 < (size := max(status.st_size, _LOCK_FILE_BYTES)):
            os.posix_fallocate(file.fileno(), 0, size)
