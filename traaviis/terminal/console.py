"""How commands print. Text from users, agents and packages never controls a terminal."""

import os
import re
import sys

import click

from traaviis.objects.canonical import pretty

_CONTROLS = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def printable(text: str) -> str:
    return re.sub(_CONTROLS, lambda match: ascii(match[0])[1:-1], text)


def say(text: str = "", *, err: bool = False, color: str | None = None, bold: bool = False) -> None:
    line = printable(text)
    if (color or bold) and not os.environ.get("NO_COLOR"):
        line = click.style(line, fg=color, bold=bold or None)
    click.echo(line, err=err)


def write(data: bytes) -> None:
    sys.stdout.buffer.write(data)


def print_json(value: object) -> None:
    data = pretty(value)
    if sys.stdout.isatty():
        # JSON escapes the ASCII controls, and terminals obey some others too.
        data = re.sub(_CONTROLS, lambda match: f"\\u{ord(match[0]):04x}", data.decode()).encode()
    write(data)
    sys.stdout.flush()


def table(rows: list[list[str]]) -> list[str]:
    """Return rows as aligned lines."""
    cells = [[printable(cell).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells]


def answer(value: object, as_json: bool, *lines: str) -> None:
    """Print a result as JSON for a program, or else as lines."""
    if as_json:
        print_json(value)
    elif lines:
        say("\n".join(lines))
