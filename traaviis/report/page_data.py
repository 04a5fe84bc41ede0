"""Values that a page unpacks only when they are asked for. Each is kept once."""

import base64
import json
import zlib

from traaviis.objects import ids

_CHUNK_BYTES = 256 << 10

_encode = json.JSONEncoder(separators=(",", ":")).encode


class PageData:
    """Numbers JSON values, and packs runs of them as deflated arrays in base64."""

    def __init__(self) -> None:
        # The number of each chunk's first value.
        self.starts: list[int] = []
        self._numbers: dict[str, int] = {}
        self._waiting: list[bytes] = []
        self._size = 0

    def put(self, value: object) -> int:
        data = _encode(value).encode()
        key = ids.object_id(data)
        if key not in self._numbers:
            self._numbers[key] = len(self._numbers)
            self._waiting.append(data)
            self._size += len(data)
        return self._numbers[key]

    @property
    def is_full(self) -> bool:
        return self._size >= _CHUNK_BYTES

    def pack(self) -> str:
        """Return the next chunk: all that was put since the last."""
        self.starts.append(len(self._numbers) - len(self._waiting))
        data, self._waiting, self._size = b",".join(self._waiting), [], 0
        return base64.b64encode(zlib.compress(b"[%s]" % data)).decode()
