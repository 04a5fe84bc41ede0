"""A city's graph, indexed for stepping, with the parts that tags and visits change."""

from traaviis.engine.grid.world import GridWorld
from traaviis.engine.wallrider.tags import Edit

type Cell = tuple[int, int]

# In the order in which a tag looks for its wall.
HEADINGS = {"north": (0, -1), "east": (1, 0), "south": (0, 1), "west": (-1, 0)}


class City:
    def __init__(self, world: GridWorld) -> None:
        self.rows = world.rows
        nodes = world.nodes.values()
        self.roles = {name: role for name, role, _ in nodes}
        self.places: dict[str, Cell] = {n: (c["x"], c["y"]) for n, _, c in nodes if "x" in c}
        self.names = {cell: name for name, cell in self.places.items()}
        # What each node's edges reach at the start. A role has one kind of edge at most.
        self.targets: dict[str, list[str]] = {name: [] for name in world.nodes}
        for _, source, target in world.edges:
            self.targets[source].append(target)
        walls = world.of_role("wall")
        self.heritage = {name for name, _, config in walls if config["heritage"] == "yes"}
        self.wall_beside: dict[Cell, str] = {}
        for east, south in HEADINGS.values():
            for name, _, config in walls:
                self.wall_beside.setdefault((config["x"] - east, config["y"] - south), name)

        [rider] = world.of_role("rider")
        self.rider = rider.name
        self.paint: int = rider.config["paint"]
        self.defaced = 0
        self.holds = set(self.targets[rider.name])
        self.surfaces: dict[str, str] = {n: c["kind"] for n, _, c in world.of_role("surface")}
        self.routes = {source: target for kind, source, target in world.edges if kind == "route"}
        self.unvisited = {self.places[name]: name for name, _, _ in world.of_role("landmark")}
        self.visited: set[str] = set()

    def is_open(self, cell: Cell) -> bool:
        x, y = cell
        if not (0 <= y < len(self.rows) and 0 <= x < len(self.rows[y])) or self.rows[y][x] == "#":
            return False
        name = self.names.get(cell)
        if name is None:
            return True
        if self.roles[name] == "gate":
            return self.holds.issuperset(self.targets[name])
        return self.surfaces.get(name) != "water"

    def has(self, edit: Edit) -> bool:
        if edit.relation == "holds":
            return edit.value in self.holds
        return self._table(edit).get(edit.subject) == edit.value

    def apply(self, edit: Edit) -> None:
        if edit.relation == "holds":
            self.holds.add(edit.value)
        else:
            self._table(edit)[edit.subject] = edit.value

    def _table(self, edit: Edit) -> dict[str, str]:
        return self.surfaces if edit.relation == "kind" else self.routes
