"""A map world's episode as pictures, for people to watch."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from msgspec import Struct

from traaviis.kernel.protocol import Task
from traaviis.objects.documents import TaskSpec, load
from traaviis.objects.store import Objects
from traaviis.substrates.world.interaction import interact, map_of
from traaviis.substrates.world.walk import Walk


class Frame(NamedTuple):
    """A map after one step."""

    epoch: int
    action: str | None
    events: tuple[str, ...]
    reward: float
    total: float
    picture: list[str]
    text: str


class _Film(Struct):
    actions: list[str]


def is_map(spec: TaskSpec) -> bool:
    return map_of(spec) is not None


def legend(spec: TaskSpec) -> Mapping[str, str]:
    return world.profile.legend if (world := map_of(spec)) else {}


def frames(objects: Objects, task: Task, film_id: str | None) -> Iterator[Frame]:
    """Yield the start, and then a frame for each of the film's actions."""
    walk = interact(task)
    assert isinstance(walk, Walk)
    for action in (None, *(load(objects, film_id, _Film).actions if film_id else ())):
        if action is not None:
            walk.advance(action)
        seen = walk.run.picture(), walk.run.view()["text"]
        yield Frame(len(walk.films), action, walk.events, walk.reward, walk.total, *seen)
