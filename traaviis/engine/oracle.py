"""The oracle: a second simulator, which walks the source graph by name.

It is a check on the plan, the step, the arithmetic and the film writer, so it imports none of
them. What it repeats of them, it repeats on purpose.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

from traaviis.engine.oracle_ledger import Ledger
from traaviis.objects.canonical import Document

_PERIOD_BOUND = 10**9
_ONCE_BOUND = 10**6
_POLICY = "policy=forge_motor_widemac_tz_sat_v1,quat4"
_UNITS = "1ijk"
# The unit of the row, times the unit of the column.
_HAMILTON = [
    ["+1", "+i", "+j", "+k"],
    ["+i", "-1", "+k", "-j"],
    ["+j", "-k", "-1", "+i"],
    ["+k", "+j", "-i", "-1"],
]


def outside_domain(graph: Document) -> str | None:
    """Return the reason that the oracle does not apply to a runnable world, or None."""
    incoming = Counter(edge["dst"] for edge in graph["edges"])
    for node in graph["nodes"]:
        if node["role"] == "Spinner" and incoming[node["id"]] != 1:
            return f"the spinner {node['id']} has no incoming wire"
        match node["static_config"].get("clock"):
            case ["periodic", period, _] if period >= _PERIOD_BOUND:
                return f"the pulser {node['id']} has a period of {_PERIOD_BOUND} or more"
            case ["once", epoch] if epoch >= _ONCE_BOUND:
                return f"the pulser {node['id']} fires at {_ONCE_BOUND} or later"
    return None


class Oracle:
    """One run. Lanes are held signed, and each clock is a count down to its next firing."""

    def __init__(self, graph: Document, routes: list[Document], faults: list[str]) -> None:
        self._nodes: dict[str, Document] = defaultdict(dict)
        for node in sorted(graph["nodes"], key=lambda node: node["id"]):
            self._nodes[node["role"]][node["id"]] = node["static_config"]
        self._ledger = Ledger(self._nodes, routes)
        self._driver = {edge["dst"]: edge["src"] for edge in graph["edges"]}
        self._socket = {e["src"]: e["dst"] for e in graph["edges"] if e["kind"] == "SocketControl"}
        # A wire goes by its target, since a node has at most one.
        self._wire_names = sorted(
            (f"w__{edge['src']}__{edge['dst']}", edge["dst"])
            for edge in graph["edges"]
            if edge["kind"] == "SignalWire"
        )
        self._wait = {name: config["clock"][-1] for name, config in self._nodes["Pulser"].items()}
        self._tick()  # The tick numbered 0 is never seen.
        first = self._tick()
        self._wires = {to: (0, int(self._driver[to] in first)) for _, to in self._wire_names}
        self._latches = dict.fromkeys([*self._nodes["Door"], *self._nodes["Relay"]], (0, 0))
        self._rotors = {
            name: _signed(config["rotor"], config["w"])
            for name, config in self._nodes["Spinner"].items()
        }
        self._poses = {}
        for orb in self._nodes["Orb"]:
            w, n = self._shape(orb)
            self._poses[orb] = _signed([2**n % 2**w, 0, 0, 0], w)
        self._faulted = set(faults)

    def films(self, batches: list[list[Document]]) -> Iterator[str]:
        for t, claims in enumerate(batches, 1):
            for operation, target, lanes in self._ledger.settle(t, claims):
                if operation == "SetRotor":
                    self._rotors[target] = _signed(lanes, self._nodes["Spinner"][target]["w"])
                else:
                    self._faulted.discard(target)
            self._advance()
            yield "\n".join(["FILM v0.7", f"t={t}", *self._lines(), *self._ledger.lines(), ""])

    def _shape(self, orb: str) -> tuple[int, int]:
        if orb not in self._driver:
            return 8, 4
        spinner = self._nodes["Spinner"][self._driver[orb]]
        return spinner["w"], spinner["n"]

    def _tick(self) -> set[str]:
        fired = {name for name, wait in self._wait.items() if wait == 0}
        for name, config in self._nodes["Pulser"].items():
            if name in fired and config["clock"][0] == "periodic":
                self._wait[name] = config["clock"][1]
            self._wait[name] -= 1
        return fired

    def _advance(self) -> None:
        sending = self._tick() | {name for name in self._nodes["Relay"] if self._latches[name][1]}
        reached = {to for to, (_, coming) in self._wires.items() if coming}
        for to, (_, coming) in self._wires.items():
            self._wires[to] = (coming, int(self._driver[to] in sending))
        for name, (_, coming) in self._latches.items():
            self._latches[name] = (coming, int(name in reached))
        for spinner in reached & self._rotors.keys():
            self._rotate(self._rotors[spinner], self._socket[spinner])

    def _rotate(self, rotor: list[int], orb: str) -> None:
        w, n = self._shape(orb)
        totals = dict.fromkeys(_UNITS, 0)
        for left, row in zip(rotor, _HAMILTON, strict=True):
            for right, unit in zip(self._poses[orb], row, strict=True):
                totals[unit[1]] += left * right if unit[0] == "+" else -left * right
        scaled = []
        for total in totals.values():
            floor, remainder = divmod(total, 2**n)
            scaled.append(floor + 1 if floor < 0 and remainder else floor)
        bound = 2 ** (w - 1)
        self._poses[orb] = [max(-bound, min(bound - 1, lane)) for lane in scaled]
        if self._poses[orb] != scaled:
            self._faulted.add(orb)

    def _lines(self) -> Iterator[str]:
        for name, config in self._nodes["Spinner"].items():
            w, kind = config["w"], "configurable" if config["configurable"] else "fixed"
            yield (
                f"spinner:{name}:{_POLICY},w={w},n={config['n']},"
                f"rotor={_hex(self._rotors[name], w)},socket={self._socket[name]},config={kind}"
            )
        for name, pose in self._poses.items():
            w, n = self._shape(name)
            yield (
                f"orb:{name}:{_POLICY},w={w},n={n},pose={_hex(pose, w)},"
                f"controller={self._driver.get(name, '')},fault={name in self._faulted:d}"
            )
        for name, config in self._nodes["Pulser"].items():
            clock, done = config["clock"], self._wait[name] < 0
            yield (
                f"pulser:{name}:mode={clock[0]},p={clock[1]},phase={clock[-1]},"
                f"armed=0,done={done:d},nf={-1 if done else self._wait[name] + 1}"
            )
        for name in self._nodes["Door"]:
            yield "door:{}:open={},next_open={}".format(name, *self._latches[name])
        for name in self._nodes["Relay"]:
            yield "relay:{}:cur_out={},next_out={}".format(name, *self._latches[name])
        for name, to in self._wire_names:
            yield "wire:{}:cur={},nxt={}".format(name, *self._wires[to])


def _signed(lanes: list[int], w: int) -> list[int]:
    return [lane - 2**w if lane >= 2 ** (w - 1) else lane for lane in lanes]


def _hex(lanes: list[int], w: int) -> str:
    return ",".join(f"{lane % 2**w:x}".zfill(-(-w // 4)) for lane in lanes)
