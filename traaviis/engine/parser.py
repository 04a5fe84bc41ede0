"""Plain lines to the nodes, edges and routes that they declare."""

import re

from traaviis.engine.lines import Line, quoted
from traaviis.objects.canonical import Document

PROFILE = "forge.world.core.v1"

PORTS: dict[str, dict[str, str]] = {
    "pulser": {"out": "sig_out"},
    "relay": {"in": "sig_in", "out": "sig_out"},
    "door": {"in": "sig_in"},
    "spinner": {"in": "sig_in", "out": "socket"},
    "orb": {"in": "pose"},
    "mailbox": {},
}
EDGE_KINDS = {"sig": "SignalWire", "socket": "SocketControl"}

_EXAMPLES = {
    "pulser": "(every 2, phase 1) or (once at 3)",
    "spinner": "(w=16, n=8, rotor=256.0.0.0)",
    "mailbox": "(w=8, cap=2){}",
}

_END = r"\[(?:\w++:)?(\w++)\]"
_ITEMS = r"(?:\(([^)]*+)\))?"
_NODE = re.compile(rf"\[(\w++):(\w++)\]\s*+{_ITEMS}\s*+(?:\{{([^}}]*+)\}})?")
_EDGE = re.compile(rf"{_END}\s*+--(\w++)-->\s*+{_END}")
_ROUTE = re.compile(rf"{_END}\s*+~~(\w++)~~>\s*+{_END}\s*+{_ITEMS}")
_RUN_INPUT = re.compile(r"periods\b|\[epoch:")

type Node = tuple[str, str, Document, Line]  # id, role, static config
type Edge = tuple[str, str, str, Line]  # kind, source, target
type Route = tuple[str, str, str, list[int], Line]  # source, tag, mailbox, body


def parse(lines: list[Line]) -> tuple[list[Node], list[Edge], list[Route]]:
    """Read every line, and return what they declare in the order of the hashed document."""
    for line in lines:
        if _RUN_INPUT.match(line.text):
            cause = "a world cannot hold the inputs of a run"
            raise line.refusal("WORLD_SOURCE_HAS_SCENARIO", cause, "move them to a scenario file")
    nodes, edges, routes = [], [], []
    profile = None
    for line in lines:
        if line.text.startswith("profile "):
            profile = line
        elif "~~" in line.text:
            routes.append(_route(line))
        elif "-->" in line.text:
            edges.append(_edge(line))
        else:
            nodes.append(_node(line))
    if profile and (name := profile.text.split()[1]) != PROFILE:
        cause = f"unknown profile {quoted(name)}"
        raise profile.refusal("UNSUPPORTED_FEATURE", cause, f"write `profile {PROFILE}`", name)
    nodes.sort(key=lambda node: node[0])
    edges.sort(key=lambda edge: edge[:3])
    routes.sort(key=lambda route: route[:3])
    return nodes, edges, routes


def _read(pattern: re.Pattern[str], line: Line, what: str, hint: str) -> re.Match[str]:
    found = pattern.fullmatch(line.text)
    if not found:
        cause = f"cannot read {quoted(line.written.strip())} as {what}"
        raise line.refusal("UNSUPPORTED_FEATURE", cause, hint)
    return found


def _route(line: Line) -> Route:
    hint = "write `[pulser] ~~tag~~> [mailbox] (body=1.2.3.4)`"
    source, tag, mailbox, items = _read(_ROUTE, line, "a route", hint).groups()
    values, flags = _items(items)
    if flags or set(values) != {"body"}:
        raise line.refusal("UNSUPPORTED_FEATURE", "a route takes `body` and no other item", hint)
    body = [
        line.integer(lane, "a body lane", "UNSUPPORTED_FEATURE")
        for lane in values["body"].split(".")
    ]
    return source, tag, mailbox, body, line


def read_edge(line: Line, hint: str = "write `[a] --kind--> [b]`") -> tuple[str, str, str]:
    """Return an edge's source, tag and target, as every profile spells them."""
    source, tag, target = _read(_EDGE, line, "an edge", hint).groups()
    return source, tag, target


def read_node(line: Line) -> tuple[str, str, dict[str, str], set[str], str | None]:
    """Return a node's role and name, its items with values and without, and its ports."""
    hint = "write a node as `[role:name](items)`, and start a comment with `;`"
    role, name, items, ports = _read(_NODE, line, "a node", hint).groups()
    return role, name, *_items(items), ports


def _edge(line: Line) -> Edge:
    hint = "write `[a] --sig--> [b]` or `[spinner] --socket--> [orb]`"
    source, tag, target = read_edge(line, hint)
    if tag not in EDGE_KINDS:
        raise line.refusal("UNSUPPORTED_FEATURE", f"unknown edge {quoted(tag)}", hint, f"--{tag}")
    return EDGE_KINDS[tag], source, target, line


def _node(line: Line) -> Node:
    role, name, values, flags, ports = read_node(line)
    if role not in PORTS:
        hint = f"use one of {', '.join(PORTS)}"
        raise line.refusal("UNSUPPORTED_FEATURE", f"unknown role {quoted(role)}", hint, role)
    expected = PORTS[role].values()
    if (ports is not None and set(_commas(ports)) != set(expected)) or (
        ports is None and role == "mailbox"
    ):
        spelled = "{" + ", ".join(expected) + "}"
        cause = f"the ports of this {role} must be written {spelled}"
        raise line.refusal("PORT_SIGNATURE", cause, f"end the line with {spelled}", "{")
    return name, role, _config(line, role, values, flags), line


def _config(line: Line, role: str, values: dict[str, str], flags: set[str]) -> Document:
    def require(code: str, *keys: str) -> None:
        for key in keys:
            if key not in values:
                hint = f"write {_EXAMPLES[role]}"
                raise line.refusal(code, f"this {role} lacks `{key}`", hint, "(")

    def numbers(*keys: str) -> Document:
        return {key: line.integer(values[key], key) for key in keys}

    if role == "pulser":
        mode = values.get("mode", "periodic")
        if mode not in ("periodic", "once"):
            cause = f"unknown clock mode {quoted(mode)}"
            raise line.refusal("UNSUPPORTED_FEATURE", cause, "use periodic or once", "mode")
        keys = ("epoch",) if mode == "once" else ("period", "phase")
        require("BAD_CLOCK", *keys)
        return {"clock": [mode, *numbers(*keys).values()]}
    if role == "spinner":
        require("UNSUPPORTED_FEATURE", "w", "n", "rotor")
        return numbers("w", "n") | {
            "rotor": [line.integer(lane, "a rotor lane") for lane in values["rotor"].split(".")],
            "configurable": "configurable" in flags or values.get("configurable") == "true",
        }
    if role == "mailbox":
        require("UNSUPPORTED_FEATURE", "w", "cap")
        return numbers("w", "cap")
    return {}


def _items(text: str | None) -> tuple[dict[str, str], set[str]]:
    values, flags = {}, set()
    for item in _commas(text or ""):
        key, equals, value = item.partition("=")
        if equals:
            values[key.strip()] = value.strip()
        else:
            flags.add(item)
    return values, flags


def _commas(text: str) -> list[str]:
    return [item for part in text.split(",") if (item := part.strip())]
