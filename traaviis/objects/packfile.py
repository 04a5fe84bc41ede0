"""Pack files: objects and refs as one streaming, checksummed, deterministic file."""

import io
import struct
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import zstandard
from blake3 import blake3
from msgspec import Struct, to_builtins

from traaviis.objects import files, ids
from traaviis.objects.canonical import canonical, parse
from traaviis.objects.documents import convert
from traaviis.objects.links import as_root, closure
from traaviis.objects.refusal import Disagreement, Refusal, Unsupported, UsageFault
from traaviis.objects.store import Objects, Transaction

MAGIC = b"TRVSPACK1\n"

MAX_DOCUMENT_BYTES = 64 << 20
MAX_OBJECTS = 20_000_000
# What a pack may unpack to: this allowance, and so much more for each byte of the file.
EXPANSION_ALLOWANCE = 64 << 20
MAX_EXPANSION = 100

_ENTRY = struct.Struct(">33sQ")
_LENGTH = struct.Struct(">I")
_WINDOW_LOG = 23
_CHECKSUM_BYTES = 32
# zstd readers skip a frame that starts so; it pads a pack that would otherwise look like a bomb.
_PADDING = struct.Struct("<4sI")
_SKIPPABLE = b"\x50\x2a\x4d\x18"


class PackedRef(Struct, forbid_unknown_fields=True):
    target: str
    notes: dict[str, str] = {}


class Contents(Struct, forbid_unknown_fields=True):
    """What a pack is a closure of."""

    roots: list[str] = []
    refs: dict[str, PackedRef] = {}

    def names_only_ids(self) -> bool:
        return all(map(ids.is_id, (*self.roots, *self._held())))

    def _held(self) -> list[str]:
        return [oid for ref in self.refs.values() for oid in (ref.target, *ref.notes.values())]

    def nodes(self) -> list[str]:
        """Return where its closure starts."""
        return [*self.roots, *map(as_root, self._held())]


class _Header(Contents, forbid_unknown_fields=True):
    objects: int = 0
    size: int = 0


class _Checksummed:
    """A file that hashes and counts what passes through it."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._held = b""
        self.checksum = blake3()
        self.count = 0

    def write(self, data: bytes) -> int:
        self._note(data)
        return self._file.write(data)

    def read(self, size: int) -> bytes:
        """Read on, holding back the last bytes of the file, which are its checksum."""
        while len(self._held) < size + _CHECKSUM_BYTES and (more := self._file.read(size)):
            self._held += more
        available = max(0, min(size, len(self._held) - _CHECKSUM_BYTES))
        data, self._held = self._held[:available], self._held[available:]
        self._note(data)
        return data

    def ends_whole(self) -> bool:
        while self.read(io.DEFAULT_BUFFER_SIZE):
            pass
        return self._held == self.checksum.digest()

    def _note(self, data: bytes) -> None:
        self.checksum.update(data)
        self.count += len(data)


def write_pack(objects: Objects, oids: Iterable[str], contents: Contents, file: BinaryIO) -> None:
    """Write the objects in the order given. Equal input gives equal bytes."""
    sizes = {oid: objects.size(oid) for oid in oids}
    for oid, size in sizes.items():
        if size > MAX_DOCUMENT_BYTES and ids.kind_of(oid) != ids.BLOB:
            cause = f"{oid} is over the {MAX_DOCUMENT_BYTES} bytes that a packed document may have"
            raise UsageFault("PACK_LIMIT", cause, "split the environment in two")
    header = canonical(
        to_builtins(_Header(contents.roots, contents.refs, len(sizes), sum(sizes.values())))
    )
    output = _Checksummed(file)
    output.write(MAGIC)
    parameters = zstandard.ZstdCompressionParameters.from_level(
        3, source_size=sum(sizes.values()) + 1, window_log=_WINDOW_LOG
    )
    compressor = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    unpacked = 0
    for piece in _pieces(objects, header, sizes):
        if (debt := unpacked + len(piece) - _allowed(output.count)) > 0:
            output.write(compressor.flush())
            padding = (debt + EXPANSION_ALLOWANCE) // MAX_EXPANSION
            output.write(_PADDING.pack(_SKIPPABLE, padding) + bytes(padding))
            compressor = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
        unpacked += len(piece)
        output.write(compressor.compress(piece))
    output.write(compressor.flush())
    file.write(output.checksum.digest())


def _pieces(objects: Objects, header: bytes, sizes: dict[str, int]) -> Iterator[bytes]:
    yield _LENGTH.pack(len(header)) + header
    # A remote has a pack for each object, with nothing to read ahead.
    streams = objects.streams(sizes) if len(sizes) > 1 else map(objects.stream, sizes)
    for (oid, size), pieces in zip(sizes.items(), streams, strict=True):
        yield _ENTRY.pack(ids.to_key(oid), size)
        yield from pieces


def _allowed(packed_bytes: int) -> int:
    return EXPANSION_ALLOWANCE + MAX_EXPANSION * packed_bytes


def read_pack(
    file: BinaryIO, transaction: Transaction, source: object
) -> tuple[Contents, list[str]]:
    """Hash and store each object. Return what the pack says it is, and the ids it held."""
    reader = _Reader(file, source)
    try:
        header = reader.header()
        arrived = [reader.next_object(transaction) for _ in range(header.objects)]
        reader.finish(header)
    except zstandard.ZstdError as cause:
        raise reader.damaged("its compressed data is damaged") from cause
    return Contents(header.roots, header.refs), arrived


def require_whole(objects: Objects, contents: Contents, held: list[str], source: object) -> None:
    """Refuse a pack that is not exactly the closure of what it names."""
    unreached = set(held)
    try:
        for oid in closure(objects, contents.nodes(), held=set(held)):
            unreached.remove(oid)
    except KeyError as lacking:
        fault = f"it lacks {lacking.args[0]}"
    except Refusal as refusal:
        fault = refusal.cause
    else:
        if not unreached:
            return
        fault = f"nothing in it refers to {min(unreached)}"
    raise Disagreement("PACK_INCOMPLETE", f"{source}: {fault}", "get a good copy")


class _Reader:
    def __init__(self, file: BinaryIO, source: object) -> None:
        self._source = source
        self._input = _Checksummed(file)
        self._unpacked = 0
        self._object_bytes = 0
        self._seen: set[bytes] = set()
        if self._input.read(len(MAGIC)) != MAGIC:
            raise Unsupported(
                "PACK_FORMAT",
                f"{source} is not a pack file of a format that this trvs reads",
                "check the file's name, or upgrade traaviis",
            )
        self._stream = zstandard.ZstdDecompressor(max_window_size=1 << _WINDOW_LOG).stream_reader(
            self._input,  # type: ignore[arg-type]
            read_across_frames=True,
            closefd=False,
        )

    def header(self) -> _Header:
        [length] = _LENGTH.unpack(self._take(_LENGTH.size))
        self._limit(length, EXPANSION_ALLOWANCE, "a header size")
        try:
            header = convert(parse(self._take(length), "header"), _Header, "header")
        except Refusal as refusal:
            raise self.damaged(refusal.cause) from refusal
        self._limit(header.objects, MAX_OBJECTS, "an object count")
        if not header.names_only_ids():
            raise self.damaged("its header names something that is no id")
        return header

    def next_object(self, transaction: Transaction) -> str:
        key, size = _ENTRY.unpack(self._take(_ENTRY.size))
        if key[32] >= len(ids.KINDS) or key in self._seen:
            raise self.damaged("it repeats an object, or holds one of an unknown kind")
        self._seen.add(key)
        self._object_bytes += size
        oid = ids.from_key(key)
        if (kind := ids.kind_of(oid)) != ids.BLOB:
            self._limit(size, MAX_DOCUMENT_BYTES, "a document size")
        if kind == ids.BLOB and size > files.CHUNK:
            lengths = (min(files.CHUNK, left) for left in range(size, 0, -files.CHUNK))
            stored = transaction.put_stream(map(self._take, lengths))
        else:
            data = self._take(size)
            stored = transaction.put(
                data if kind == ids.BLOB else self._well_formed(kind, data), kind
            )
        if stored != oid:
            raise self.damaged(f"{oid} does not match its bytes")
        return oid

    def finish(self, header: _Header) -> None:
        if self._stream.read(1) or self._object_bytes != header.size:
            raise self.damaged("it does not hold what its header counts")
        if not self._input.ends_whole():
            raise self.damaged("its checksum does not match")

    def damaged(self, how: str) -> Refusal:
        return Disagreement("PACK_CORRUPT", f"{self._source}: {how}", "get a good copy")

    def _well_formed(self, kind: str, data: bytes) -> bytes:
        try:
            if ids.is_stored_form(kind, data, f"a `{kind}`"):
                return data
        except Refusal as refusal:
            raise self.damaged(refusal.cause) from refusal
        raise self.damaged(f"a `{kind}` is not in canonical form")

    def _take(self, size: int) -> bytes:
        self._unpacked += size
        data = self._stream.read(size)
        while len(data) < size:
            if not (more := self._stream.read(size - len(data))):
                raise self.damaged("it ends early")
            data += more
        self._limit(self._unpacked, _allowed(self._input.count), "an unpacked size")
        return data

    def _limit(self, value: int, limit: int, what: str) -> None:
        if not 0 <= value <= limit:
            raise Disagreement(
                "PACK_LIMIT",
                f"{self._source} claims {what} of {value}; the limit is {limit}",
                "trvs writes no such pack; get a good copy",
            )
