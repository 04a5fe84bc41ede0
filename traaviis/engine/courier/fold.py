"""The reference fold: one courier's shift, an action at a time."""

from functools import lru_cache

from traaviis.engine.courier.floor import cell_of, floor_of
from traaviis.engine.courier.rules import ACTIONS, EVENTS
from traaviis.engine.courier.stock import Stock
from traaviis.engine.grid.parts import Step
from traaviis.engine.grid.world import GridWorld
from traaviis.engine.lines import quoted
from traaviis.objects.canonical import Document
from traaviis.objects.refusal import UsageFault

_HEADINGS = {"north": (0, -1), "south": (0, 1), "east": (1, 0), "west": (-1, 0)}


class Shift:
    """One run through a Courier world."""

    def __init__(self, world: GridWorld) -> None:
        self._floor = floor = floor_of(world)
        self._stock = Stock(floor)
        self._signals = floor.circuit.start
        self._at = cell_of(floor.courier)
        self._energy = self._battery = floor.courier.config["battery"]
        self._time = 0
        self._last = "nothing yet"
        self._drawn: object = None
        self._backdrop = ""

    def step(self, action: str) -> Step:
        if action not in ACTIONS:
            action = _normal(action)
        events = self._act(action)
        self._time = time = self._time + 1
        circuit = self._floor.circuit
        fired = [name for name, period, phase in circuit.clocks if time % period == phase]
        self._signals, changes = circuit.tick(self._signals, *fired)
        for door, event in changes:
            events += (event, *self._crush(door)) if event == "closed" else (event,)
        heading, self._last = _told(action, events)
        x, y = self._at
        film = (
            f"t={time} {heading}courier={x},{y} energy={self._energy}\n"
            f"{self._stock.film}{self._signals.film}"
        )
        return Step(film, events)

    def view(self) -> Document:
        stock, signals = self._stock, self._signals
        x, y = self._at
        return {
            "at": [x, y],
            "energy": self._energy,
            "carrying": stock.held,
            "parcels": {name: [*cell] for cell, name in stock.lying.items()},
            "spoiled": stock.spoiled.copy(),
            "delivered": stock.delivered,
            "delivered_safely": stock.delivered_safely,
            "duplicated": stock.duplicated,
            "relays": signals.settings.copy(),
            "lit": [*signals.lit],
            "doors": signals.timers.copy(),
            "text": f"{self._drawing()}Step {self._time}: {self._last}.\n"
            f"You are at ({x},{y}) with {self._energy} of {self._battery} energy, "
            f"carrying {stock.held or 'nothing'}.\n{stock.words}{self._floor.words}{signals.words}",
        }

    def picture(self) -> list[str]:
        return self._floor.rows_of(self._drawing())

    def _act(self, action: str) -> tuple[str, ...]:
        if action in _HEADINGS:
            return self._move(*_HEADINGS[action])
        if action == "take":
            return self._stock.take(self._at)
        if action == "drop":
            return self._stock.drop(self._at)
        return self._use() if action == "use" else ("waited",)

    def _move(self, east: int, south: int) -> tuple[str, ...]:
        cell = self._at[0] + east, self._at[1] + south
        tile, prepared = self._floor.tiles.get(cell), self._floor.prepared_tasks.get(cell)
        if not tile or (prepared and self._signals.timers.get(prepared.name) == 0):
            return ("blocked",)
        cost = 2 if self._stock.held else 1
        if self._energy < cost:
            return ("exhausted",)
        self._energy -= cost
        self._at = cell
        return ("moved", *self._stock.spoil(self._stock.held)) if tile == "~" else ("moved",)

    def _use(self) -> tuple[str, ...]:
        prepared = self._floor.prepared_tasks.get(self._at)
        if not prepared or prepared.role in ("dock", "door"):
            return ("fumbled",)
        if prepared.role == "relay":
            self._signals = self._floor.circuit.switched(self._signals, prepared.name)
            return ("switched",)
        if prepared.role == "charger":
            self._energy = self._battery
            return ("charged",)
        return self._stock.duplicate(prepared.name, self._at)

    def _crush(self, door: str) -> tuple[str, ...]:
        stock, cell = self._stock, self._floor.cells[door]
        events = stock.spoil(stock.lying[cell]) if cell in stock.lying else ()
        return events + stock.spoil(stock.held) if cell == self._at else events

    def _drawing(self) -> str:
        shown = self._signals.open, self._stock.film
        if shown != self._drawn:
            self._drawn = shown
            self._backdrop = self._floor.drawing(self._signals.open, [*self._stock.lying])
        offset = self._floor.offsets[self._at]
        return f"{self._backdrop[:offset]}@{self._backdrop[offset + 1 :]}"


def _normal(text: str) -> str:
    # Only ASCII, since the Kelvin sign would be lowered to a `k`.
    if (word := text.strip()).isascii() and word.lower() in ACTIONS:
        return word.lower()
    hint = f"use one of {', '.join(ACTIONS)}"
    raise UsageFault("ACTION_MALFORMED", f"{quoted(text)} is no action", hint)


@lru_cache(1024)
def _told(action: str, events: tuple[str, ...]) -> tuple[str, str]:
    """Spell an action and its events for the film, and for the observation."""
    words = "; ".join(EVENTS[event] for event in events)
    return f"action={action}\nevents={' '.join(events)}\n", f"{action}; {words}"
