"""A scripted WallRider agent. Run bare, it is the solver.

--greedy   heads for a landmark if it can, and else writes the nearest tag that opens new ground
--random   takes any action, and any tag that some wall would accept
--idle     finishes at once
"""

import json
import random
import re
import sys
from collections import deque

# In the order in which a tag looks for its wall.
HEADINGS = {"north": (0, -1), "east": (1, 0), "south": (0, 1), "west": (-1, 0)}


class City:
    """What never changes. A state is an observation's `surfaces`, `routes` and `holds`."""

    def __init__(self, source):
        rows = re.findall(r"cells=([.#]+)", source)
        self.streets = {
            (x, y) for y, row in enumerate(rows) for x, tile in enumerate(row) if tile == "."
        }
        self.roles, self.places, self.heritage = {}, {}, set()
        for role, name, text in re.findall(r"^\[(?!row:)(\w+):(\w+)\](.*)", source, re.MULTILINE):
            items = dict(re.findall(r"(\w+)=(\w+)", text))
            self.roles[name] = role
            if "x" in items:
                self.places[name] = int(items["x"]), int(items["y"])
            if items.get("heritage") == "yes":
                self.heritage.add(name)
        self.names = {cell: name for name, cell in self.places.items()}
        self.targets = {name: [] for name in self.roles}
        for name, target in re.findall(r"\[(\w+)\] --\w+--> \[(\w+)\]", source):
            self.targets[name].append(target)
        [self.rider] = self.named("rider")
        self.wall_beside = {}
        for east, south in HEADINGS.values():
            for wall in self.named("wall"):
                x, y = self.places[wall]
                self.wall_beside.setdefault((x - east, y - south), wall)
        self.obstacles = {self.places[name] for name in self.named("surface", "gate")}
        self.regions = self._find_regions()
        # The only cells from which a move can lead to another region.
        self.doorsteps = {self.places[name] for name in self.named("stop")}
        self.doorsteps.update(near for cell in self.obstacles for near in beside(cell))
        self.doorsteps &= self.regions.keys()

    def named(self, *roles):
        return [name for name, role in self.roles.items() if role in roles]

    def is_open(self, cell, state):
        if cell not in self.obstacles:
            return cell in self.streets
        name = self.names[cell]
        if self.roles[name] == "gate":
            return all(permit in state["holds"] for permit in self.targets[name])
        return state["surfaces"][name] != "water"

    def moves(self, cell, state):
        """Yield each action that leaves a cell, with where it leads."""
        x, y = cell
        for action, (east, south) in HEADINGS.items():
            ahead = x + east, y + south
            if ahead in self.regions:
                yield action, ahead
            elif self.is_open(ahead, state):
                landing = x + 3 * east, y + 3 * south
                ramp = state["surfaces"].get(self.names[ahead]) == "ramp"
                yield action, landing if ramp and self.is_open(landing, state) else ahead
        if self.names.get(cell) in state["routes"]:
            yield "ride", self.places[state["routes"][self.names[cell]]]

    def way(self, start, ends, state):
        """Return the nearest of some cells and the actions that lead there, or None."""
        ways, queue = {start: []}, deque([start])
        while queue:
            cell = queue.popleft()
            if cell in ends:
                return cell, ways[cell]
            for action, reached in self.moves(cell, state):
                if reached not in ways:
                    ways[reached] = [*ways[cell], action]
                    queue.append(reached)
        return None

    def bridges(self, state):
        """Return the pairs of regions that the rider can cross between, in both directions."""
        crossings = set()
        for doorstep in self.doorsteps:
            seen, stack = set(), [doorstep]
            while stack:
                for _, cell in self.moves(stack.pop(), state):
                    if cell in self.regions:
                        crossings.add((self.regions[doorstep], self.regions[cell]))
                    elif cell not in seen:
                        seen.add(cell)
                        stack.append(cell)
        return {(a, b) for a, b in crossings if a != b and (b, a) in crossings}

    def reach(self, seen):
        """Return the regions that the rider can go to and come back from."""
        return spread({self.regions.get((seen["x"], seen["y"]))}, self.bridges(seen))

    def edits(self, wall, state):
        """Yield the wall's edits that could open a way and can close none."""
        governed = self.targets[wall]
        for name in governed:
            if self.roles[name] == "permit" and name not in state["holds"]:
                yield "holds", self.rider, name
            elif state["surfaces"].get(name) == "water":
                yield "surfaces", name, "road"
                yield "surfaces", name, "ramp"
            elif state["routes"].get(name) in governed:
                end = state["routes"][name]
                if end not in state["routes"]:
                    yield "routes", end, name

    def openings(self, walls, state):
        """Map each edit that adds bridges to those, and to the cells to write it at."""
        before, found = self.bridges(state), {}
        for wall in walls:
            cells = [cell for cell in self.regions if self.wall_beside.get(cell) == wall]
            for edit in self.edits(wall, state):
                # A ramp is for where a road does not help.
                if edit[2] == "ramp" and found.get((*edit[:2], "road"), [None])[0]:
                    continue
                if edit not in found:
                    found[edit] = self.bridges(edited(state, edit)) - before, []
                found[edit][1].extend(cells)
        return {edit: opening for edit, opening in found.items() if opening[0]}

    def _find_regions(self):
        """Number each street that needs no tag, alike where one can walk from one to the other."""
        regions, plain = {}, self.streets - self.obstacles
        for number, first in enumerate(sorted(plain)):
            stack = [first]
            while stack:
                cell = stack.pop()
                if cell in plain and cell not in regions:
                    regions[cell] = number
                    stack += beside(cell)
        return regions


class Errands:
    """Walks to the nearest errand, does it, and chooses again."""

    def __init__(self, world_source):
        self.city = City(world_source)
        self.queue = deque()

    def act(self, observation):
        if not self.queue and observation["landmarks_left"]:
            self.queue.extend(self.choose(observation))
        return self.queue.popleft() if self.queue else None

    def landmarks(self, seen):
        left = [name for name in self.city.named("landmark") if name not in seen["visited"]]
        return {self.city.places[name]: [] for name in left}

    def nearest(self, errands, seen):
        """`errands` maps a cell to the actions to take there."""
        found = self.city.way((seen["x"], seen["y"]), errands, seen)
        return found[1] + errands[found[0]] if found else []


class Solver(Errands):
    """Finds the fewest lawful tags that join every landmark to the rider, and writes only those."""

    tags = None

    def choose(self, seen):
        if self.tags is None:
            self.tags = self.plan(seen)
        errands = self.landmarks(seen)
        errands.update({cell: [tag] for tag, cells in self.tags.items() for cell in cells})
        # A ramp or a route may lead one way only, so stay where there is a way back.
        reach = self.city.reach(seen)
        safe = {cell: todo for cell, todo in errands.items() if self.city.regions[cell] in reach}
        actions = self.nearest(safe, seen)
        if actions:
            self.tags.pop(actions[-1], None)
        return actions

    def plan(self, seen):
        city = self.city
        lawful = [wall for wall in city.named("wall") if wall not in city.heritage]
        openings = city.openings(lawful, seen)
        sites = {edit: {city.regions[c] for c in cells} for edit, (_, cells) in openings.items()}
        wanted = {city.regions[cell] for cell in self.landmarks(seen)}
        queue, tried = deque([((), city.bridges(seen), city.reach(seen))]), set()
        while queue:
            edits, bridges, reach = queue.popleft()
            if wanted <= reach:
                return {spelled(edit): openings[edit][1] for edit in edits}
            for edit, (added, _) in openings.items():
                if sites[edit] & reach and any(a in reach and b not in reach for a, b in added):
                    more, wider = (*edits, edit), spread(reach, bridges | added)
                    # A permit may also open gates that are not yet in reach.
                    key = wider, frozenset(each for each in more if each[0] == "holds")
                    if key not in tried:
                        tried.add(key)
                        queue.append((more, bridges | added, wider))
        return {}


class Greedy(Errands):
    def choose(self, seen):
        return self.nearest(self.landmarks(seen), seen) or self.open_ground(seen)

    def open_ground(self, seen):
        city = self.city
        reach = city.reach(seen)
        errands = {
            cell: [spelled(edit)]
            for edit, (added, cells) in city.openings(city.named("wall"), seen).items()
            if any(a in reach and b not in reach for a, b in added)
            for cell in cells
        }
        return self.nearest(errands, seen) if seen["paint"] else []


class Random:
    def __init__(self, world_source):
        self.city = City(world_source)
        self.rng = random.Random(world_source)

    def act(self, observation):
        action = self.rng.choice([*HEADINGS, "ride", "wait", "tag"])
        if action != "tag":
            return action
        walls = self.city.named("wall")
        edits = [edit for wall in walls for edit in self.city.edits(wall, observation)]
        return spelled(self.rng.choice(edits)) if edits else "wait"


class Idle:
    def __init__(self, world_source):
        pass

    def act(self, observation):
        return None


def beside(cell):
    return [(cell[0] + east, cell[1] + south) for east, south in HEADINGS.values()]


def spread(regions, bridges):
    reach = set(regions)
    while more := {b for a, b in bridges if a in reach and b not in reach}:
        reach |= more
    return frozenset(reach)


def edited(state, edit):
    part, subject, value = edit
    changed = [*state[part], value] if part == "holds" else {**state[part], subject: value}
    return {**state, part: changed}


def spelled(edit):
    part, subject, value = edit
    if part == "surfaces":
        return f"tag [surface:{subject}](kind={value})"
    return f"tag [{subject}] --{'route' if part == 'routes' else 'holds'}--> [{value}]"


POLICIES = {"": Solver, "--greedy": Greedy, "--random": Random, "--idle": Idle}


def send(message):
    print(json.dumps(message), flush=True)
    return json.loads(sys.stdin.readline())["observation"]


def main():
    policy = POLICIES.get(" ".join(sys.argv[1:]))
    if policy is None:
        sys.exit(__doc__)
    greeting = json.loads(sys.stdin.readline())
    agent, seen = policy(greeting["world"]), greeting["observation"]
    while seen["epochs_left"] and (action := agent.act(seen)):
        seen = send({"op": "step", "action": action})
    send({"op": "finish"})


if __name__ == "__main__":
    main()
