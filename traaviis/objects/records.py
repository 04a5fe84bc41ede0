"""How an object lies in the store: a header, then a zstd frame inline or in its own file."""

import itertools
import struct
import threading
from collections.abc import Iterable, Iterator
from hashlib import sha256
from pathlib import Path

import zstandard
from blake3 import blake3

from traaviis.objects import files, ids
from traaviis.objects.refusal import Refusal

INLINE_LIMIT = 1 << 20

# Whether the frame is in a file, the object's size, and the checksum.
_HEADER = struct.Struct(">?Q16s")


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
    return record[:1] == b"\x01"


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
        yield oid, _header(blake3(frame), oid, False, len(data)) + frame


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
    return oid, _header(_file_checksum(path), oid, True, size)


def is_intact(folder: Path, oid: str, record: bytes) -> bool:
    """Check a record against its checksum, without decompressing it."""
    if len(record) < _HEADER.size:
        return False
    outside, size, _ = _HEADER.unpack_from(record)
    if not outside:
        return record.startswith(_header(blake3(record[_HEADER.size :]), oid, False, size))
    try:
        return record == _header(_file_checksum(file_of(folder, oid)), oid, True, size)
    except FileNotFoundError:
        return False


def decode(folder: Path, oid: str, record: bytes) -> Iterable[bytes]:
    """Return an object's bytes in pieces. Damage is refused before the first one."""
    if not is_intact(folder, oid, record):
        raise corrupt(oid)
    if in_file(record):
        return _decode_file(oid, file_of(folder, oid))
    try:
        data = _codecs.decompressor.decompress(record[_HEADER.size :])
    except zstandard.ZstdError as cause:
        raise corrupt(oid) from cause
    if sha256(data).hexdigest() != oid[-64:]:
        raise corrupt(oid)
    return (data,)


def _header(checksum: blake3, oid: str, outside: bool, size: int) -> bytes:
    checksum.update(ids.to_key(oid) + size.to_bytes(8))
    return _HEADER.pack(outside, size, checksum.digest(16))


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
