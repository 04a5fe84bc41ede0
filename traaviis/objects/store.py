"""The object database: checked reads, and batches of writes that commit with their refs."""

import contextlib
import itertools
import json
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Self

from traaviis.objects import files, ids, layout, records
from traaviis.objects.canonical import Document, canonical
from traaviis.objects.database import Database, Tables
from traaviis.objects.refusal import Refusal

MAX_DOCUMENT_BYTES = 256 << 20

_SPILL_BYTES = 16 << 20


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
        return records.size_of(oid, record), records.decode(self.large_objects, oid, record)

    def stream(self, oid: str) -> Iterable[bytes]:
        return self.open(oid)[1]

    def read(self, oid: str, limit: int = MAX_DOCUMENT_BYTES) -> bytes:
        size, pieces = self.open(oid)
        if size > limit:
            raise Refusal(
                "OBJECT_TOO_LARGE",
                f"{oid} is over the {limit} bytes that may be read at once",
                f"stream it with `trvs cat-object {oid}`",
            )
        return b"".join(pieces)

    def document(self, oid: str) -> Document:
        """Return a document, or a blob that holds a JSON object, without its id field."""
        try:
            document = json.loads(self.read(oid))
        except (ValueError, RecursionError):
            document = None
        if not isinstance(document, dict):
            raise Refusal("DOCUMENT_MALFORMED", f"{oid} is not a JSON object", "run `trvs fsck`")
        return document

    def _require(self, oid: str) -> bytes:
        record = self.record(oid)
        if record is None:
            raise Refusal(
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
        if not layout.exists(self.path):
            if not create:
                raise Refusal(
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
    def temporary(cls) -> Iterator["Store"]:
        """Open an empty store that lasts as long as the block."""
        from traaviis.objects.scratch import Scratch

        with Scratch() as scratch, cls(scratch.path / "store", create=True, durable=False) as store:
            yield store

    @property
    def database(self) -> Database:
        return self.handle.database

    def record(self, oid: str) -> bytes | None:
        key = ids.to_key(oid)
        return self.database.read(lambda tables: tables.get("objects", key))

    def batch(self) -> "Batch":
        if not self.handle.writable:
            raise Refusal(
                "STORE_UNWRITABLE",
                f"{self.path} is read-only",
                "make it writable, or point TRVS_DIR at another folder",
            )
        return Batch(self)

    def recall(self, key: bytes) -> bytes | None:
        """Return a remembered result. Results can always be worked out again."""
        return self.database.read(lambda tables: tables.get("memo", key))

    def remember(self, key: bytes, value: bytes) -> None:
        if self.handle.writable:
            self.database.write(lambda tables: tables.put("memo", key, value))

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self.handle.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Batch(Objects):
    """New objects and ref moves. Leaving the block commits them in one durable transaction.

    A large batch sends objects ahead. Refs always move last, so a crash leaves only objects
    that nothing points to.
    """

    def __init__(self, store: Store) -> None:
        super().__init__(store.path, store.large_objects)
        self.store = store
        self._guard = threading.Lock()
        self._pending: dict[str, bytes] = {}
        self._pending_bytes = 0
        self._moves: list[Callable[[Tables], None]] = []

    def record(self, oid: str) -> bytes | None:
        return self._pending.get(oid) or self.store.record(oid)

    def put(self, data: bytes, kind: str = ids.BLOB) -> str:
        """Add an object and return its id. A damaged copy is replaced."""
        oid = ids.object_id(data, kind)
        if not self.has_intact(oid):
            if len(data) > records.INLINE_LIMIT:
                return self._put_large([data], kind)
            self._stage(oid, records.encode(oid, data))
        return oid

    def put_stream(self, pieces: Iterable[bytes], kind: str = ids.BLOB) -> str:
        """Add an object of any size in flat memory."""
        rest, head, size = iter(pieces), [], 0
        for piece in rest:
            head.append(piece)
            size += len(piece)
            if size > records.INLINE_LIMIT:
                return self._put_large(itertools.chain(head, rest), kind)
        return self.put(b"".join(head), kind)

    def put_document(self, kind: str, document: Document) -> str:
        return self.put(ids.hashed_bytes(kind, document), kind)

    def put_json(self, value: object) -> str:
        return self.put(canonical(value))

    def has_intact(self, oid: str) -> bool:
        record = self.record(oid)
        return record is not None and records.is_intact(self.large_objects, oid, record)

    def on_commit(self, move: Callable[[Tables], None]) -> None:
        """Run `move` inside the final transaction. If it refuses, nothing of it is written."""
        self._moves.append(move)

    def commit(self) -> None:
        with self._guard:
            moves, self._moves = self._moves, []
            self._flush(moves)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is None:
            self.commit()

    def _put_large(self, pieces: Iterable[bytes], kind: str) -> str:
        temporary = self.path / "tmp" / os.urandom(8).hex()
        try:
            oid, record = records.encode_to_file(pieces, kind, temporary)
            if not self.has_intact(oid):
                publish = files.publish if self.store.durable else os.replace
                publish(temporary, records.file_of(self.large_objects, oid))
                self._stage(oid, record)
        finally:
            temporary.unlink(missing_ok=True)
        return oid

    def _stage(self, oid: str, record: bytes) -> None:
        with self._guard:
            self._pending[oid] = record
            self._pending_bytes += len(record) + 200
            if self._pending_bytes > _SPILL_BYTES:
                self._flush([])

    def _flush(self, moves: list[Callable[[Tables], None]]) -> None:
        if not (self._pending or moves):
            return
        rows = sorted((ids.to_key(oid), record) for oid, record in self._pending.items())

        def write(tables: Tables) -> None:
            for key, record in rows:
                tables.put("objects", key, record)
            for move in moves:
                move(tables)

        self.store.database.write(write)
        self._pending, self._pending_bytes = {}, 0
