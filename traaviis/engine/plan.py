"""The lowered plan: a runnable world as flat tables, with every name resolved to an index.

Doors, relays and wires are all *cells* of two bits, `cur` and `next`. In a step, each cell and
each spinner reads one *signal*: the constant 0, then one per pulser, then each cell's `next`.
"""

from collections import defaultdict

from traaviis.objects.canonical import Document

type Lanes = tuple[int, ...]

SILENCE = 0
_LONE_ORB_SHAPE = (8, 4)


class Pulser:
    """A clock. With a period of 0 it fires once, and `phase` is that epoch."""

    def __init__(self, name: str, config: Document) -> None:
        mode, *numbers = config["clock"]
        self.name = name
        self.period: int = numbers[0] if mode == "periodic" else 0
        self.phase: int = numbers[-1]


class Spinner:
    """Turns the orb numbered `orb` whenever the signal numbered `feed` is 1."""

    def __init__(self, name: str, config: Document, feed: int, orb: int) -> None:
        self.name = name
        self.width: int = config["w"]
        self.fraction: int = config["n"]
        self.rotor: Lanes = tuple(config["rotor"])
        self.configurable: bool = config["configurable"]
        self.feed = feed
        self.orb = orb


class Orb:
    """A pose, in the number format of its spinner."""

    def __init__(self, name: str, spinner: Spinner | None) -> None:
        self.name = name
        self.controller = spinner.name if spinner else ""
        self.width, self.fraction = (
            (spinner.width, spinner.fraction) if spinner else _LONE_ORB_SHAPE
        )
        self.pose: Lanes = ((1 << self.fraction) % (1 << self.width), 0, 0, 0)


class Mailbox:
    """Takes up to `capacity` messages in an epoch."""

    def __init__(self, name: str, config: Document) -> None:
        self.name = name
        self.width: int = config["w"]
        self.capacity: int = config["cap"]


class Plan:
    """Every table is in film order."""

    def __init__(self, document: Document) -> None:
        configs: dict[str, Document] = defaultdict(dict)
        for node in document["objects"]:
            configs[node["role"]][node["object_id"]] = node["static_config"]
        sockets, wires = {}, {}
        for edge in document["edges"]:
            if edge["kind"] == "SocketControl":
                sockets[edge["src"]] = edge["dst"]
            else:
                wires[f"w__{edge['src']}__{edge['dst']}"] = edge

        self.pulsers = [Pulser(*item) for item in configs["Pulser"].items()]
        self.doors = list(configs["Door"])
        self.relays = list(configs["Relay"])
        self.wires = sorted(wires)
        self.cells = _numbered([*self.doors, *self.relays, *self.wires])
        signals = _numbered(["", *configs["Pulser"], *self.cells])
        inputs = {edge["dst"]: signals[name] for name, edge in wires.items()}
        self.feeds = [inputs.get(name, SILENCE) for name in self.doors + self.relays]
        self.feeds += [signals[wires[name]["src"]] for name in self.wires]

        self.spinner_index = _numbered(list(configs["Spinner"]))
        self.orb_index = _numbered(list(configs["Orb"]))
        self.spinners = [
            Spinner(name, config, inputs.get(name, SILENCE), self.orb_index[sockets[name]])
            for name, config in configs["Spinner"].items()
        ]
        controllers = {spinner.orb: spinner for spinner in self.spinners}
        self.orbs = [Orb(name, controllers.get(index)) for name, index in self.orb_index.items()]

        self.mailboxes = [Mailbox(*item) for item in configs["Mailbox"].items()]
        mailbox_index = _numbered(list(configs["Mailbox"]))
        # By epoch: each route's number, mailbox and body.
        self.sends: dict[int, list[tuple[int, int, Lanes]]] = {}
        for number, route in enumerate(document.get("async_routes", ())):
            epoch = configs["Pulser"][route["source_id"]]["clock"][1]
            send = (number, mailbox_index[route["mailbox_id"]], tuple(route["body"]))
            self.sends.setdefault(epoch, []).append(send)


def _numbered(names: list[str]) -> dict[str, int]:
    return {name: index for index, name in enumerate(names)}
