"""Reading a unified diff out of whatever text it came in. Counts and line numbers are hints."""

import codecs
import itertools
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from traaviis.objects.refusal import CandidateFault

MAX_LINES = 4_000_000

_COLOUR = re.compile(rb"\x1b\[[0-9;]*m")
_FIRST_HEADER = re.compile(rb"(?m)^([ \t]*)(?:diff --git |--- \S.*\n[ \t]*\+\+\+ )")
_NUMBERS = re.compile(rb"@@+ *-(\d{1,9})(?:,(\d{1,9}))? +\+\d+(?:,(\d{1,9}))?")
_GIT_KEY = re.compile(
    rb"(old mode|new mode|new file mode|deleted file mode|(?:rename|copy) (?:from|to)"
    rb"|index|(?:dis)?similarity index) (.*)"
)
_STUB = re.compile(rb"(?:Binary files|Files) (.+) and (.+) differ$")
_COMMIT = re.compile(rb"(?:From|commit) [0-9a-f]{40}")
_BINARY = re.compile(rb"(literal|delta) \d+$")
_BULLET = re.compile(rb"[-+] \S|-+\s*$")
_STAMP = re.compile(rb"(?:\t| (?=\d{4}-\d\d-\d\d \d\d:\d\d))(.*)")
# `diff -N` dates a missing file at the epoch, in the local time zone.
_EPOCH = re.compile(rb"(?:1970-01-01|1969-12-31) \d\d:\d\d:00")
_QUOTED = rb'"(?:[^"\\]|\\.)*"'
_MARKS = (b" ", b"-", b"+", b"\\")

# A line of a hunk: its mark, and its text with the line end.
type Line = tuple[bytes, bytes]


class Hunk(NamedTuple):
    # The first old line, counted from 1, if the header gives one.
    start: int | None
    # Its lines; then fewer of them, if the last ones may be prose.
    readings: list[list[Line]]


@dataclass
class FileDiff:
    """What a diff does to one file."""

    # As written, prefixes and all. An empty name is one that the diff does not give.
    old: str = ""
    new: str = ""
    # Git's extended headers, such as `new mode`.
    keys: dict[str, str] = field(default_factory=dict)
    is_git: bool = False
    creates: bool = False
    deletes: bool = False
    # Which of a series of commits it belongs to.
    commit: int = 0
    hunks: list[Hunk] = field(default_factory=list)
    # `literal` or `delta`, and its lines of base 85.
    binary: tuple[bytes, list[bytes]] | None = None
    # It says that a binary file differs, and not how.
    is_stub: bool = False


def read_diff(diff: bytes) -> list[FileDiff]:
    return _Reader(_lines_of(diff)).read()


def _lines_of(diff: bytes) -> list[bytes]:
    """Undo what shells, terminals and Markdown do to a whole diff."""
    if diff.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        diff = diff.decode("utf-16", "replace").encode()
    diff = diff.removeprefix(codecs.BOM_UTF8)
    if diff.count(b"\n") > MAX_LINES:
        raise CandidateFault(f"the diff is over {MAX_LINES} lines")
    if re.search(rb"(?m)^\x1b\[[0-9;]*m(?:diff|---) ", diff):
        diff = _COLOUR.sub(b"", diff)
    lines = diff.split(b"\n")
    if not lines[-1]:
        lines.pop()
    elif len(lines) > 1 and lines[-2].endswith(b"\r") and not lines[-1].endswith(b"\r"):
        lines[-1] += b"\r"
    if indent := min((found[1] for found in _FIRST_HEADER.finditer(diff)), key=len, default=b""):
        lines = [line.removeprefix(indent) for line in lines]
    return lines


class _Reader:
    def __init__(self, lines: list[bytes]) -> None:
        self._lines = lines
        self._at = 0
        self._files: list[FileDiff] = []
        self._commit = 0
        self._saved_with_crlf = False

    def read(self) -> list[FileDiff]:
        while self._at < len(self._lines):
            line = self._line()
            if line.startswith(b"diff --git "):
                self._git_header()
            elif self._has_names(self._at):
                self._names(self._begin())
            elif line.startswith(b"@@") and self._files:
                self._files[-1].hunks.append(self._hunk())
            else:
                self._commit += bool(_COMMIT.match(line))
                if stub := _STUB.match(line):
                    file = self._begin()
                    file.old, file.new, file.is_stub = _name(stub[1]), _name(stub[2]), True
                elif _NUMBERS.match(line):
                    raise CandidateFault("the diff does not apply: its first hunk names no file")
                self._at += 1
        return self._files

    def _line(self, at: int | None = None) -> bytes:
        at = self._at if at is None else at
        return self._lines[at].removesuffix(b"\r") if at < len(self._lines) else b""

    def _begin(self) -> FileDiff:
        self._saved_with_crlf = self._lines[self._at].endswith(b"\r")
        self._files.append(FileDiff(commit=self._commit))
        return self._files[-1]

    def _has_names(self, at: int) -> bool:
        return (
            self._line(at).startswith(b"--- ")
            and self._line(at + 1).startswith(b"+++ ")
            and (self._line(at + 2) or self._line(at + 3)).startswith(b"@@")
        )

    def _git_header(self) -> None:
        file = self._begin()
        file.is_git = True
        file.old, file.new = _git_names(self._line().removeprefix(b"diff --git ").rstrip())
        self._at += 1
        while found := _GIT_KEY.match(self._line()):
            file.keys[found[1].decode()] = _name(found[2])
            self._at += 1
        file.creates, file.deletes = "new file mode" in file.keys, "deleted file mode" in file.keys
        if self._has_names(self._at):
            self._names(file)
        elif _STUB.match(self._line()):
            file.is_stub = True
            self._at += 1
        elif self._line() == b"GIT binary patch":
            form = _BINARY.match(self._line(self._at + 1))
            data = list(itertools.takewhile(bool, map(self._line, itertools.count(self._at + 2))))
            file.binary, file.is_stub = form and (form[1], data), not form
            self._at += 2 + len(data) if form else 1

    def _names(self, file: FileDiff) -> None:
        (old, old_at_epoch), (new, new_at_epoch) = (
            _dated(self._line(self._at + n)) for n in (0, 1)
        )
        self._at += 2
        file.creates |= not old or (old_at_epoch and b" -0,0 " in self._line())
        file.deletes |= not new or (new_at_epoch and b" +0,0 " in self._line())
        file.old, file.new = old or file.old, new or file.new

    def _hunk(self) -> Hunk:
        numbers = _NUMBERS.match(self._line())
        self._at += 1
        body, counted = self._body(*(int(n or 1) for n in numbers.groups()[1:]) if numbers else ())
        readings = [_parsed(body)]
        if counted is not None:
            # The counts add up, so what follows them is prose unless it goes straight on.
            rest = itertools.takewhile(lambda line: line[:1] in (b"", *_MARKS), body[counted:])
            if all(map(_BULLET.match, filter(_is_change, rest))):
                readings.append(_parsed(body[:counted]))
        elif prose := _start_of_prose(body):
            readings.append(_parsed(body[:prose]))
        return Hunk(int(numbers[1]) if numbers else None, readings)

    def _body(self, old: int = -1, new: int = -1) -> tuple[list[bytes], int | None]:
        """Return all that may be a hunk's lines, and how many its counts take in, if they fit."""
        body: list[bytes] = []
        counted = None
        while self._at < len(self._lines) and not self._ends_hunk(old, new):
            line = self._lines[self._at]
            body.append(line := self._line() if self._saved_with_crlf else line)
            self._at += 1
            if not line.startswith(b"\\"):
                old -= not line.startswith(b"+")
                new -= not line.startswith(b"-")
            if old == new == 0:
                counted = len(body)
        return body, counted

    def _ends_hunk(self, old: int, new: int) -> bool:
        line = self._line()
        if line.startswith(b"--"):
            if self._has_names(self._at):
                # Git's own diff may end a hunk by changing `-- x` to `++ y`.
                is_content = self._files[-1].is_git and old == new == 1
                return not is_content or line.startswith((b"--- a/", b"--- /dev/null"))
            return line.rstrip() == b"--" and self._line(self._at + 1)[:1].isdigit()
        return line.startswith((b"@@", b"diff --git ", b"```", b"~~~")) or bool(
            _COMMIT.match(line) or _STUB.match(line)
        )


def _is_change(line: bytes) -> bool:
    return line.startswith((b"+", b"-"))


def _start_of_prose(body: list[bytes]) -> int | None:
    """Return where a list begins that could pass for removed or added lines."""
    changes = [at for at, line in enumerate(body) if _is_change(line)]
    real = [at for at in changes if not _BULLET.match(body[at])]
    between = range(real[-1], changes[-1]) if real else ()
    return next((at for at in between if body[at][:1] not in _MARKS), None)


def _parsed(body: list[bytes]) -> list[Line]:
    """A line with no mark is context that lost its space, or after the last change, prose."""
    end = max((at + 1 for at, line in enumerate(body) if _is_change(line)), default=0)
    for at in range(end, len(body)):
        if body[at][:1] in _MARKS:
            end = at + 1
        elif body[at].strip():
            break
    lines: list[Line] = []
    for line in body[:end]:
        if line.startswith(b"\\"):
            lines[-1:] = [(mark, text.removesuffix(b"\n")) for mark, text in lines[-1:]]
        elif line[:1] in _MARKS:
            lines.append((line[:1], line[1:] + b"\n"))
        else:
            lines.append((b" ", line + b"\n"))
    return lines


def _git_names(names: bytes) -> tuple[str, str]:
    """Split the two names of `diff --git`, either of which may hold spaces."""
    found = re.fullmatch(rb"(%s) (.*)" % _QUOTED, names) or re.fullmatch(rb'([^"]*) (".*)', names)
    if found:
        return _name(found[1]), _name(found[2])
    # Unless other headers spell them out, they are one name twice, with as many spaces in each.
    words = names.split(b" ")
    half = len(words) // 2
    return _name(b" ".join(words[:half])), _name(b" ".join(words[half:]))


def _dated(header: bytes) -> tuple[str, bool]:
    """Return the name in a `---` or `+++` line, and whether its date is the epoch."""
    name, stamp, *_ = (*_STAMP.split(header[4:], maxsplit=1), b"")
    return _name(name.strip()), bool(_EPOCH.match(stamp))


def _name(spelled: bytes) -> str:
    if re.fullmatch(_QUOTED, spelled):
        spelled = re.sub(
            rb"\\(?:[0-3][0-7]{2}|[abtnvfr\"\\])",
            lambda escape: codecs.escape_decode(escape[0])[0],
            spelled[1:-1],
        )
    is_null = re.fullmatch(rb"[ab]?/dev/null", spelled)
    return "" if is_null else spelled.decode(errors="surrogateescape")
