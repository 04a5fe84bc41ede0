"""A change as a diff that `git apply` takes."""

import base64
import difflib
import hashlib
import re
import string
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from traaviis.objects.documents import FileEntry
from traaviis.objects.store import Objects
from traaviis.objects.trees import LINK, Changes, Snapshot

# Comparing lines can take quadratic time, so a longer file is shown as binary.
_MAX_TEXT_LINES = 20_000

_GIT_MODES = {"0644": "100644", "0755": "100755", LINK: LINK}
# Content that could drive a terminal is encoded, so that the diff is both exact and safe to print.
_NOT_PLAIN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|\r(?!\n)")
_BINARY_LINE = 52


class _Side(NamedTuple):
    mode: str
    content: bytes


def render_diff(objects: Objects, tree: Snapshot, changes: Changes) -> Iterator[str]:
    """Yield each file's part. Deletions come first, as they may make room for the rest."""

    def side(entry: FileEntry | None, path: str | None = None) -> _Side | None:
        if entry is None:
            return None
        content = tree.content(objects, path) if path else b"".join(objects.stream(entry.blob))
        return _Side(_GIT_MODES[entry.mode], content)

    for path in sorted(changes, key=lambda path: (changes[path] is not None, path)):
        old, new = side(tree.entry(path), path), side(changes[path])
        if old and new and (old.mode == LINK) != (new.mode == LINK):
            yield _file(path, old, None) + _file(path, None, new)
        elif old != new:
            yield _file(path, old, new)


def _file(path: str, old: _Side | None, new: _Side | None) -> str:
    names = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    head = [f"diff --git {names[0]} {names[1]}"]
    if old and new:
        head += [f"old mode {old.mode}", f"new mode {new.mode}"] if old.mode != new.mode else []
    elif either := old or new:
        head.append(f"{'deleted' if old else 'new'} file mode {either.mode}")
    before, after = (side.content if side else b"" for side in (old, new))
    if before == after:
        return "\n".join([*head, ""])
    old_lines, new_lines = _text_lines(before), _text_lines(after)
    if old_lines is None or new_lines is None:
        head += [f"index {_git_name(old)}..{_git_name(new)}", "GIT binary patch"]
        return "\n".join([*head, *_literal(after), "", ""])
    old_name, new_name = (
        name if side else "/dev/null" for name, side in zip(names, (old, new), strict=True)
    )
    lines = difflib.unified_diff(old_lines, new_lines, old_name, new_name)
    marked = (
        each if each[-1] == "\n" else f"{each}\n\\ No newline at end of file\n" for each in lines
    )
    return "\n".join([*head, "".join(marked)])


def _text_lines(content: bytes) -> list[str] | None:
    try:
        text = content.decode()
    except UnicodeError:
        return None
    if _NOT_PLAIN.search(text) or text.count("\n") > _MAX_TEXT_LINES:
        return None
    return re.findall("[^\n]*\n|[^\n]+", text)


def _quoted(path: str) -> str:
    if path.isprintable() and not set(path) & set('" \\'):
        return path
    plain = set(range(0x20, 0x7F)) - set(b'"\\')
    return '"' + "".join(chr(b) if b in plain else f"\\{b:03o}" for b in path.encode()) + '"'


def _git_name(side: _Side | None) -> str:
    if side is None:
        return "0" * 40
    stored = b"blob %d\0%s" % (len(side.content), side.content)
    return hashlib.sha1(stored, usedforsecurity=False).hexdigest()


def _literal(content: bytes) -> Iterator[str]:
    yield f"literal {len(content)}"
    packed, lengths = zlib.compress(content), string.ascii_uppercase + string.ascii_lowercase
    for start in range(0, len(packed), _BINARY_LINE):
        piece = packed[start : start + _BINARY_LINE]
        yield lengths[len(piece) - 1] + base64.b85encode(piece, pad=True).decode()
