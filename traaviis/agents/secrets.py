"""Keeping the values of passed variables out of everything that is stored."""

import json
import os
import re
from collections.abc import Iterable, Iterator

# A shorter value, such as `1` or `true`, would be found in innocent text.
MIN_SECRET_BYTES = 8

_MARK = b"[secret]"


class Secrets:
    """The values of passed variables, and scrubbing them from bytes."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        spellings = {
            os.fsencode(spelling)
            for value in values
            for spelling in (value, value.strip(), json.dumps(value)[1:-1])
            if len(os.fsencode(value)) >= MIN_SECRET_BYTES
        }
        long = sorted((s for s in spellings if len(s) >= MIN_SECRET_BYTES), key=len, reverse=True)
        self._spellings = long
        self.longest = len(long[0]) if long else 0
        self._pattern = re.compile(b"|".join(map(re.escape, long))) if long else None

    def not_in(self, texts: Iterable[Iterable[bytes]]) -> Secrets:
        """Return those secrets that none of some texts, each given in pieces, holds."""
        left = self._spellings
        for pieces in texts if left else ():
            held = b""
            for piece in pieces:
                held = held[-self.longest :] + piece
                left = [spelling for spelling in left if spelling not in held]
        return self if left == self._spellings else Secrets(map(os.fsdecode, left))

    def scrub(self, data: bytes) -> bytes:
        return self._pattern.sub(_MARK, data) if self._pattern else data

    def scrub_text(self, text: str) -> str:
        return os.fsdecode(self.scrub(os.fsencode(text))) if self._pattern else text

    def scrub_head(self, data: bytes, size: int) -> bytes:
        """Scrub the first `size` bytes, even of a secret that runs past them."""
        return self.scrub(data[: self._cut(data, size)])

    def scrub_stream(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        held = b""
        for piece in pieces:
            held += piece
            cut = self._cut(held, max(0, len(held) - self.longest))
            yield self.scrub(held[:cut])
            held = held[cut:]
        if held:
            yield self.scrub(held)

    def _cut(self, data: bytes, wanted: int) -> int:
        """Move a cut forward, so that it splits no secret."""
        for match in self._pattern.finditer(data) if self._pattern else ():
            if match.start() < wanted < match.end():
                return match.end()
        return wanted
