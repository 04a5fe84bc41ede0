"""A city as it stands, drawn and put in words once, for every step until it changes."""

from traaviis.engine.wallrider.city import Cell, City
from traaviis.engine.wallrider.words import LEGEND

_SYMBOLS = {meaning: symbol for symbol, meaning in LEGEND.items()}
_LEGEND = "Legend: " + ", ".join(f"{symbol} {meaning}" for symbol, meaning in LEGEND.items())
_MARGIN = 3


class Scene:
    def __init__(self, city: City) -> None:
        self._city = city
        self._rows = rows = list(city.rows)
        sentences = []
        for name, (x, y) in city.places.items():
            if name != city.rider:
                look = _look(city, name)
                rows[y] = rows[y][:x] + _SYMBOLS[look] + rows[y][x + 1 :]
                sentences.append(f"{name}: {look} at ({x},{y}){_edges(city, name)}\n")
        width = len(rows[0])
        tens = "".join(str(digit).ljust(10) for digit in range((width + 9) // 10)).rstrip()
        units = ("0123456789" * width)[:width]
        ruler = f"{'':{_MARGIN}}{tens}\n{'':{_MARGIN}}{units}\n"
        self._origin, self._stride = len(ruler) + _MARGIN, _MARGIN + width + 1
        self._map = ruler + "".join(f"{y:2} {row}\n" for y, row in enumerate(rows))
        self._words = (
            f"{_LEGEND}\n{''.join(sentences)}"
            f"Paint: {city.paint}. Permits held: {_listed(sorted(city.holds))}. "
            f"Landmarks left: {len(city.unvisited)}. Heritage tags: {city.defaced}.\n"
            f"You are [{city.rider}] at "
        )

    def picture(self, rider: Cell) -> list[str]:
        x, y = rider
        rows = self._rows.copy()
        rows[y] = f"{rows[y][:x]}@{rows[y][x + 1 :]}"
        return rows

    def text(self, rider: Cell) -> str:
        city = self._city
        x, y = rider
        at = self._origin + y * self._stride + x
        under, wall = city.names.get(rider, city.rider), city.wall_beside.get(rider)
        on = "" if under == city.rider else f", on {under}"
        beside = f", beside the wall {wall}" if wall else ""
        return f"{self._map[:at]}@{self._map[at + 1 :]}{self._words}({x},{y}){on}{beside}.\n"


def _look(city: City, name: str) -> str:
    """Return the legend's words for a node."""
    if city.roles[name] == "gate":
        return "open gate" if city.is_open(city.places[name]) else "shut gate"
    if name in city.heritage:
        return "heritage wall"
    if name in city.visited:
        return "visited landmark"
    return city.surfaces.get(name, city.roles[name])


def _edges(city: City, name: str) -> str:
    match city.roles[name]:
        case "wall":
            return f", governs {_listed([f'{city.roles[n]} {n}' for n in city.targets[name]])}"
        case "gate":
            return f", needs {_listed(city.targets[name])}"
        case "stop":
            return f", route to {city.routes[name]}" if name in city.routes else ", no route"
    return ""


def _listed(names: list[str]) -> str:
    return ", ".join(names) or "none"
