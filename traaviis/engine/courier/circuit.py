"""Pulsers, relays and doors: the part of the floor that moves by itself."""

from functools import lru_cache
from typing import NamedTuple

from traaviis.engine.grid.world import GridWorld

_REMEMBERED_STATES = 512


class Signals:
    """One state of a circuit, with its film and its words. It is never changed."""

    __slots__ = ("film", "key", "lit", "open", "settings", "timers", "words")

    def __init__(self, circuit: Circuit, key: Key) -> None:
        self.key = key
        self.settings = dict(zip(circuit.relays, key.settings, strict=True))
        self.lit = key.lit
        self.timers = dict(zip(circuit.holds, key.timers, strict=True))
        self.open = tuple([door for door, timer in self.timers.items() if timer])
        relays = [(name, kind, name in key.lit) for name, kind in self.settings.items()]
        self.film = "relays={}\ndoors={}\n".format(
            " ".join([f"{name}:{kind}:{lit:d}" for name, kind, lit in relays]),
            " ".join([f"{name}:{timer}" for name, timer in self.timers.items()]),
        )
        labels = circuit.labels
        lines = [f"{labels[n]} set to {kind}{', lit' * lit}.\n" for n, kind, lit in relays]
        lines += [
            f"{labels[name]} open, timer {timer}.\n" if timer else f"{labels[name]} shut.\n"
            for name, timer in self.timers.items()
        ]
        self.words = "".join(lines)


class Key(NamedTuple):
    """All that can change in a circuit, each part in name order."""

    settings: tuple[str, ...]
    lit: tuple[str, ...]
    timers: tuple[int, ...]


# The next state, and each door that opened or closed on the way, with that event.
type Tick = tuple[Signals, tuple[tuple[str, str], ...]]


class Circuit:
    def __init__(self, world: GridWorld) -> None:
        self._wires: dict[tuple[str, str], list[str]] = {}
        for kind, source, target in world.edges:
            self._wires.setdefault((source, kind), []).append(target)
        self.clocks = [(n, c["period"], c["phase"]) for n, _, c in world.of_role("pulser")]
        self.relays = {name: config["set"] for name, _, config in world.of_role("relay")}
        self.holds = {name: config["hold"] for name, _, config in world.of_role("door")}
        self.labels = {
            name: f"Relay {name} at ({c['x']},{c['y']}), sig to {self._targets(name, 'sig')}, "
            f"alt to {self._targets(name, 'alt')}:"
            for name, _, c in world.of_role("relay")
        } | {
            name: f"Door {name} at ({c['x']},{c['y']}), hold {c['hold']}:"
            for name, _, c in world.of_role("door")
        }
        self.pulser_words = "".join(
            f"Pulser {name}, period {period}, phase {phase}, to {self._targets(name, 'sig')}.\n"
            for name, period, phase in self.clocks
        )
        # Left alone a circuit goes round a few states, so most ticks have been seen before.
        self._state = lru_cache(_REMEMBERED_STATES)(lambda key: Signals(self, key))
        self.tick = lru_cache(_REMEMBERED_STATES)(self._tick)
        self.start = self._state(Key(tuple(self.relays.values()), (), (0,) * len(self.holds)))

    def switched(self, signals: Signals, relay: str) -> Signals:
        settings = signals.settings | {relay: "alt" if signals.settings[relay] == "sig" else "sig"}
        return self._state(signals.key._replace(settings=tuple(settings.values())))

    def _tick(self, signals: Signals, *fired: str) -> Tick:
        senders = [(pulser, "sig") for pulser in fired]
        senders += [(relay, signals.settings[relay]) for relay in signals.lit]
        reached = {target for sender in senders for target in self._wires.get(sender, ())}
        timers, changes = [], []
        for door, before in signals.timers.items():
            after = self.holds[door] if door in reached else before and before - 1
            timers.append(after)
            if bool(after) != bool(before):
                changes.append((door, "opened" if after else "closed"))
        lit = tuple([relay for relay in self.relays if relay in reached])
        return self._state(Key(signals.key.settings, lit, tuple(timers))), tuple(changes)

    def _targets(self, source: str, kind: str) -> str:
        return " and ".join(self._wires.get((source, kind), ["nothing"]))
