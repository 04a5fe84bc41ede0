"""How an object lies in the store: a zstd frame inline or in its own file, or a list of parts."""

import itertools
import struct
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256
from pathlib import Path

import zstandard
from blake3 import blake3

from traaviis.objects import files, ids
from traaviis.objects.refusal import Refusal

INLINE_LIMIT = 1 << 20

# The form, the object's size, and the checksum.
_HEADER = struct.Struct(">BQ16s")
_INLINE, _IN_FILE, _IN_PARTS = range(3)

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
    return Refusal(
        "OBJECT_CORRUPT",
        f"{oid} does not match its stored bytes",
        "run `trvs fsck`; packing or pulling a good copy heals it",
    )


def file_of(folder: Path, oid: str) -> Path:
    return folder / f"{ids.to_key(oid).hex()}.zst"


def in_file(record: bytes) -> bool:
    return record[:1] == bytes([_IN_FILE])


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
    form, size, _ = _HEADER.unpack_from(record)
    if form != _IN_FILE:
        return record.startswith(_header(blake3(record[_HEADER.size :]), oid, form, size))
    try:
        return record == _header(_file_checksum(file_of(folder, oid)), oid, _IN_FILE, size)
    except FileNotFoundError:
        return False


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
    except zstandard.ZstdError as cause:
        raise corrupt(oid) from cause
    except Refusal as fault:
        if fault.code.startswith("OBJECT_"):
            raise corrupt(oid) from fault
        raise
    if sha256(data).hexdigest() != oid[-64:]:
        raise corrupt(oid)
    return (data,)


def _header(checksum: blake3, oid: str, form: int, size: int) -> bytes:
    checksum.update(ids.to_key(oid) + size.to_bytes(8))
    if form not in (_INLINE, _IN_FILE):
        checksum.update(bytes([form]))
    return _HEADER.pack(form, size, checksum.digest(16))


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
