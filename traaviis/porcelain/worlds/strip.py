"""How the world commands spell films and their facts."""

from collections.abc import Iterable

from traaviis.terminal.console import say, table


def short(film: str | None) -> str:
    return film[:12] if film else "-"


def lanes(values: Iterable[int]) -> str:
    """Spell a rotor or a pose as WRL does."""
    return ".".join(map(str, values))


def say_table(rows: list[list[str]]) -> None:
    say("\n".join(table(rows)))
