"""What no action changes in a world, worked out once for all its runs."""

from collections import Counter
from functools import lru_cache

from traaviis.engine.courier.circuit import Circuit
from traaviis.engine.courier.rules import LEGEND
from traaviis.engine.grid.world import GridWorld, Node

type Cell = tuple[int, int]

_MARKS = {"dock": "D", "charger": "C", "copier": "X", "relay": "R", "door": "+"}
# The picture has two lines of column numbers above it, and row numbers on its left.
_HEADER_LINES = 2
_MARGIN = 3


def cell_of(node: Node) -> Cell:
    return node.config["x"], node.config["y"]


class Floor:
    def __init__(self, world: GridWorld) -> None:
        self.circuit = Circuit(world)
        [self.courier] = world.of_role("courier")
        self.tiles = {
            (x, y): tile
            for y, row in enumerate(world.rows)
            for x, tile in enumerate(row)
            if tile != "#"
        }
        self.prepared_tasks = {cell_of(n): n for n in world.nodes.values() if n.role in _MARKS}
        self.cells = {node.name: cell for cell, node in self.prepared_tasks.items()}
        self.parcels = {cell_of(node): node.name for node in world.of_role("parcel")}
        self.addresses = {parcel: dock for kind, parcel, dock in world.edges if kind == "to"}
        addressed = Counter(self.addresses.values())
        self.wants = {node.name: addressed[node.name] for node in world.of_role("dock")}
        self.copiers = [node.name for node in world.of_role("copier")]
        self.words = self.circuit.pulser_words + "".join(
            f"Charger {n} at ({c['x']},{c['y']}).\n" for n, _, c in world.of_role("charger")
        )

        columns = range(len(world.rows[0]))
        lines = [
            " " * _MARGIN + "".join(str(x // 10 or " ") for x in columns),
            "y\\x" + "".join(str(x % 10) for x in columns),
            *(f"{y:2} {row}" for y, row in enumerate(world.rows)),
            ", ".join(f"{mark} {meaning}" for mark, meaning in LEGEND.items()),
        ]
        stride = len(lines[0]) + 1
        # Where each cell's character lies in a drawing.
        self.offsets = {(x, y): (y + _HEADER_LINES) * stride + _MARGIN + x for x, y in self.tiles}
        self._bare = bytearray("\n".join(lines) + "\n", "ascii")
        for cell, node in self.prepared_tasks.items():
            self._bare[self.offsets[cell]] = ord(_MARKS[node.role])

    def drawing(self, open_doors: tuple[str, ...], parcels: list[Cell]) -> str:
        """Return the map with its coordinates and legend, and without the courier."""
        drawing = self._bare.copy()
        for door in open_doors:
            drawing[self.offsets[self.cells[door]]] = ord("/")
        for cell in parcels:
            drawing[self.offsets[cell]] = ord("p")
        return drawing.decode()

    @staticmethod
    def rows_of(drawing: str) -> list[str]:
        return [line[_MARGIN:] for line in drawing.splitlines()[_HEADER_LINES:-1]]


floor_of = lru_cache(64)(Floor)
