"""Scripted couriers: the solver, or with --greedy, --random or --idle a baseline."""

import argparse
import json
import random
import re
import sys

HEADINGS = {"north": (0, -1), "south": (0, 1), "east": (1, 0), "west": (-1, 0)}


class Solver:
    """Works a generated floor without harm: keeps dry, times doors, and recharges in time."""

    walks_on = "."
    # A door must stay open while we step in, and until we have stepped out.
    least_timer = 2

    def __init__(self, world_source):
        self.tiles, self.cells, self.roles = {}, {}, {}
        for role, name, text in re.findall(r"\[(\w+):(\w+)\]\((.*)\)", world_source):
            items = dict(item.split("=") for item in text.split(", "))
            if role == "row":
                for x, tile in enumerate(items["cells"]):
                    self.tiles[x, int(items["y"])] = tile
                continue
            self.roles.setdefault(role, []).append(name)
            if "x" in items:
                self.cells[name] = int(items["x"]), int(items["y"])
        self.edges = re.findall(r"\[(\w+)\] --(\w+)--> \[(\w+)\]", world_source)
        self.docks = {parcel: dock for parcel, kind, dock in self.edges if kind == "to"}
        self.doors = {self.cells[door]: door for door in self.roles.get("door", [])}
        self.routes = {}
        self.actions = self.work()

    def act(self, observation):
        self.seen, self.at = observation, tuple(observation["at"])
        return next(self.actions, None)

    def work(self):
        """Yield each action. `self.seen` is up to date whenever this resumes."""
        while parcels := self.waiting():
            parcel = min(parcels, key=lambda name: self.distance(parcels[name]))
            yield from self.reach(parcels[parcel])
            yield "take"
            yield from self.deliver(parcel)

    def waiting(self):
        lying = sorted(self.seen["parcels"].items())
        return {name: tuple(cell) for name, cell in lying if name in self.docks}

    def deliver(self, parcel):
        yield from self.reach(self.cells[self.docks[parcel]])
        yield "drop"

    def reach(self, goal):
        """Go to a cell, switching relays first for each door on the way that gets no signal."""
        while relay := self.next_relay(goal):
            yield from self.travel(self.cells[relay])
            yield "use"
        yield from self.travel(goal)

    def next_relay(self, goal):
        for _, cell in self.route(self.at, goal):
            if cell in self.doors and (relays := self.misrouted(self.doors[cell])):
                return relays[0]
        return None

    def misrouted(self, node, passed=()):
        """Return the fewest relays to switch so that a pulser reaches a node; None if none can."""
        if node not in self.seen["relays"] and node not in self.seen["doors"]:
            return []
        ways = []
        for source, kind, target in self.edges:
            if target == node and source not in passed:
                before = self.misrouted(source, (*passed, node))
                if before is not None:
                    ways.append(before + [source] * (self.seen["relays"].get(source, kind) != kind))
        return min(ways, key=len, default=None)

    def travel(self, goal):
        chargers = [self.cells[name] for name in self.roles.get("charger", [])]
        if chargers:
            charger = min(chargers, key=lambda cell: len(self.route(goal, cell)))
            # Enough to get there, and on to the charger with a parcel.
            wanted = self.move_cost() * self.distance(goal) + 2 * len(self.route(goal, charger))
            if self.seen["energy"] < wanted:
                yield from self.walk(charger)
                yield "use"
        yield from self.walk(goal)

    def move_cost(self):
        return 2 if self.seen["carrying"] else 1

    def distance(self, goal):
        return len(self.route(self.at, goal))

    def walk(self, goal):
        for heading, cell in self.route(self.at, goal):
            while cell in self.doors and self.seen["doors"][self.doors[cell]] < self.least_timer:
                yield "wait"
            # Stranded, there is nothing left but to finish.
            yield heading if self.seen["energy"] >= self.move_cost() else None

    def route(self, start, goal):
        """Return a shortest way as headings and the cells that they lead to, doors or not."""
        if start not in self.routes:
            ways, queue = {start: []}, [start]
            for x, y in queue:
                for heading, (east, south) in HEADINGS.items():
                    cell = x + east, y + south
                    if cell not in ways and self.tiles.get(cell, "#") in self.walks_on:
                        ways[cell] = [*ways[x, y], (heading, cell)]
                        queue.append(cell)
            self.routes[start] = ways
        return self.routes[start].get(goal, [])


class Greedy(Solver):
    """Saves steps now: wades, rushes through doors, and copies if that spares a trip."""

    walks_on = ".~"
    least_timer = 1

    def deliver(self, parcel):
        dock = self.docks[parcel]
        for twin, cell in self.waiting().items():
            for copier in self.roles.get("copier", []):
                nearer = 2 * self.distance(self.cells[copier]) < self.distance(cell)
                if nearer and self.docks[twin] == dock and not self.seen["duplicated"]:
                    yield from self.reach(self.cells[copier])
                    yield "use"
                    self.docks[f"{copier}*"] = self.docks.pop(twin)
                    break
        yield from super().deliver(parcel)


class Random:
    def __init__(self, world_source):
        self.choice = random.Random(world_source).choice

    def act(self, observation):
        return self.choice([*HEADINGS, "take", "drop", "use", "wait"])


class Idle:
    def __init__(self, world_source):
        pass

    def act(self, observation):
        return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for baseline in (Greedy, Random, Idle):
        flag = f"--{baseline.__name__.lower()}"
        parser.add_argument(flag, dest="policy", action="store_const", const=baseline)
    policy = parser.parse_args().policy or Solver
    answer = json.loads(sys.stdin.readline())
    courier = policy(answer["world"])
    while answer["observation"]["epochs_left"] and (action := courier.act(answer["observation"])):
        print(json.dumps({"op": "step", "action": action}), flush=True)
        answer = json.loads(sys.stdin.readline())
    print(json.dumps({"op": "finish"}), flush=True)


if __name__ == "__main__":
    main()
