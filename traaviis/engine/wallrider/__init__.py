"""WallRider: a city whose graph the rider edits with tags. The rules are in docs/wallrider.md."""

from collections.abc import Iterable, Iterator

from traaviis.engine.grid.parts import Item
from traaviis.engine.grid.world import PLACE, GridWorld, Profile
from traaviis.engine.wallrider.fold import EVENTS, Ride
from traaviis.engine.wallrider.generator import draw
from traaviis.engine.wallrider.tags import KINDS
from traaviis.engine.wallrider.words import LEGEND, RULES
from traaviis.objects.canonical import Document


def _check(world: GridWorld) -> None:
    riders = world.of_role("rider")
    if len(riders) != 1:
        about = riders[1].name if riders else None
        hint = "declare one, as `[rider:me](x=1, y=1, paint=3)`"
        raise world.refusal(about, f"the city has {len(riders)} riders", hint)
    if not world.of_role("landmark"):
        hint = "declare one, as `[landmark:tower](x=2, y=1)`"
        raise world.refusal(None, "the city has no landmark", hint)
    _check_places(world)
    routed = set()
    for edge in world.edges:
        kind, stop, _ = edge
        if kind == "route":
            if stop in routed:
                raise world.refusal(edge, f"the stop {stop} has two routes", "remove one")
            routed.add(stop)


def _check_places(world: GridWorld) -> None:
    taken: dict[tuple[int, int], str] = {}
    for name, role, config in world.nodes.values():
        if role == "permit":
            continue
        x, y = config["x"], config["y"]
        tile = "#" if role == "wall" else "."
        if world.rows[y][x] != tile:
            cause = f"the {role} {name} is on a {LEGEND[world.rows[y][x]]}"
            raise world.refusal(name, cause, f"move it to a `{tile}` cell")
        if (other := taken.setdefault((x, y), name)) != name:
            raise world.refusal(name, f"{name} and {other} share a cell", "move one")


def _oracle(document: Document, actions: Iterable[str]) -> Iterator[str]:
    from traaviis.engine.wallrider.oracle import films

    return films(document, actions)


PROFILE = Profile(
    name="trvm.world.wallrider.v1",
    rules=RULES,
    tiles=".#",
    roles={
        "rider": {**PLACE, "paint": Item(range(100))},
        "wall": {**PLACE, "heritage": Item(("no", "yes"), "no")},
        "surface": {**PLACE, "kind": Item(KINDS)},
        "stop": PLACE,
        "gate": PLACE,
        "landmark": PLACE,
        "permit": {},
    },
    links={
        "governs": (("wall",), ("surface", "stop", "permit")),
        "route": (("stop",), ("stop",)),
        "needs": (("gate",), ("permit",)),
        "holds": (("rider",), ("permit",)),
    },
    legend=LEGEND,
    events=EVENTS,
    check=_check,
    milestones=lambda world: {"visited": len(world.of_role("landmark"))},
    start=Ride,
    oracle=_oracle,
    draw=draw,
)
