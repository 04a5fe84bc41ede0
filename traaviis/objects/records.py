"""How an object lies in the store: a zstd frame inline or in its own file, or a list of parts."""

import contextlib
import itertools
import struct
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256
from pathlib import Path
from typing import Any

import zstandard
from blake3 import blake3

from traaviis.objects import files, ids
from traaviis.objects.refusal import EvidenceFault, Refusal

INLINE_LIMIT = 1 << 20

# The form, the object's size, and the checksum.
_HEADER = struct.Struct(">BQ16s")
_INLINE, _IN_FILE, _IN_PARTS = range(3)

_SEALED_AT_ONCE = 256 << 10
_MIN_FRAMES_FOR_A_THREAD = 4

_WHOLE_SNAPSHOT_BYTES = 32 << 10
_MIN_PART_BYTES = 1 << 10
_MEAN_PART_BYTES = 4 << 10
_BETWEEN_ENTRIES = b'","'


class _Codecs(threading.local):
    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=1)
        self.decompressor = zstandard.ZstdDecompressor()


_codecs = _Codecs()

_EMPTY_FRAME = _codecs.compressor.compress(b"")


def corrupt(oid: str) -> Refusal:
    return EvidenceFault(
        "OBJECT_CORRUPT",
        f"{oid} does not match its stored bytes",
        "run `trvs fsck`; packing or pulling a good copy heals it",
    )


def file_of(folder: Path, oid: str) -> Path:
    return folder / f"{ids.to_key(oid).hex()}.zst"


def in_file(record: bytes) -> bool:
    return bool(record) and record[0] == _IN_FILE


def is_kept_in_parts(kind: str, size: int) -> bool:
    """A snapshot lists a whole tree, and those of near trees are nearly the same text."""
    return kind == "snap" and size > _WHOLE_SNAPSHOT_BYTES


def cut(data: bytes) -> Iterator[bytes]:
    """Cut a document into parts. Each entry decides if one ends with it, so edits stay local."""
    start = end = 0
    odds = (1 << 32) // _MEAN_PART_BYTES
    for entry in data.split(_BETWEEN_ENTRIES):
        size = len(entry) + len(_BETWEEN_ENTRIES)
        end += size
        if zlib.crc32(entry) < size * odds and end - start >= _MIN_PART_BYTES:
            yield data[start:end]
            start = end
    if start < len(data):
        yield data[start:]


def encode_parts(oid: str, size: int, parts: Iterable[str]) -> bytes:
    listing = b"".join(bytes.fromhex(part[-64:]) for part in parts)
    return _header(blake3(listing), oid, _IN_PARTS, size) + listing


def parts_of(record: bytes | None) -> list[str]:
    """Return the blobs that an object is joined from. Most have none."""
    if not record or record[0] != _IN_PARTS:
        return []
    starts = range(_HEADER.size, len(record) - 31, 32)
    return [ids.spell(ids.BLOB, record[start : start + 32].hex()) for start in starts]


def size_of(oid: str, record: bytes) -> int:
    if len(record) < _HEADER.size:
        raise corrupt(oid)
    return int(_HEADER.unpack_from(record)[1])


def encode(objects: dict[str, bytes]) -> Iterator[tuple[str, bytes]]:
    """Yield the records of small objects."""
    filled = [data for data in objects.values() if data]
    # One call for all, since each call takes the interpreter's lock back from the other thread.
    frames = _codecs.compressor.multi_compress_to_buffer(filled) if filled else ()  # type: ignore[arg-type]
    restored = _codecs.decompressor.multi_decompress_to_buffer(frames) if filled else ()  # type: ignore[arg-type]
    numbers = itertools.count()
    for oid, data in objects.items():
        frame = _EMPTY_FRAME
        if data:
            number = next(numbers)
            frame = frames[number].tobytes()
            # A faulty compressor or memory must not become the only copy.
            if restored[number].tobytes() != data:
                raise corrupt(oid)
        yield oid, _header(blake3(frame), oid, _INLINE, len(data)) + frame


def encode_to_file(pieces: Iterable[bytes], kind: str, path: Path) -> tuple[str, bytes]:
    """Compress a large object into a file. Return its id and its record."""
    digest, size = sha256(), 0
    compressor = zstandard.ZstdCompressor(level=1)
    with path.open("xb") as file, compressor.stream_writer(file) as writer:
        for piece in pieces:
            digest.update(piece)
            size += len(piece)
            writer.write(piece)
    oid = ids.spell(kind, digest.hexdigest())
    for _ in _decode_file(oid, path):
        pass
    return oid, _header(_file_checksum(path), oid, _IN_FILE, size)


def is_intact(folder: Path, oid: str, record: bytes) -> bool:
    """Check a record against its checksum, without decompressing it or reading its parts."""
    if len(record) < _HEADER.size:
        return False
    form, size, checksum = _HEADER.unpack_from(record)
    if form != _IN_FILE:
        return bool(checksum == _checksum(blake3(record[_HEADER.size :]), oid, form, size))
    try:
        return record == _header(_file_checksum(file_of(folder, oid)), oid, _IN_FILE, size)
    except FileNotFoundError:
        return False


def seal(folder: Path, rows: Iterable[tuple[bytes, bytes | None]]) -> bytes:
    """Return one checksum of many keys' records, many times quicker than checking each."""
    checksum, pending = blake3(), bytearray()
    for key, record in rows:
        if record and (record[0] != _IN_FILE or is_intact(folder, ids.from_key(key), record)):
            pending += record
        if len(pending) > _SEALED_AT_ONCE:
            checksum.update(pending)
            pending.clear()
    return checksum.update(pending).digest()


def decode(
    folder: Path, oid: str, record: bytes, read_part: Callable[[str], bytes]
) -> Iterable[bytes]:
    """Return an object's bytes in pieces. Damage is refused before the first one."""
    if not is_intact(folder, oid, record):
        raise corrupt(oid)
    if in_file(record):
        return _decode_file(oid, file_of(folder, oid))
    try:
        if parts := parts_of(record):
            data = b"".join(map(read_part, parts))
        else:
            data = _codecs.decompressor.decompress(record[_HEADER.size :])
    except (zstandard.ZstdError, EvidenceFault) as cause:
        raise corrupt(oid) from cause
    if sha256(data).hexdigest() != oid[-64:]:
        raise corrupt(oid)
    return (data,)


def decode_ahead(
    folder: Path, rows: Iterable[tuple[str, bytes | None]]
) -> Iterator[tuple[str, bytes | None]]:
    """Yield the checked bytes of many small objects, which a second thread decompresses.

    An object that is large, in parts, missing or damaged gets None, and is left to `decode`.
    """
    groups = map(_Unpacking, _groups(folder, rows))
    for group, _ in itertools.pairwise(itertools.chain(groups, [None])):
        yield from group or ()


def _groups(
    folder: Path, rows: Iterable[tuple[str, bytes | None]]
) -> Iterator[list[tuple[str, bytes | None]]]:
    """Yield ids a few at a time, each with its frame if that is inline, filled and intact."""
    group: list[tuple[str, bytes | None]] = []
    held = 0
    for oid, record in rows:
        size, frame = 0, None
        if record and record[0] == _INLINE and is_intact(folder, oid, record):
            size = _HEADER.unpack_from(record)[1]
            frame = record[_HEADER.size :] if size else None
        group.append((oid, frame))
        held += size + _HEADER.size
        if held > INLINE_LIMIT:
            yield group
            group, held = [], 0
    yield group


class _Unpacking:
    def __init__(self, group: list[tuple[str, bytes | None]]) -> None:
        self._group = group
        self._restored: Any = ()
        frames = [frame for _, frame in group if frame]
        self._helper = threading.Thread(target=self._decompress, args=[frames])
        if len(frames) >= _MIN_FRAMES_FOR_A_THREAD:
            self._helper.start()

    def _decompress(self, frames: Any) -> None:
        with contextlib.suppress(zstandard.ZstdError, ValueError):
            self._restored = _codecs.decompressor.multi_decompress_to_buffer(frames)

    def __iter__(self) -> Iterator[tuple[str, bytes | None]]:
        if self._helper.is_alive():
            self._helper.join()
        restored = iter(self._restored)
        for oid, frame in self._group:
            piece = next(restored, None) if frame else None
            data = piece and piece.tobytes()
            yield oid, data if data and sha256(data).hexdigest() == oid[-64:] else None


def _header(content: blake3, oid: str, form: int, size: int) -> bytes:
    return _HEADER.pack(form, size, _checksum(content, oid, form, size))


def _checksum(content: blake3, oid: str, form: int, size: int) -> bytes:
    mark = b"" if form in (_INLINE, _IN_FILE) else bytes([form])
    return content.update(ids.to_key(oid) + size.to_bytes(8) + mark).digest(16)


def _file_checksum(path: Path) -> blake3:
    checksum = blake3()
    with path.open("rb") as file:
        for chunk in files.chunks(file):
            checksum.update(chunk)
    return checksum


def _decode_file(oid: str, path: Path) -> Iterator[bytes]:
    digest = sha256()
    try:
        with path.open("rb") as file:
            for chunk in files.chunks(zstandard.ZstdDecompressor().stream_reader(file)):
                digest.update(chunk)
                yield chunk
    except zstandard.ZstdError as cause:
        raise corrupt(oid) from cause
    if digest.hexdigest() != oid[-64:]:
        raise corrupt(oid)
