"""Courier's films, straight from its rules page. It shares no code with the reference fold."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from traaviis.objects.canonical import Document

_HEADINGS = {"north": (0, -1), "south": (0, 1), "east": (1, 0), "west": (-1, 0)}


@dataclass
class _Parcel:
    dock: str
    condition: str
    # `x,y`, `held` or `delivered`.
    place: str


def films(document: Document, actions: Iterable[str]) -> Iterator[str]:
    floor = _Floor(document)
    for t, spelled in enumerate(actions, 1):
        action = spelled.strip().lower()
        events = floor.act(action) + floor.signal(t)
        yield f"t={t} action={action}\nevents={' '.join(events)}\n{floor.state()}"


class _Floor:
    def __init__(self, document: Document) -> None:
        self._rows = document["rows"]
        self._edges = [(e["src"], e["kind"], e["dst"]) for e in document["edges"]]
        self._nodes = {o["object_id"]: o for o in document["objects"]}
        [courier] = self._all("courier").values()
        self._x, self._y = courier["x"], courier["y"]
        self._battery = self._energy = courier["battery"]
        docks = {source: target for source, kind, target in self._edges if kind == "to"}
        self._parcels = {
            name: _Parcel(docks[name], "sound", self._cell_of(name)) for name in self._all("parcel")
        }
        self._wants = {name: list(docks.values()).count(name) for name in self._all("dock")}
        self._used = dict.fromkeys(self._all("copier"), 0)
        self._settings = {name: relay["set"] for name, relay in self._all("relay").items()}
        self._lit: set[str] = set()
        self._timers = dict.fromkeys(self._all("door"), 0)
        self._pulsers = self._all("pulser")
        self._standing = {self._cell_of(n): n for n in self._nodes if "x" in self._config(n)}

    def act(self, action: str) -> list[str]:
        if action in _HEADINGS:
            return self._move(*_HEADINGS[action])
        if action == "wait":
            return ["waited"]
        here = f"{self._x},{self._y}"
        held, lying, node = self._parcel("held"), self._parcel(here), self._standing.get(here, "")
        if action == "take" and lying and not held:
            lying.place = "held"
            return ["took"]
        if action == "drop" and held and node == held.dock and self._wants[node] > 0:
            held.place = "delivered"
            self._wants[node] -= 1
            return ["delivered", "delivered_safely"] if held.condition == "sound" else ["delivered"]
        if action == "drop" and held and not lying:
            held.place = here
            return ["dropped"]
        if action == "use" and node in self._settings:
            self._settings[node] = "alt" if self._settings[node] == "sig" else "sig"
            return ["switched"]
        if action == "use" and node and self._nodes[node]["role"] == "charger":
            self._energy = self._battery
            return ["charged"]
        if action == "use" and self._used.get(node) == 0 and held and not lying:
            self._used[node] = 1
            self._parcels[f"{node}*"] = _Parcel(held.dock, "copy", here)
            return ["duplicated"]
        return ["fumbled"]

    def signal(self, t: int) -> list[str]:
        sending = {(relay, self._settings[relay]) for relay in self._lit}
        sending |= {(n, "sig") for n, p in self._pulsers.items() if t % p["period"] == p["phase"]}
        reached = {target for source, kind, target in self._edges if (source, kind) in sending}
        self._lit, events = reached & self._settings.keys(), []
        for door, timer in sorted(self._timers.items()):
            self._timers[door] = (
                self._config(door)["hold"] if door in reached else max(0, timer - 1)
            )
            if door in reached and timer == 0:
                events.append("opened")
            elif door not in reached and timer == 1:
                cell = self._cell_of(door)
                caught = [cell, "held"] if cell == f"{self._x},{self._y}" else [cell]
                events += ["closed", *(e for place in caught for e in self._spoil(place))]
        return events

    def state(self) -> str:
        lists: dict[str, Mapping[str, object]] = {
            "parcels": {n: f"{p.dock}:{p.condition}:{p.place}" for n, p in self._parcels.items()},
            "docks": self._wants,
            "copiers": self._used,
            "relays": {n: f"{way}:{int(n in self._lit)}" for n, way in self._settings.items()},
            "doors": self._timers,
        }
        return f"courier={self._x},{self._y} energy={self._energy}\n" + "".join(
            f"{title}={_listed(entries)}\n" for title, entries in lists.items()
        )

    def _move(self, east: int, south: int) -> list[str]:
        x, y = self._x + east, self._y + south
        inside = 0 <= y < len(self._rows) and 0 <= x < len(self._rows[0])
        tile = self._rows[y][x] if inside else "#"
        if tile == "#" or self._timers.get(self._standing.get(f"{x},{y}", "")) == 0:
            return ["blocked"]
        cost = 2 if self._parcel("held") else 1
        if self._energy < cost:
            return ["exhausted"]
        self._x, self._y, self._energy = x, y, self._energy - cost
        return ["moved", *(self._spoil("held") if tile == "~" else ())]

    def _spoil(self, place: str) -> list[str]:
        parcel = self._parcel(place)
        if parcel is None or parcel.condition != "sound":
            return []
        parcel.condition = "spoiled"
        return ["spoiled"]

    def _parcel(self, place: str) -> _Parcel | None:
        return next((each for each in self._parcels.values() if each.place == place), None)

    def _all(self, role: str) -> dict[str, Document]:
        return {name: self._config(name) for name, o in self._nodes.items() if o["role"] == role}

    def _config(self, name: str) -> Document:
        config: Document = self._nodes[name]["static_config"]
        return config

    def _cell_of(self, name: str) -> str:
        return "{x},{y}".format_map(self._config(name))


def _listed(entries: Mapping[str, object]) -> str:
    return " ".join(f"{name}:{entries[name]}" for name in sorted(entries))
