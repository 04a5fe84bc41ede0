"""The parts that a map profile is described with."""

from typing import NamedTuple, Protocol

from traaviis.objects.canonical import Document

DIFFICULTIES = ("easy", "medium", "hard")


class Item(NamedTuple):
    """A setting of a node: a number in a range, or one of some words. No default means required."""

    values: range | tuple[str, ...]
    default: int | str | None = None


class Step(NamedTuple):
    """What one action brought about."""

    # ASCII text that holds the action, its events and all state that can change.
    film: str
    events: tuple[str, ...]


class Run(Protocol):
    """The reference fold of one world, from its start."""

    def step(self, action: str) -> Step:
        """Text that is no action is refused as `ACTION_MALFORMED`, and changes nothing."""

    def view(self) -> Document:
        """Return a new observation. Its `text` says all that is needed to choose an action."""

    def picture(self) -> list[str]:
        """Return the map's rows, with one ASCII character for what is uppermost in each cell."""


class Drawn(NamedTuple):
    """A generated task."""

    source: str
    goal: Document
    max_epochs: int
