"""Seeded factory floors that can always be worked without harm.

Rooms are joined as a tree, and doors cut it into zones. A door's relays stand in the zone before
it, so whoever went in can always come back to the charger in the first room.
"""

from itertools import accumulate, pairwise
from random import Random
from typing import NamedTuple

from traaviis.engine.courier.floor import Cell
from traaviis.engine.courier.rules import NAME
from traaviis.engine.grid.parts import Drawn

# A room's column and row among the rooms.
type Room = tuple[int, int]


class Level(NamedTuple):
    columns: int
    rows: int
    doors: tuple[int, int]
    parcels: int
    docks: int
    puddles: int
    routed: bool


LEVELS = {
    "easy": Level(2, 1, doors=(1, 1), parcels=2, docks=1, puddles=6, routed=False),
    "medium": Level(3, 2, doors=(2, 3), parcels=3, docks=2, puddles=10, routed=True),
    "hard": Level(3, 3, doors=(4, 5), parcels=5, docks=3, puddles=14, routed=True),
}


def draw(rng: Random, difficulty: str) -> Drawn:
    level = LEVELS[difficulty]
    plan = _Plan(rng, level)
    plan.spill()
    return plan.furnish()


def _around(cell: Cell) -> tuple[Cell, ...]:
    x, y = cell
    return (x, y - 1), (x, y + 1), (x + 1, y), (x - 1, y)


class _Plan:
    """Draws only with `random()`, the one method whose stream Python promises to keep."""

    def __init__(self, rng: Random, level: Level) -> None:
        self._random = rng.random
        self._level = level
        narrowest = 3 if level.routed else 4
        self._xs, self._ys = (
            [0, *accumulate(self._between(narrowest, 5) + 1 for _ in range(count))]
            for count in (level.columns, level.rows)
        )
        self._rooms = {
            (column, row): [(x, y) for y in range(top + 1, bottom) for x in range(left + 1, right)]
            for row, (top, bottom) in enumerate(pairwise(self._ys))
            for column, (left, right) in enumerate(pairwise(self._xs))
        }
        self._tiles = {cell: "." for cells in self._rooms.values() for cell in cells}
        self._hall = self._pick(list(self._rooms))
        # Each room's zone, which is named for its first room.
        self._zones = {self._hall: self._hall}
        # Each door's cell, the zone before it and the zone behind it.
        self._doors: list[tuple[Cell, Room, Room]] = []
        self._nodes: list[str] = []
        self._edges: list[str] = []
        self._join_rooms()

    def _join_rooms(self) -> None:
        links = len(self._rooms) - 1
        gated = self._shuffled(list(range(links)))[: self._between(*self._level.doors)]
        for link in range(links):
            pairs = [(near, far) for near in self._zones for far in _around(near)]
            near, far = self._pick(
                [pair for pair in pairs if pair[1] in self._rooms and pair[1] not in self._zones]
            )
            gap = self._gap(near, far)
            self._tiles[gap] = "."
            self._zones[far] = far if link in gated else self._zones[near]
            if link in gated:
                self._doors.append((gap, self._zones[near], far))
        # Wet short cuts, which never lead round a door.
        for near, zone in self._zones.items():
            for far in _around(near):
                if near < far and self._zones.get(far) == zone:
                    self._tiles.setdefault(self._gap(near, far), "~")

    def _gap(self, near: Room, far: Room) -> Cell:
        column, row = max(near, far)
        x, y = self._pick(self._rooms[column, row])
        return (self._xs[column], y) if near[1] == far[1] else (x, self._ys[row])

    def spill(self) -> None:
        """Wet some cells, but keep the dry floor in one piece, and most of each room dry."""
        spots = [cell for cells in self._rooms.values() for cell in self._shuffled(cells)[::3]]
        for spot in self._shuffled(spots)[: self._level.puddles]:
            self._tiles[spot] = "~"
            dry = [cell for cell, tile in self._tiles.items() if tile == "."]
            if len(self._distances(dry[0])) < len(dry):
                self._tiles[spot] = "."

    def furnish(self) -> Drawn:
        level = self._level
        self._free: dict[Room, list[Cell]] = {zone: [] for zone in self._zones.values()}
        for room, cells in self._rooms.items():
            self._free[self._zones[room]] += [cell for cell in cells if self._tiles[cell] == "."]
        distances = self._distances(self._place("charger", "plug", self._hall))
        relays = [cell for zone in self._free for cell in self._wire(zone)]

        # Every dead end holds a parcel or a dock, so no door can be left shut.
        passed = [before for _, before, _ in self._doors]
        zones = [zone for zone in self._free if zone not in passed]
        while len(zones) < level.docks + level.parcels:
            roomy = [z for z in self._zones.values() if len(self._free[z]) > zones.count(z) + 2]
            zones.append(self._pick(roomy))
        zones = self._shuffled(zones)
        docks = [self._place("dock", f"dock{n + 1}", zones.pop()) for n in range(level.docks)]
        stops = []
        for n, zone in enumerate(zones):
            stops += [self._place("parcel", f"box{n + 1}", zone), docks[n % level.docks]]
            self._edges.append(f"[box{n + 1}] --to--> [dock{n % level.docks + 1}]")
        if level.routed:
            self._place("copier", "copier", self._hall)
        start = self._claim(self._hall)
        # Enough to carry a parcel from the charger to any stop and back, and little more.
        reach = max(distances[cell] for cell in [start, *stops, *relays])
        self._declare("courier", "me", start, f", battery={4 * reach + self._between(0, 8)}")

        # For each stop: the way there, a detour to a relay or the charger, and time at doors.
        delay = 5 * len(self._doors) + 2 * len(relays)
        steps = sum(distances[stop] + 2 * reach + delay for stop in stops) + 30
        goal = {"delivered_safely": level.parcels, "duplicated": 0}
        return Drawn(self._source(), goal, steps // 10 * 10)

    def _wire(self, zone: Room) -> list[Cell]:
        """Feed the doors out of a zone from one pulser, one at a time. Return the relays' cells."""
        doors = [(n + 1, cell) for n, (cell, before, _) in enumerate(self._doors) if before == zone]
        if not doors:
            return []
        period, feeder, kind = self._between(4, 8), f"clock{doors[0][0]}", "sig"
        self._nodes.append(
            f"[pulser:{feeder}](every {period}, phase {self._between(0, period - 1)})"
        )
        relays = []
        for n, cell in doors:
            self._declare("door", f"gate{n}", cell, f", hold={self._between(2, 3)}")
            # The last of several doors takes what the relays before it pass on.
            if self._level.routed and (len(doors) == 1 or n != doors[-1][0]):
                self._edges.append(f"[{feeder}] --{kind}--> [relay{n}]")
                feeder, (taken, kind) = f"relay{n}", self._shuffled(["sig", "alt"])
                setting = kind if len(doors) == 1 else self._pick(["sig", "alt"])
                relays.append(self._place("relay", feeder, zone, f", set={setting}"))
                self._edges.append(f"[{feeder}] --{taken}--> [gate{n}]")
            else:
                self._edges.append(f"[{feeder}] --{kind}--> [gate{n}]")
        return relays

    def _place(self, role: str, name: str, zone: Room, items: str = "") -> Cell:
        cell = self._claim(zone)
        self._declare(role, name, cell, items)
        return cell

    def _claim(self, zone: Room) -> Cell:
        free = self._free[zone]
        return free.pop(self._between(0, len(free) - 1))

    def _declare(self, role: str, name: str, cell: Cell, items: str) -> None:
        self._nodes.append(f"[{role}:{name}](x={cell[0]}, y={cell[1]}{items})")

    def _source(self) -> str:
        rows = [
            "".join(self._tiles.get((x, y), "#") for x in range(self._xs[-1] + 1))
            for y in range(self._ys[-1] + 1)
        ]
        paragraphs = [
            [f"profile {NAME}"],
            [f"[row:r](y={y:02}, cells={row})" for y, row in enumerate(rows)],
            sorted(self._nodes),
            self._edges,
        ]
        return "\n\n".join("\n".join(lines) for lines in paragraphs) + "\n"

    def _distances(self, start: Cell) -> dict[Cell, int]:
        """Steps over dry floor, with every door open."""
        distances, queue = {start: 0}, [start]
        for cell in queue:
            for beside in _around(cell):
                if beside not in distances and self._tiles.get(beside) == ".":
                    distances[beside] = distances[cell] + 1
                    queue.append(beside)
        return distances

    def _between(self, low: int, high: int) -> int:
        return low + int(self._random() * (high - low + 1))

    def _pick[T](self, choices: list[T]) -> T:
        return choices[self._between(0, len(choices) - 1)]

    def _shuffled[T](self, items: list[T]) -> list[T]:
        return sorted(items, key=lambda _: self._random())
