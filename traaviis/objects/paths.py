"""Paths inside a subject or a package: which are safe, and how globs match them."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Iterator

from traaviis.objects.refusal import Malformed

# Leaves room, within the system's 4096 bytes, for the folder that a tree is written into.
MAX_PATH_BYTES = 3072
MAX_PATH_DEPTH = 128

NEVER_IN_A_TREE = frozenset({".git", ".trvs"})

# Nearly every path matches this, and it is many times quicker than the search below.
_PLAIN = re.compile(r"\w[\w.-]*(?:/\w[\w.-]*)*", re.ASCII)

_UNSAFE = re.compile(
    r"""
      (?:\A|/) (?: \.? | \.git | \.trvs ) (?:/|\Z)
    | (?:\A|[/\\]) \.\. (?:[/\\]|\Z)
    | \A [A-Za-z]: (?:[/\\]|\Z)
    | [\x00\ud800-\udfff]
    """,
    re.VERBOSE,
)


def is_safe(path: str) -> bool:
    """Say whether a path is relative, in normal form, UTF-8, and cannot leave its tree."""
    if len(path) < 256 and _PLAIN.fullmatch(path):
        return True
    if _UNSAFE.search(path):
        return False
    encoded = path.encode()
    return is_within_reach(encoded) and max(map(len, encoded.split(b"/"))) <= 255


def is_within_reach(path: bytes) -> bool:
    return len(path) <= MAX_PATH_BYTES and path.count(b"/") < MAX_PATH_DEPTH


def require_safe(path: str, source: object) -> str:
    if not is_safe(path):
        raise Malformed(
            "PATH_UNSAFE",
            f"{source}: {path[:200]!r} is not a plain relative path in UTF-8",
            "rename or exclude it; a path may not hold `..`, `.git` or a leading `/`",
        )
    return path


def normalize(path: str, source: object) -> str:
    """Return a path that a person typed in normal form; `.` stands for the root."""
    spelled = path.replace("\\", "/")
    normal = "/".join(part for part in spelled.split("/") if part not in ("", "."))
    if spelled.startswith("/"):
        normal = f"/{normal}"
    return require_safe(normal, source) if normal else "."


def parents(path: str) -> Iterator[str]:
    """Yield the folders above a path, nearest first, without the root."""
    while path := path.rpartition("/")[0]:
        yield path


def matcher(patterns: Iterable[str]) -> Callable[[str], bool]:
    """Match whole paths against globs, where `*` crosses `/`. A folder covers all below it."""
    globs = []
    for pattern in patterns:
        glob = pattern.removeprefix("./").rstrip("/")
        globs += ["*"] if glob in ("", ".") else [glob, f"{glob}/*"]
    if not globs:
        return lambda path: False
    expression = re.compile("|".join(map(fnmatch.translate, globs)))
    return lambda path: expression.match(path) is not None
