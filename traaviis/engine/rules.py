"""What a parsed world must satisfy to have an id."""

from collections import Counter

from traaviis.engine.limits import MAX_BATCH, MAX_MAILBOX_WIDTH, MAX_ROUTES
from traaviis.engine.lines import Line, quoted
from traaviis.engine.parser import PORTS, Edge, Node, Route
from traaviis.objects.canonical import Document

_EDGE_PORTS = {"SignalWire": ("sig_out", "sig_in"), "SocketControl": ("socket", "pose")}


def check_world(nodes: list[Node], edges: list[Edge], routes: list[Route]) -> None:
    """Raise the first refusal, taking nodes, edges, conflicts and routes in that order."""
    declared: dict[str, Node] = {}
    for node in nodes:
        name, role, config, line = node
        _check_name(line, name)
        if name in declared:
            cause = f"{quoted(name)} is already declared on line {declared[name][3].number}"
            raise line.refusal("DUPLICATE_ID", cause, "rename one of them", f"{name}]")
        _check_config(line, role, config)
        declared[name] = node
    for edge in edges:
        _check_edge(declared, edge)
    _check_conflicts(edges)
    _check_routes(declared, routes)
    _check_route_budget(declared, routes)


def _check_name(line: Line, name: str) -> None:
    if not name.isascii() or "__" in name:
        hint = "use ASCII letters, digits and single underscores"
        raise line.refusal("UNSUPPORTED_FEATURE", f"{quoted(name)} is not a legal name", hint, name)


def _check_config(line: Line, role: str, config: Document) -> None:
    if role == "pulser":
        match config["clock"]:
            case ["periodic", period, phase] if not 0 <= phase < period:
                hint = "keep period >= 1 and 0 <= phase < period"
                raise line.refusal("CLOCK_RANGE", "the period or phase is out of range", hint, "(")
            case ["once", epoch] if epoch < 0:
                raise line.refusal("CLOCK_RANGE", "the epoch is negative", "use 0 or more", "(")
    elif role == "spinner":
        if config["w"] < 1 or not 0 <= config["n"] <= config["w"]:
            hint = "keep w >= 1 and 0 <= n <= w"
            raise line.refusal("NUMERIC_RANGE", "w or n is out of range", hint, "(")
        _check_lanes(line, "rotor", config["rotor"], config["w"])
    elif role == "mailbox" and (not 1 <= config["w"] <= MAX_MAILBOX_WIDTH or config["cap"] < 1):
        hint = f"keep 1 <= w <= {MAX_MAILBOX_WIDTH} and cap >= 1"
        raise line.refusal("NUMERIC_RANGE", "w or cap is out of range", hint, "(")


def _check_lanes(line: Line, key: str, lanes: list[int], width: int) -> None:
    if len(lanes) != 4 or any(lane < 0 or lane.bit_length() > width for lane in lanes):
        cause = f"the {key} is not four lanes in [0, 2^{width})"
        hint = "write four unsigned lanes that fit, such as 1.0.0.0, or raise w"
        raise line.refusal("NUMERIC_RANGE", cause, hint, key)


def _endpoint(declared: dict[str, Node], line: Line, name: str) -> Node:
    if name not in declared:
        hint = "declare it, or correct the name"
        raise line.refusal("UNKNOWN_ENDPOINT", f"no node is named {quoted(name)}", hint, f"{name}]")
    return declared[name]


def _check_edge(declared: dict[str, Node], edge: Edge) -> None:
    kind, source, target, line = edge
    ends = [_endpoint(declared, line, name) for name in (source, target)]
    for (name, role, _, _), port in zip(ends, _EDGE_PORTS[kind], strict=True):
        if port not in PORTS[role].values():
            cause = f"the {role} {quoted(name)} has no port {port}"
            hint = (
                "`sig` joins a pulser or relay to a relay, door or spinner; "
                "`socket` joins a spinner to an orb"
            )
            raise line.refusal("ILLEGAL_PORT_PAIR", cause, hint, f"{name}]")


def _check_conflicts(edges: list[Edge]) -> None:
    driven: dict[str, Line] = {}
    for _, _, target, line in edges:
        if target in driven:
            cause = f"{quoted(target)} has another incoming edge, on line {driven[target].number}"
            raise line.refusal("CONTROLLER_CONFLICT", cause, "remove one of them", f"{target}]")
        driven[target] = line


def _check_routes(declared: dict[str, Node], routes: list[Route]) -> None:
    seen = set()
    for source, tag, mailbox, body, line in routes:
        _check_name(line, tag)
        if (source, tag, mailbox) in seen:
            cause = "another route has the same source, tag and mailbox"
            raise line.refusal("DUPLICATE_ROUTE", cause, "give one of them another tag")
        seen.add((source, tag, mailbox))
        clock = _endpoint(declared, line, source)[2].get("clock")
        _, role, config, _ = _endpoint(declared, line, mailbox)
        if not clock or clock[0] != "once" or role != "mailbox":
            cause = "this route does not run from a once-pulser to a mailbox"
            hint = "start it at a pulser with `(once at E)`, and end it at a mailbox"
            raise line.refusal("ILLEGAL_ROUTE_ENDPOINT", cause, hint)
        if clock[1] == 0:
            cause = f"{quoted(source)} is `once at 0`, before the first epoch"
            raise line.refusal("EPOCH_RANGE", cause, "use `once at 1` or later")
        _check_lanes(line, "body", body, config["w"])


def _check_route_budget(declared: dict[str, Node], routes: list[Route]) -> None:
    if len(routes) > MAX_ROUTES:
        cause = f"the world has {len(routes)} routes"
        raise routes[MAX_ROUTES][4].refusal("ROUTE_BUDGET", cause, f"keep at most {MAX_ROUTES}")
    sends: Counter[int] = Counter()
    for source, _, _, _, line in routes:
        epoch = declared[source][2]["clock"][1]
        sends[epoch] += 1
        if sends[epoch] > MAX_BATCH:
            cause = f"over {MAX_BATCH} routes send in one epoch"
            raise line.refusal("ROUTE_BATCH_OVERFLOW", cause, "move some to another epoch")
