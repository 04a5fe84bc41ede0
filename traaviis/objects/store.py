"""The object database: checked reads, and transactions that commit with their refs."""

import contextlib
import itertools
import json
import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple, Self

from traaviis.objects import files, ids, layout, records
from traaviis.objects.canonical import Document, canonical, require_modest
from traaviis.objects.database import Database, Tables
from traaviis.objects.refusal import Disturbed, MachineFault, Malformed, ObjectMissing, StoreMissing

MAX_DOCUMENT_BYTES = 256 << 20

_HAND_OVER_BYTES = 2 << 20
_SEND_AHEAD_BYTES = 8 << 20
_ROW_BYTES = 200

type Move = Callable[[Tables], None]


class Memo(NamedTuple):
    """A row of the `memo` table."""

    written: int
    # The key of an object.
    about: bytes
    value: bytes

    @classmethod
    def of(cls, key: bytes, row: bytes) -> Memo | None:
        """Read a row, unless it is damaged or of an earlier form."""
        memo = cls(int.from_bytes(row[32:40]), row[40:73], row[73:])
        return memo if memo.row(key) == row else None

    def row(self, key: bytes) -> bytes:
        rest = self.written.to_bytes(8) + self.about.ljust(33, b"\0") + self.value
        return sha256(b"memo 2" + key + rest).digest() + rest


class Objects(ABC):
    """Something that objects can be read from. Every read is checked against the id."""

    def __init__(self, path: Path, large_objects: Path) -> None:
        self.path = path
        self.large_objects = large_objects

    @abstractmethod
    def record(self, oid: str) -> bytes | None:
        """Return an object's stored form, unchecked."""

    def has(self, oid: str) -> bool:
        return self.record(oid) is not None

    def size(self, oid: str) -> int:
        return records.size_of(oid, self._require(oid))

    def open(self, oid: str) -> tuple[int, Iterable[bytes]]:
        """Return an object's size, and its bytes in pieces."""
        record = self._require(oid)
        size = records.size_of(oid, record)
        return size, records.decode(self.large_objects, oid, record, self.read)

    def stream(self, oid: str) -> Iterable[bytes]:
        return self.open(oid)[1]

    def read_ahead(self, oids: Iterable[str]) -> Iterator[tuple[str, bytes | None]]:
        """Yield each id with its bytes, or with None if it takes `open` to read or refuse it."""
        return records.decode_ahead(self.large_objects, ((oid, self.record(oid)) for oid in oids))

    def streams(self, oids: Iterable[str]) -> Iterator[Iterable[bytes]]:
        """Like `stream` for each, but quicker."""
        return ((data,) if data else self.stream(oid) for oid, data in self.read_ahead(oids))

    def read(self, oid: str, limit: int = MAX_DOCUMENT_BYTES) -> bytes:
        size, pieces = self.open(oid)
        if size > limit:
            raise Malformed(
                "OBJECT_TOO_LARGE",
                f"{oid} is over the {limit} bytes that may be read at once",
                f"stream it with `trvs cat-object {oid}`",
            )
        return b"".join(pieces)

    def document(self, oid: str) -> Document:
        """Return a document, or a blob that holds a JSON object, without its id field."""
        try:
            require_modest(data := self.read(oid))
            document = json.loads(data)
        except ValueError, RecursionError:
            document = None
        if not isinstance(document, dict):
            raise Malformed("DOCUMENT_MALFORMED", f"{oid} is not a JSON object", "run `trvs fsck`")
        return document

    def document_with_id(self, oid: str) -> Document:
        return ids.with_id(oid, self.document(oid))

    def _require(self, oid: str) -> bytes:
        record = self.record(oid)
        if record is None:
            raise ObjectMissing(
                "OBJECT_MISSING",
                f"no object {oid} in this store",
                "pack or pull what holds it; `trvs fsck` names what refers to it",
            )
        return record


class Store(Objects):
    """An open `.trvs/` folder. Threads may share it."""

    def __init__(
        self, path: str | Path | None = None, *, create: bool = False, durable: bool = True
    ) -> None:
        """Open the store at `path`, by default `TRVS_DIR` or the nearest `.trvs` upward."""
        folder = (Path(path) if path else layout.locate()).resolve()
        super().__init__(folder, folder / "objects")
        layout.require_local(self.path)
        if not layout.exists(self.path):
            if not create:
                raise StoreMissing(
                    "STORE_MISSING",
                    f"no store at {self.path}",
                    "run `trvs pack DIR` to make one, or set TRVS_DIR",
                )
            layout.create(self.path, durable=durable)
        self.durable = durable
        self.handle = layout.Handle.acquire(self.path, durable=durable)
        self._closed = False

    @classmethod
    @contextlib.contextmanager
    def temporary(cls) -> Iterator[Store]:
        """Open an empty store that lasts as long as the block."""
        from traaviis.objects.scratch import Scratch

        with Scratch() as scratch, cls(scratch.path / "store", create=True, durable=False) as store:
            yield store

    @property
    def database(self) -> Database:
        return self.handle.database

    def record(self, oid: str) -> bytes | None:
        return self.handle.database.get("objects", ids.to_key(oid))

    def records_of(self, oids: Collection[str]) -> dict[str, bytes]:
        """Return the stored forms of those objects that are present, unchecked."""
        keys = list(map(ids.to_key, oids))
        found = self.database.read(lambda tables: list(tables.get_all("objects", keys)))
        return {oid: record for oid, record in zip(oids, found, strict=True) if record}

    def seal(self, keys: list[bytes]) -> bytes:
        """Return a checksum that changes if any of these objects is lost or damaged."""
        return self.database.read(
            lambda tables: records.seal(
                self.large_objects, zip(keys, tables.get_all("objects", keys), strict=True)
            )
        )

    def batch(self) -> Transaction:
        if not self.handle.writable:
            raise MachineFault(
                "STORE_UNWRITABLE",
                f"{self.path} is read-only",
                "make it writable, or point TRVS_DIR at another folder",
            )
        return Transaction(self)

    def recall(self, key: bytes) -> bytes | None:
        """Return a remembered result. Results can always be worked out again."""
        memo = Memo.of(key, self.database.get("memo", key) or b"")
        return memo and memo.value

    def remember(self, key: bytes, value: bytes, about: str | None = None) -> None:
        """Keep a result if there is room. `gc` drops it with the object that it is `about`."""
        if self.handle.writable:
            row = Memo(int(time.time()), ids.to_key(about) if about else b"", value).row(key)
            with contextlib.suppress(Disturbed):
                self.database.write(lambda tables: tables.put("memo", key, row))

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self.handle.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Transaction(Objects):
    """New objects and ref moves. Leaving the block commits them together, durably.

    A large one sends objects ahead, from a second thread. Refs always move last, so a crash
    leaves only objects that nothing points to. Writing an object replaces a damaged copy.
    After a full disk it still holds all that it took, and may be committed again.
    """

    def __init__(self, store: Store) -> None:
        super().__init__(store.path, store.large_objects)
        self.store = store
        # An object passes through these three in turn, and is in the next before it leaves one.
        self._fresh: dict[str, bytes] = {}
        self._compressing: dict[str, bytes] = {}
        self._records: dict[str, bytes] = {}
        self._fresh_bytes = self._record_bytes = 0
        self._helper: threading.Thread | None = None
        self._failure: BaseException | None = None
        self._moves: list[Move] = []
        self._tidying: dict[Move, None] = {}

    def record(self, oid: str) -> bytes | None:
        return self._records.get(oid) or self.store.record(oid)

    def has(self, oid: str) -> bool:
        return oid in self._fresh or oid in self._compressing or super().has(oid)

    def open(self, oid: str) -> tuple[int, Iterable[bytes]]:
        data = self._fresh.get(oid, self._compressing.get(oid))
        return super().open(oid) if data is None else (len(data), (data,))

    def size(self, oid: str) -> int:
        data = self._fresh.get(oid, self._compressing.get(oid))
        return super().size(oid) if data is None else len(data)

    def put(self, data: bytes, kind: str = ids.BLOB) -> str:
        oid = ids.object_id(data, kind)
        if len(data) > records.INLINE_LIMIT and not records.is_kept_in_parts(kind, len(data)):
            return oid if self.has_intact(oid) else self._put_large([data], kind)
        self._fresh[oid] = data
        self._fresh_bytes += len(data) + _ROW_BYTES
        if self._fresh_bytes > _HAND_OVER_BYTES:
            self._hand_over()
            self._helper = threading.Thread(target=self._send_ahead)
            self._helper.start()
        return oid

    def put_stream(self, pieces: Iterable[bytes], kind: str = ids.BLOB) -> str:
        """Add an object. A blob of any size takes flat memory."""
        rest, head, size = iter(pieces), [], 0
        for piece in rest:
            head.append(piece)
            size += len(piece)
            if size > records.INLINE_LIMIT and not records.is_kept_in_parts(kind, size):
                return self._put_large(itertools.chain(head, rest), kind)
        return self.put(b"".join(head), kind)

    def put_document(self, kind: str, document: Document) -> str:
        return self.put(ids.hashed_bytes(kind, document), kind)

    def put_json(self, value: object) -> str:
        return self.put(canonical(value))

    def on_commit(self, move: Move) -> None:
        """Run `move` inside the final transaction. If it refuses, nothing of it is written."""
        self._moves.append(move)

    def after_moves(self, tidy: Move) -> None:
        """Run `tidy` at the end of the final transaction, once however often it is asked for."""
        self._tidying[tidy] = None

    def flush(self) -> None:
        """Send the objects ahead now. No ref moves."""
        self._hand_over()
        self._compress()
        self._write([])

    def commit(self) -> None:
        self._hand_over()
        self._compress()
        moves = [*self._moves, *self._tidying]
        kept, self._moves, self._tidying = (self._moves, self._tidying), [], {}
        try:
            self._write(moves)
        except Disturbed:
            self._moves, self._tidying = kept
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is None:
            self.commit()
        elif self._helper:
            self._helper.join()

    def has_intact(self, oid: str) -> bool:
        record = self.record(oid)
        return (
            record is not None
            and records.is_intact(self.large_objects, oid, record)
            and all(map(self.has_intact, records.parts_of(record)))
        )

    def _put_large(self, pieces: Iterable[bytes], kind: str) -> str:
        temporary = self.path / "tmp" / os.urandom(8).hex()
        try:
            with files.needing_room(self.path):
                oid, record = records.encode_to_file(pieces, kind, temporary)
                if not self.has_intact(oid):
                    publish = files.publish if self.store.durable else os.replace
                    publish(temporary, records.file_of(self.large_objects, oid))
                    self._records[oid] = record
        finally:
            temporary.unlink(missing_ok=True)
        return oid

    def _hand_over(self) -> None:
        if self._helper:
            self._helper.join()
        if failure := self._failure:
            if not self._compressing:
                self._failure = None  # Only the write failed, and its objects wait for the next.
            raise failure
        self._compressing, self._fresh, self._fresh_bytes = self._fresh, {}, 0

    def _send_ahead(self) -> None:
        try:
            self._compress()
            if self._record_bytes > _SEND_AHEAD_BYTES and self.store.handle.writable:
                self._write([])
        except BaseException as failure:
            self._failure = failure

    def _compress(self) -> None:
        whole, listings = self._compressing.copy(), {}
        for oid, data in self._compressing.items():
            if records.is_kept_in_parts(ids.kind_of(oid), len(data)):
                parts = [(ids.object_id(part), part) for part in records.cut(whole.pop(oid))]
                whole.update(parts)
                listings[oid] = records.encode_parts(oid, len(data), (part for part, _ in parts))
        stored = self.store.records_of(listings)
        listed = [(oid, record) for oid, record in listings.items() if stored.get(oid) != record]
        new = {oid: data for oid, data in whole.items() if oid not in self._records}
        for oid, record in self.store.records_of(new).items():
            if records.is_intact(self.large_objects, oid, record):
                del new[oid]
        for oid, record in itertools.chain(records.encode(new), listed):
            self._records[oid] = record
            self._record_bytes += len(record) + _ROW_BYTES
        self._compressing = {}

    def _write(self, moves: list[Move]) -> None:
        ready = self._records.copy()
        rows = sorted((ids.to_key(oid), record) for oid, record in ready.items())

        def write(tables: Tables) -> None:
            tables.put_all("objects", rows)
            for move in moves:
                move(tables)

        if rows or moves:
            self.store.database.write(write)
        for oid in ready:
            del self._records[oid]
        self._record_bytes = 0
