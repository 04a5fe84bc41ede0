"""WallRider's films, straight from its rules page. It shares no code with the reference fold."""

import re
from collections.abc import Iterable, Iterator

from traaviis.objects.canonical import Document

type Cell = tuple[int, int]

_HEADINGS = {"north": (0, -1), "east": (1, 0), "south": (0, 1), "west": (-1, 0)}
_RESURFACE = re.compile(r"\[surface:(\w+)\] *\( *kind *= *(water|road|ramp) *\)")
_JOIN = re.compile(r"\[(?:\w+:)?(\w+)\] *--(route|holds)--> *\[(?:\w+:)?(\w+)\]")


def films(document: Document, actions: Iterable[str]) -> Iterator[str]:
    city = _City(document)
    for spelled in actions:
        word, _, rest = spelled.strip().partition(" ")
        word, text = word.lower(), rest.lstrip(" ")
        events = city.tag(text) if word == "tag" else city.travel(word)
        said = re.sub(r'(["\\])', r"\\\1", f"{word} {text}" if text else word)
        lines = [["action", f'"{said}"'], ["events", *events, *city.arrive()], *city.state()]
        yield "".join(" ".join(line) + "\n" for line in lines)


class _City:
    """The graph as a set of edges, which tags edit."""

    def __init__(self, document: Document) -> None:
        self._rows = document["rows"]
        self._edges = {(e["src"], e["kind"], e["dst"]) for e in document["edges"]}
        self._roles = {o["object_id"]: o["role"] for o in document["objects"]}
        self._items = {o["object_id"]: dict(o["static_config"]) for o in document["objects"]}
        self._cells = {name: (i["x"], i["y"]) for name, i in self._items.items() if "x" in i}
        self._names = {cell: name for name, cell in self._cells.items()}
        [self._rider] = (name for name, role in self._roles.items() if role == "rider")
        self._at, self._paint = self._cells[self._rider], self._items[self._rider]["paint"]
        self._defaced = 0
        self._visited: set[str] = set()

    def travel(self, word: str) -> list[str]:
        if word == "ride":
            ends = self._targets(self._node(self._at, "stop"), "route")
            self._at = self._cells[min(ends)] if ends else self._at
            return ["rode" if ends else "no_route"]
        if word == "wait":
            return []
        (x, y), (east, south) = self._at, _HEADINGS[word]
        near, far = (x + east, y + south), (x + 3 * east, y + 3 * south)
        if not self._is_open(near):
            return ["blocked"]
        jumps = self._surface(near) == "ramp" and self._is_open(far)
        self._at = far if jumps else near
        return ["jumped"] if jumps else []

    def tag(self, text: str) -> list[str]:
        if surface := _RESURFACE.fullmatch(text):
            name, kind = surface.groups()
            places, governed = [(name, "surface")], {name}
            is_so = self._items.get(name, {}).get("kind") == kind
        elif edge := _JOIN.fullmatch(text):
            source, kind, target = edge.groups()
            roles = ("stop", "stop") if kind == "route" else ("rider", "permit")
            places = list(zip((source, target), roles, strict=True))
            governed = {source, target} if kind == "route" else {target}
            is_so = (source, kind, target) in self._edges
        else:
            return ["refused", "unreadable"]
        beside = ((self._at[0] + east, self._at[1] + south) for east, south in _HEADINGS.values())
        wall = next(filter(None, (self._node(cell, "wall") for cell in beside)), None)
        reasons = {
            "no_wall": wall is None,
            "unknown_node": any(self._roles.get(node) != role for node, role in places),
            "not_governed": not governed <= self._targets(wall, "governs"),
            "no_change": is_so,
            "no_paint": self._paint == 0,
        }
        if any(reasons.values()):
            return ["refused", next(reason for reason, holds in reasons.items() if holds)]
        if surface:
            self._items[name]["kind"] = kind
        else:
            self._edges -= {each for each in self._edges if each[:2] == (source, "route")}
            self._edges.add((source, kind, target))
        is_heritage = self._items[wall]["heritage"] == "yes"
        self._paint, self._defaced = self._paint - 1, self._defaced + is_heritage
        return ["tagged", "defaced"] if is_heritage else ["tagged"]

    def arrive(self) -> list[str]:
        landmark = self._node(self._at, "landmark")
        if landmark is None or landmark in self._visited:
            return []
        self._visited.add(landmark)
        return ["visited"]

    def state(self) -> list[list[str]]:
        surfaces = sorted(name for name, role in self._roles.items() if role == "surface")
        return [
            ["rider", *map(str, self._at)],
            ["paint", str(self._paint)],
            ["defaced", str(self._defaced)],
            ["holds", *sorted(self._targets(self._rider, "holds"))],
            ["surfaces", *(f"{name}={self._items[name]['kind']}" for name in surfaces)],
            ["routes", *(f"{a}={b}" for a, kind, b in sorted(self._edges) if kind == "route")],
            ["visited", *sorted(self._visited)],
        ]

    def _is_open(self, cell: Cell) -> bool:
        x, y = cell
        if not (0 <= y < len(self._rows) and 0 <= x < len(self._rows[0])):
            return False
        needed = self._targets(self._node(cell, "gate"), "needs")
        permitted = not needed or needed <= self._targets(self._rider, "holds")
        return self._rows[y][x] == "." and self._surface(cell) != "water" and permitted

    def _surface(self, cell: Cell) -> str | None:
        name = self._node(cell, "surface")
        return str(self._items[name]["kind"]) if name else None

    def _node(self, cell: Cell, role: str) -> str | None:
        name: str | None = self._names.get(cell)
        return name if self._roles.get(name) == role else None

    def _targets(self, source: str | None, kind: str) -> set[str]:
        return (
            {b for a, each, b in self._edges if a == source and each == kind} if source else set()
        )
