"""Passes on the bytecode that stands for its source and nothing else. It runs no subject code."""

import base64
import hashlib
import importlib.util
import json
import marshal
import os
import struct
import sys
import warnings


def vetted(cached: str, path: str, source: bytes) -> "bytes | None":
    with open(cached, "rb") as file:
        data = file.read()
    # Cached, a file would not warn again, and a test may be looking for that warning.
    code = compile(source, path, "exec", dont_inherit=True)
    magic, time_and_size = (
        importlib.util.MAGIC_NUMBER,
        struct.pack("<II", int(os.stat(path).st_mtime), len(source)),
    )
    if hasattr(importlib.util, "source_hash"):
        by_time = magic + bytes(4) + time_and_size
        by_hash = magic + struct.pack("<I", 3) + importlib.util.source_hash(source)
    else:
        by_hash = by_time = magic + time_and_size  # Python 3.6 goes by the time alone.
    head, body = data[: len(by_time)], data[len(by_time) :]
    if head not in (by_hash, by_time):
        return None
    if "-pytest-" in os.path.basename(cached):
        return data
    # An import hook may have compiled something else.
    is_plain = cached == importlib.util.cache_from_source(path) and marshal.loads(body) == code
    return by_hash + body if is_plain else None


def main() -> None:
    warnings.simplefilter("error")
    with open(int(sys.argv[1]), "w") as channel:
        kept = {}
        for cached, path in json.load(sys.stdin).items():
            try:
                with open(path, "rb") as file:
                    source = file.read()
                data = vetted(cached, path, source)
            except Exception:
                continue
            if data:
                blob = "sha256:" + hashlib.sha256(source).hexdigest()
                kept[cached] = [path, blob, base64.b64encode(data).decode()]
        json.dump(kept, channel)


if __name__ == "__main__":
    main()
