"""Canonical JSON: the one spelling that ids hash, and the one that files are printed in."""

import contextlib
import json
from collections import Counter
from typing import Any

from traaviis.objects.refusal import UsageFault

Document = dict[str, Any]

MAX_DEPTH = 64
_CONTAINERS = (dict, list)

# Real documents are mostly ids and paths, and have far more bytes than this for each value.
_BYTES_PER_VALUE = 16
_VALUE_ALLOWANCE = 500_000

_WORTH_AN_IMPORT_BYTES = 256 << 10

_encoder = json.JSONEncoder(
    sort_keys=True, ensure_ascii=False, allow_nan=False, separators=(",", ":")
)


def canonical(value: object) -> bytes:
    """Return the canonical bytes of a JSON value."""
    try:
        return _encoder.encode(value).encode()
    except ValueError as cause:
        raise UsageFault(
            "JSON_NONCANONICAL",
            "a document holds NaN, an infinity or text that is not Unicode",
            "use finite numbers and UTF-8 text",
        ) from cause


def pretty(value: object) -> bytes:
    """Return a JSON value as it is printed in packages, exports and reports."""
    compact = json.dumps(value, sort_keys=True, ensure_ascii=False).encode()
    if len(compact) > _WORTH_AN_IMPORT_BYTES:
        import msgspec

        # The same bytes, ten times sooner. It will not take NaN or an infinity.
        with contextlib.suppress(msgspec.DecodeError):
            return msgspec.json.format(compact, indent=2) + b"\n"
    return json.dumps(value, sort_keys=True, ensure_ascii=False, indent=2).encode() + b"\n"


def parse(
    data: bytes, source: object, code: str = "JSON_MALFORMED", *, spelling: bool = True
) -> Document:
    """Read a JSON object that came from outside. What is returned has canonical bytes.

    Without `spelling`, the caller checks that `data` is those bytes, which covers repeated keys.
    """
    try:
        require_modest(data)
        value = json.loads(data, object_pairs_hook=_unique_keys if spelling else None)
        if not isinstance(value, dict):
            raise ValueError("expected a JSON object")
        _check_depth(value)
        if spelling:
            _encoder.encode(value).encode()
    except RecursionError as cause:
        raise UsageFault(code, f"{source}: nested over {MAX_DEPTH} deep", "flatten it") from cause
    except ValueError as cause:
        raise UsageFault(code, f"{source}: {cause}", "correct the JSON and try again") from cause
    return value


def require_modest(data: bytes) -> None:
    """Raise ValueError on JSON whose values are so many that they would swamp memory."""
    allowed = _VALUE_ALLOWANCE + len(data) // _BYTES_PER_VALUE
    if len(data) > allowed and sum(map(data.count, (b",", b"[", b"{"))) > allowed:
        raise ValueError(f"it holds over {allowed} values")


def _unique_keys(pairs: list[tuple[str, Any]]) -> Document:
    document = dict(pairs)
    if len(document) != len(pairs):
        [(repeated, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {repeated!r} appears twice")
    return document


def _check_depth(document: Document) -> None:
    level: list[Any] = [document]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, _CONTAINERS)
        ]
        if not level:
            return
    raise RecursionError
