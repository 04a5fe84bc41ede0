"""Making one file's hunks, or its binary patch, to its bytes."""

import base64
import heapq
import io
import itertools
import sys
import zlib
from collections.abc import Iterator, Sequence

from traaviis.objects.refusal import CandidateFault
from traaviis.substrates.repository.diff_reading import Hunk, Line

# Hunks times lines, in one file. It bounds the search without a clock, so a replay agrees.
_MAX_SEARCH = 1 << 33
# How many places that earlier hunks have taken one hunk may pass over.
_MAX_PLACES = 256


def apply_hunks(content: bytes, hunks: Sequence[Hunk]) -> bytes:
    """Every old line must be there, but for white space at its end. The nearest place wins."""
    if not hunks:
        return content
    file = _File(content)
    if len(hunks) * len(file.lines) > _MAX_SEARCH:
        raise CandidateFault("it has too many hunks")
    for number, hunk in enumerate(hunks, 1):
        if not any(file.edit(hunk.start, reading) for reading in hunk.readings):
            line = "" if hunk.start is None else f", at line {hunk.start},"
            raise CandidateFault(f"hunk {number}{line} does not match the file")
    return file.edited()


class _File:
    """Hunks are matched against the original, so they may share context or come in any order."""

    def __init__(self, content: bytes) -> None:
        self.lines = io.BytesIO(content).readlines()
        # Each line as one character, so that finding lines is finding a substring.
        self._letters: dict[bytes, str] = {}
        self._text = self._spell(self.lines)
        self._reversed = self._text[::-1]
        self._removed: set[int] = set()
        self._inserted: dict[int, list[bytes]] = {}
        self._drift = self._last_end = 0

    def edit(self, start: int | None, lines: list[Line]) -> bool:
        old = [text for mark, text in lines if mark != b"+"]
        if start is None and not old and self.lines:
            return False
        # With no old lines, `start` is the line that the new ones follow.
        stated = self._last_end if start is None else max(0, start - bool(old))
        expected = min(
            stated + (0 if start is None else max(self._drift, -stated)), len(self.lines)
        )
        marks = [mark for mark, _ in lines if mark != b"+"]
        for at in itertools.islice(self._places(old, expected, start is None), _MAX_PLACES):
            removed = [place for place, mark in enumerate(marks, at) if mark == b"-"]
            if self._removed.isdisjoint(removed):
                self._removed.update(removed)
                self._insert(at, lines, old)
                self._drift = self._drift if start is None else at - stated
                self._last_end = at + len(old)
                return True
        return False

    def edited(self) -> bytes:
        kept: list[bytes] = []
        for at in range(len(self.lines) + 1):
            kept += self._inserted.get(at, ())
            if at not in self._removed:
                kept += self.lines[at : at + 1]
        end = b"\r\n" if self.lines and self.lines[0].endswith(b"\r\n") else b"\n"
        ended = (line if line.endswith(b"\n") else line + end for line in kept[:-1])
        return b"".join([*ended, *kept[-1:]])

    def _spell(self, lines: list[bytes]) -> str:
        letters = self._letters
        return "".join(
            letters.setdefault(line.rstrip(), chr(len(letters) % sys.maxunicode)) for line in lines
        )

    def _places(self, old: list[bytes], expected: int, onward_first: bool) -> Iterator[int]:
        wanted, last = self._spell(old), len(self._text) - len(old)
        if self._text.startswith(wanted, expected):
            yield expected
        # `rfind` can take quadratic time, and `find` cannot.
        onward = _matches(self._text, wanted, expected + 1)
        back = (last - at for at in _matches(self._reversed, wanted[::-1], last - expected + 1))
        if onward_first:
            yield from itertools.chain(onward, back)
        else:
            yield from heapq.merge(onward, back, key=lambda at: abs(at - expected))

    def _insert(self, at: int, lines: list[Line], old: list[bytes]) -> None:
        """Where the diff's line ends are not the file's, new lines take the file's."""
        found = self.lines[at : at + len(old)]
        theirs, ours = (
            {t.endswith(b"\r\n") for t in each if t.endswith(b"\n")} for each in (old, found)
        )
        for mark, text in lines:
            if mark != b"+":
                at += 1
                continue
            if ours != theirs and len(ours) == 1 and text.endswith(b"\n"):
                text = text[:-1].removesuffix(b"\r") + (b"\r\n" if True in ours else b"\n")
            self._inserted.setdefault(at, []).append(text)


def _matches(text: str, wanted: str, start: int) -> Iterator[int]:
    at = max(start, 0) - 1
    while (at := text.find(wanted, at + 1)) >= 0:
        yield at


def apply_binary(content: bytes, form: bytes, lines: list[bytes], limit: int) -> bytes:
    """Git's binary patch is deflated and in base 85. A letter gives each line's length."""
    try:
        lengths = (line[0] - (64 if line[:1].isupper() else 70) for line in lines)
        packed = (base64.b85decode(line[1:])[:n] for line, n in zip(lines, lengths, strict=True))
        inflater = zlib.decompressobj()
        data = inflater.decompress(b"".join(packed), limit + 1)
        if not inflater.eof:
            raise ValueError("it is cut short, or too large")
        return data if form == b"literal" else _apply_delta(content, io.BytesIO(data), limit)
    except (ValueError, IndexError, zlib.error) as cause:
        raise CandidateFault(
            "its binary patch is damaged, too large or for another file"
        ) from cause


def _apply_delta(base: bytes, delta: io.BytesIO, limit: int) -> bytes:
    """The format is in git's `gitformat-pack`: two sizes, then copies and insertions."""

    def size() -> int:
        value = 0
        for shift in range(0, 63, 7):
            value |= ((byte := delta.read(1)[0]) & 127) << shift
            if byte < 128:
                break
        return value

    def packed(present: int, width: int) -> int:
        return sum(delta.read(1)[0] << 8 * n for n in range(width) if present >> n & 1)

    before, after, result = size(), size(), bytearray()
    while len(result) <= after <= limit and (order := delta.read(1)):
        if order[0] < 128:
            result += delta.read(order[0])
        else:
            offset, length = packed(order[0], 4), packed(order[0] >> 4, 3) or 1 << 16
            result += base[offset : offset + length]
    if (before, after) != (len(base), len(result)):
        raise ValueError("its sizes do not fit")
    return bytes(result)
