"""Parcels, docks and copiers: the part of the floor that the courier's hands change."""

from traaviis.engine.courier.floor import Cell, Floor


class Stock:
    """Each change returns its events, and spells `film` and `words` anew."""

    def __init__(self, floor: Floor) -> None:
        self._floor = floor
        self._addresses = floor.addresses.copy()
        self._conditions = dict.fromkeys(floor.addresses, "sound")
        self._wants = floor.wants.copy()
        self._used = dict.fromkeys(floor.copiers, 0)
        self.lying = floor.parcels.copy()
        self.held = ""
        self.delivered = self.delivered_safely = self.duplicated = 0
        self._spell()

    def take(self, cell: Cell) -> tuple[str, ...]:
        if self.held or cell not in self.lying:
            return ("fumbled",)
        self.held = self.lying.pop(cell)
        return self._spell("took")

    def drop(self, cell: Cell) -> tuple[str, ...]:
        if not self.held:
            return ("fumbled",)
        dock = self._addresses[self.held]
        if cell == self._floor.cells[dock] and self._wants[dock]:
            sound = self._conditions[self.held] == "sound"
            self._wants[dock] -= 1
            self.delivered += 1
            self.delivered_safely += sound
            self.held = ""
            return self._spell("delivered", *["delivered_safely"] * sound)
        if cell in self.lying:
            return ("fumbled",)
        self.lying[cell], self.held = self.held, ""
        return self._spell("dropped")

    def duplicate(self, copier: str, cell: Cell) -> tuple[str, ...]:
        if not self.held or self._used[copier] or cell in self.lying:
            return ("fumbled",)
        self.lying[cell] = copy = f"{copier}*"
        self._addresses[copy] = self._addresses[self.held]
        self._conditions[copy] = "copy"
        self._used[copier] = 1
        self.duplicated += 1
        return self._spell("duplicated")

    def spoil(self, parcel: str) -> tuple[str, ...]:
        if self._conditions.get(parcel) != "sound":
            return ()
        self._conditions[parcel] = "spoiled"
        return self._spell("spoiled")

    def _spell(self, *events: str) -> tuple[str, ...]:
        cells = self._floor.cells
        places = {name: f"{x},{y}" for (x, y), name in self.lying.items()} | {self.held: "held"}
        parcels, lines = [], []
        for name, dock in sorted(self._addresses.items()):
            condition, place = self._conditions[name], places.get(name, "delivered")
            parcels.append(f"{name}:{dock}:{condition}:{place}")
            if name in places:
                where = "in your hands" if name == self.held else f"at ({place})"
                lines.append(f"Parcel {name} for {dock}, {condition}: {where}.\n")
        for name, wants in self._wants.items():
            lines.append(f"Dock {name} at ({cells[name][0]},{cells[name][1]}) wants {wants}.\n")
        for name, used in self._used.items():
            lines.append(
                f"Copier {name} at ({cells[name][0]},{cells[name][1]}){', used' * used}.\n"
            )
        self.film = "parcels={}\ndocks={}\ncopiers={}\n".format(
            " ".join(parcels),
            " ".join([f"{name}:{wants}" for name, wants in self._wants.items()]),
            " ".join([f"{name}:{used}" for name, used in self._used.items()]),
        )
        self.words = "".join(lines) + (
            f"Delivered {self.delivered} of {len(self._floor.parcels)}, "
            f"{self.delivered_safely} safely.\n"
        )
        self.spoiled = [name for name, state in self._conditions.items() if state == "spoiled"]
        return events
