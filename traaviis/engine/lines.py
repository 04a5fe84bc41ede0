"""Source lines that remember where they came from, so that a refusal can point there."""

from collections.abc import Iterator

from traaviis.engine.limits import MAX_INTEGER_BITS, MAX_SOURCE_CHARACTERS
from traaviis.objects.refusal import Refusal, UsageFault

_QUOTED_CHARACTERS = 60
_MAX_NUMERAL_CHARACTERS = 10_000


class Line:
    """One statement. `text` is what sugar has made of `written`, the author's own line."""

    __slots__ = ("number", "text", "written")

    def __init__(self, number: int, written: str, text: str) -> None:
        self.number = number
        self.written = written
        self.text = text

    def rewritten(self, text: str) -> Line:
        return Line(self.number, self.written, text)

    def refusal(self, code: str, cause: str, hint: str, at: str = "") -> Refusal:
        """Point at the text `at` if the author wrote it, else at the start of the statement."""
        offset = self.written.find(at) if at else -1
        if offset < 0:
            offset = len(self.written) - len(self.written.lstrip())
        return UsageFault(f"WRL_{code}", f"line {self.number}, column {offset + 1}: {cause}", hint)

    def integer(self, numeral: str, what: str, code: str = "BAD_NUMBER") -> int:
        """Read a number as `int` does."""
        try:
            if len(numeral) <= _MAX_NUMERAL_CHARACTERS:
                value = int(numeral)
                if value.bit_length() <= MAX_INTEGER_BITS:
                    return value
        except ValueError:
            if not numeral.isdecimal():
                cause = f"{what} is {quoted(numeral)}, which is not an integer"
                raise self.refusal(code, cause, "write a whole number", numeral) from None
        cause = f"{what} has over {MAX_INTEGER_BITS} bits"
        raise self.refusal("LIMIT", cause, "use a smaller number", numeral)


def statements(source: str) -> Iterator[Line]:
    """Yield the lines that say something, without their comments."""
    if len(source) > MAX_SOURCE_CHARACTERS:
        cause = f"the source has over {MAX_SOURCE_CHARACTERS} characters"
        raise UsageFault("WRL_LIMIT", cause, "split the world into smaller ones")
    for number, line in enumerate(source.removeprefix("\ufeff").splitlines(), 1):
        written = line.partition(";")[0]
        if text := written.strip():
            yield Line(number, written, text)


def require_content(source: str) -> None:
    """Refuse a file that was never saved, which would get an id like any other."""
    if not any(statements(source)):
        hint = "declare a node, such as `[pulser:p0](every 2)`, or check the file's name"
        raise UsageFault("WRL_EMPTY", "line 1, column 1: the source is empty", hint)


def quoted(text: str) -> str:
    """Quote untrusted text for a message: short, and safe to print."""
    return repr(text[:_QUOTED_CHARACTERS]) + ("..." if len(text) > _QUOTED_CHARACTERS else "")
