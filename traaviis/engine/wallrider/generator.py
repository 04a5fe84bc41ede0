"""Drawing a city: a tree of districts, with barriers between them that tags can open.

Each barrier is governed from a district that joined the tree before it, and can be crossed both
ways once open. So the barriers on the way to the landmarks can be opened in the tree's order, and
the rider gets the paint for those. Barriers to empty districts, and spare ones, only waste it.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import product
from random import Random
from typing import NamedTuple

from traaviis.engine.grid.parts import Drawn
from traaviis.engine.wallrider.city import HEADINGS, Cell

type District = tuple[int, int]


class _Level(NamedTuple):
    columns: int
    rows: int
    landmarks: int
    barriers: int
    empty_districts: int
    spare_barriers: int
    spare_paint: int
    heritage_walls: int
    # How many of the districts before a barrier may hold its wall.
    wall_reach: int
    max_epochs: int


_LEVELS = {
    "easy": _Level(2, 2, 2, 2, 1, 1, 1, 1, 1, 80),
    "medium": _Level(3, 3, 4, 4, 2, 2, 0, 2, 3, 240),
    "hard": _Level(4, 4, 8, 9, 2, 3, 0, 2, 16, 520),
}
# A district's streets. A ramp that is two cells from each corner throws no rider out sideways.
_WIDTH, _HEIGHT = 7, 5
_BARRIERS = ("canal", "ramp", "gate", "tram")
_PERMITS = "red blue green gold grey pink teal plum lime rust jade sand mint ruby".split()  # noqa: SIM905
_LANDMARKS = "tower museum market harbour library arena garden theatre zoo mill".split()  # noqa: SIM905


def draw(rng: Random, difficulty: str) -> Drawn:
    level = _LEVELS[difficulty]
    return Drawn(_Plan(rng, level).source(), {"landmarks_left": 0, "defaced": 0}, level.max_epochs)


class _Plan:
    def __init__(self, rng: Random, level: _Level) -> None:
        self._rng, self._level = rng, level
        width, height = level.columns * (_WIDTH + 1) + 1, level.rows * (_HEIGHT + 1) + 1
        self._tiles = [["#"] * width for _ in range(height)]
        self._districts = list(product(range(level.columns), range(level.rows)))
        for x, y in (cell for district in self._districts for cell in _cells(district)):
            self._tiles[y][x] = "."
        self._nodes: list[str] = []
        self._edges: list[str] = []
        self._taken: set[Cell] = set()
        # No two of these touch, even at a corner, so they never cut a district in two.
        self._obstacles: list[Cell] = []
        # Shuffled, so that a name does not tell a needed barrier from a lure.
        self._numbers = {stem: self._shuffled(range(1, 30)) for stem in ("s", "g", "t", "w")}
        self._unused_permits = self._shuffled(_PERMITS)
        self._permits: list[str] = []
        # The nodes that each district's wall governs, by whether it is a heritage wall.
        self._governed: dict[tuple[District, bool], list[str]] = {}
        self._stops: list[tuple[str, District]] = []

        start, parents = self._grow_tree()
        leaves = [district for district in parents if district not in parents.values()]
        empty = self._shuffled(leaves)[: level.empty_districts]
        needed = {child: parent for child, parent in parents.items() if child not in empty}
        tags = self._join_needed(start, needed)
        self._add_lures(start, parents, empty)
        self._raise_walls()
        for name, district in self._stops:
            self._place("stop", name, self._free_cell(district))
        self._place_landmarks(needed)
        self._place("rider", "me", self._free_cell(start), f", paint={tags + level.spare_paint}")

    def source(self) -> str:
        rows = [f"[row:r{y:02}](y={y:02}, cells={''.join(r)})" for y, r in enumerate(self._tiles)]
        parts = [["profile trvm.world.wallrider.v1"], rows, sorted(self._nodes)]
        return "\n\n".join("\n".join(part) for part in [*parts, sorted(set(self._edges))]) + "\n"

    def _grow_tree(self) -> tuple[District, dict[District, District]]:
        """Return the first district, and each other one's parent in the order of joining."""
        joined = [self._pick(self._districts)]
        parents = {}
        while borders := [(a, b) for a, b in self._borders() if a in joined and b not in joined]:
            parent, child = self._pick(borders)
            parents[child] = parent
            joined.append(child)
        return joined[0], parents

    def _join_needed(self, start: District, parents: dict[District, District]) -> int:
        """Join the districts that the rider must enter. Return how many tags open them all."""
        level = self._level
        # The ways out of the first district come first, so that no landmark is free.
        barred = sorted(self._shuffled(list(parents)), key=lambda child: parents[child] != start)
        count = max(level.barriers, Counter(parents.values())[start])
        kinds = self._shuffled([self._pick(("canal", "ramp")), "gate", "tram"])
        kinds = self._shuffled((kinds + [self._pick(_BARRIERS) for _ in range(count)])[:count])
        barriers = dict(zip(barred, kinds, strict=False))
        heritage = self._shuffled(list(barriers))[: level.heritage_walls]
        earlier, tags = [start], 0
        for child, parent in parents.items():
            if child not in barriers:
                self._breach(parent, child)
            elif barriers[child] == "gate" and self._permits and self._rng.random() < 0.3:
                self._gate(self._breach(parent, child), shared=self._pick(self._permits))
            else:
                keys = self._bar(barriers[child], parent, child)
                tags += 1
                self._govern(self._pick([parent, *earlier[::-1]][: level.wall_reach]), keys)
                if child in heritage:
                    self._govern(parent, keys, heritage=True)
            earlier.append(child)
        return tags

    def _add_lures(
        self, start: District, parents: dict[District, District], empty: list[District]
    ) -> None:
        # A shut barrier may be crossed from its far side, which must never be the first district.
        order = [start, *parents]
        onward = [(a, b) for a, b in self._borders() if order.index(a) < order.index(b)]
        unjoined = [(near, far) for near, far in onward if near != parents[far]]
        spare = self._shuffled(unjoined)[: self._level.spare_barriers]
        for near, far in [(parents[child], child) for child in empty] + spare:
            keys = self._bar(self._pick(_BARRIERS), near, far)
            self._govern(self._pick((near, start)), keys)

    def _bar(self, kind: str, near: District, far: District) -> list[str]:
        """Build a barrier, and return the nodes that its tag edits."""
        if kind == "gate":
            return [self._gate(self._breach(near, far))]
        if kind == "tram":
            here, there = self._name("t"), self._name("t")
            self._stops += [(here, near), (there, far)]
            self._edges.append(f"[{there}] --route--> [{here}]")
            return [here, there]
        if kind == "canal":
            cell = self._breach(near, far)
        else:
            x, y = self._border_cell(near, far)
            east, south = far[0] - near[0], far[1] - near[1]
            cell, way_back = (x - east, y - south), (x + east, y + south)
            self._place("surface", self._name("s"), way_back, ", kind=ramp")
            self._obstacles += [cell, way_back]
        name = self._name("s")
        self._place("surface", name, cell, ", kind=water")
        return [name]

    def _gate(self, cell: Cell, shared: str = "") -> str:
        """Build a gate, and return its permit: a new one unless `shared` names one."""
        name = self._name("g")
        self._place("gate", name, cell)
        permit = shared or self._unused_permits.pop()
        self._edges.append(f"[{name}] --needs--> [{permit}]")
        if not shared:
            self._permits.append(permit)
            self._nodes.append(f"[permit:{permit}]")
        return permit

    def _govern(self, district: District, keys: list[str], heritage: bool = False) -> None:
        self._governed.setdefault((district, heritage), []).extend(keys)

    def _raise_walls(self) -> None:
        # A district always has room for one wall, so a heritage wall is the one to do without.
        for district, heritage in sorted(self._governed, key=lambda wall: wall[1]):
            if cell := self._build(district):
                name = self._name("w")
                self._place("wall", name, cell, ", heritage=yes" if heritage else "")
                keys = self._governed[district, heritage]
                self._edges += [f"[{name}] --governs--> [{key}]" for key in keys]
        for district in self._districts:
            self._build(district)

    def _build(self, district: District) -> Cell | None:
        """Put a building inside a district, if one fits."""
        near = {(x + i, y + j) for x, y in self._obstacles for i in (-1, 0, 1) for j in (-1, 0, 1)}
        sites = [cell for cell in _cells(district, margin=1) if cell not in near]
        if not sites:
            return None
        x, y = cell = self._pick(sites)
        self._tiles[y][x] = "#"
        self._obstacles.append(cell)
        self._taken.add(cell)
        return cell

    def _place_landmarks(self, parents: dict[District, District]) -> None:
        """Every dead end gets one, so that each needed district lies on the way to a landmark."""
        districts = sorted(self._shuffled(list(parents)), key=lambda d: d in parents.values())
        dead_ends = sum(district not in parents.values() for district in districts)
        chosen = districts[: max(self._level.landmarks, dead_ends)]
        for name, district in zip(self._shuffled(_LANDMARKS), chosen, strict=False):
            self._place("landmark", name, self._free_cell(district))

    def _borders(self) -> list[tuple[District, District]]:
        pairs = [(d, (d[0] + i, d[1] + j)) for d in self._districts for i, j in HEADINGS.values()]
        return [(a, b) for a, b in pairs if b in self._districts]

    def _border_cell(self, a: District, b: District) -> Cell:
        left, top = _cells(max(a, b))[0]
        if a[1] == b[1]:
            return left - 1, top + self._pick(range(2, _HEIGHT - 2))
        return left + self._pick(range(2, _WIDTH - 2)), top - 1

    def _breach(self, a: District, b: District) -> Cell:
        x, y = self._border_cell(a, b)
        self._tiles[y][x] = "."
        return x, y

    def _free_cell(self, district: District) -> Cell:
        return self._pick([cell for cell in _cells(district) if cell not in self._taken])

    def _place(self, role: str, name: str, cell: Cell, items: str = "") -> None:
        self._taken.add(cell)
        self._nodes.append(f"[{role}:{name}](x={cell[0]}, y={cell[1]}{items})")

    def _name(self, stem: str) -> str:
        return f"{stem}{self._numbers[stem].pop()}"

    # Only `random()` is promised to give the same numbers in every version of Python.
    def _pick[T](self, choices: Sequence[T]) -> T:
        return choices[int(self._rng.random() * len(choices))]

    def _shuffled[T](self, items: Sequence[T]) -> list[T]:
        return sorted(items, key=lambda _: self._rng.random())


def _cells(district: District, margin: int = 0) -> list[Cell]:
    left, top = district[0] * (_WIDTH + 1) + 1, district[1] * (_HEIGHT + 1) + 1
    xs = range(left + margin, left + _WIDTH - margin)
    return list(product(xs, range(top + margin, top + _HEIGHT - margin)))
