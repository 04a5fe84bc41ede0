"""The reference fold: one rider's way through a city."""

import json

from traaviis.engine.grid.parts import Step
from traaviis.engine.grid.world import GridWorld
from traaviis.engine.wallrider.city import HEADINGS, City
from traaviis.engine.wallrider.scene import Scene
from traaviis.engine.wallrider.tags import PLAIN_ACTIONS, normal_spelling, read_edit
from traaviis.engine.wallrider.words import OUTCOMES
from traaviis.objects.canonical import Document

EVENTS = tuple(OUTCOMES)

_ROLES_OF_ENDS = {"route": ("stop", "stop"), "holds": ("rider", "permit")}


class Ride:
    """One run through a WallRider world."""

    def __init__(self, world: GridWorld) -> None:
        self._city = City(world)
        self._cell = self._city.places[self._city.rider]
        self._outcome = "Nothing has happened yet."
        self._refresh()

    def step(self, action: str) -> Step:
        if action not in PLAIN_ACTIONS:
            action = normal_spelling(action)
        if action in HEADINGS:
            events = self._move(*HEADINGS[action])
        elif action == "ride":
            events = self._ride()
        elif action == "wait":
            events = ()
        else:
            events = self._tag(action.removeprefix("tag "))
        if landmark := self._city.unvisited.pop(self._cell, None):
            self._city.visited.add(landmark)
            self._refresh()
            events += ("visited",)
        if events:
            self._outcome = " ".join([OUTCOMES[event] for event in events])
        else:
            self._outcome = "You waited." if action == "wait" else f"You moved {action}."
        x, y = self._cell
        happened = " ".join(("events", *events))
        return Step(f"action {json.dumps(action)}\n{happened}\nrider {x} {y}\n{self._film}", events)

    def view(self) -> Document:
        city = self._city
        return {
            "x": self._cell[0],
            "y": self._cell[1],
            "paint": city.paint,
            "defaced": city.defaced,
            "holds": sorted(city.holds),
            "surfaces": city.surfaces.copy(),
            "routes": city.routes.copy(),
            "visited": sorted(city.visited),
            "landmarks_left": len(city.unvisited),
            "text": self._scene.text(self._cell) + self._outcome,
        }

    def picture(self) -> list[str]:
        return self._scene.picture(self._cell)

    def _move(self, east: int, south: int) -> tuple[str, ...]:
        city = self._city
        x, y = self._cell
        ahead, landing = (x + east, y + south), (x + 3 * east, y + 3 * south)
        if not city.is_open(ahead):
            return ("blocked",)
        if city.surfaces.get(city.names.get(ahead, "")) == "ramp" and city.is_open(landing):
            self._cell = landing
            return ("jumped",)
        self._cell = ahead
        return ()

    def _ride(self) -> tuple[str, ...]:
        city = self._city
        end = city.routes.get(city.names.get(self._cell, ""))
        if end is None:
            return ("no_route",)
        self._cell = city.places[end]
        return ("rode",)

    def _tag(self, text: str) -> tuple[str, ...]:
        city = self._city
        edit = read_edit(text)
        if edit is None:
            return "refused", "unreadable"
        wall = city.wall_beside.get(self._cell)
        if wall is None:
            return "refused", "no_wall"
        ends = (edit.subject,) if edit.relation == "kind" else (edit.subject, edit.value)
        if tuple(map(city.roles.get, ends)) != _ROLES_OF_ENDS.get(edit.relation, ("surface",)):
            return "refused", "unknown_node"
        if any(end != city.rider and end not in city.targets[wall] for end in ends):
            return "refused", "not_governed"
        if city.has(edit):
            return "refused", "no_change"
        if not city.paint:
            return "refused", "no_paint"
        city.apply(edit)
        city.paint -= 1
        city.defaced += wall in city.heritage
        self._refresh()
        return ("tagged", "defaced") if wall in city.heritage else ("tagged",)

    def _refresh(self) -> None:
        """Spell the city anew. Only a tag or a first visit changes it, so most steps do not."""
        city = self._city
        lines = [
            ["paint", str(city.paint)],
            ["defaced", str(city.defaced)],
            ["holds", *sorted(city.holds)],
            ["surfaces", *map("=".join, city.surfaces.items())],
            ["routes", *map("=".join, sorted(city.routes.items()))],
            ["visited", *sorted(city.visited)],
        ]
        self._film = "".join(" ".join(line) + "\n" for line in lines)
        self._scene = Scene(city)
