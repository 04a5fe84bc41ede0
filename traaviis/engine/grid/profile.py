"""What a map profile supplies: its vocabulary, its two folds and its generator."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from importlib import import_module
from random import Random
from typing import TYPE_CHECKING, NamedTuple, Protocol

from traaviis.objects.canonical import Document

if TYPE_CHECKING:
    from traaviis.engine.grid.world import GridWorld

DIFFICULTIES = ("easy", "medium", "hard")


class Item(NamedTuple):
    """A setting of a node: a number in a range, or one of some words. No default means required."""

    values: range | tuple[str, ...]
    default: int | str | None = None


class Step(NamedTuple):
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


@dataclass(frozen=True)
class Profile:
    name: str
    # The rules and the actions, as an agent is told them.
    rules: str
    # The characters that a row may hold.
    tiles: str
    # Each role's items. A role with `x` and `y` stands on the map.
    roles: Mapping[str, Mapping[str, Item]]
    # For each kind of edge, the roles that it may leave and those that it may reach.
    links: Mapping[str, tuple[tuple[str, ...], tuple[str, ...]]]
    # What each character of a picture stands for.
    legend: Mapping[str, str]
    events: tuple[str, ...]
    # Refuses a world that is well formed and breaks a rule of the profile.
    check: Callable[[GridWorld], None]
    # For the events that no loop can repeat: how often each can happen in a world at most.
    milestones: Callable[[GridWorld], Mapping[str, int]]
    start: Callable[[GridWorld], Run]
    # Gives each action's film from the world's document, sharing no code with `start`.
    oracle: Callable[[Document, Iterable[str]], Iterator[str]]
    draw: Callable[[Random, str], Drawn]


def load_profile(package: str) -> Profile:
    profile: Profile = import_module(f"traaviis.engine.{package}").PROFILE
    return profile
