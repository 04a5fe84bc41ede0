"""A map world: WRL source lowered to the document that its `sem-` id hashes."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from random import Random
from typing import NamedTuple

from traaviis.engine import parser
from traaviis.engine.grid.parts import Drawn, Item, Run
from traaviis.engine.hashing import document_id
from traaviis.engine.lines import Line, quoted
from traaviis.objects.canonical import Document
from traaviis.objects.refusal import Refusal

MAX_SIDE = 64
MAX_NODES = 512
PLACE = {"x": Item(range(MAX_SIDE)), "y": Item(range(MAX_SIDE))}

_NAME = re.compile(r"[A-Za-z0-9_]{1,32}")


@dataclass(frozen=True)
class Profile:
    """A kind of map world: its vocabulary, its two folds and its generator."""

    name: str
    # The rules and the actions, as an agent is told them.
    rules: str
    # The characters that a row may hold.
    tiles: str
    # Each role's items. A role with `x` and `y` stands on the map.
    roles: Mapping[str, Mapping[str, Item]]
    # For each kind of edge, the roles that it may leave and those that it may reach.
    links: Mapping[str, tuple[tuple[str, ...], tuple[str, ...]]]
    # What each character of a picture stands for.
    legend: Mapping[str, str]
    events: tuple[str, ...]
    # Refuses a world that is well formed and breaks a rule of the profile.
    check: Callable[[GridWorld], None]
    # For the events that no loop can repeat: how often each can happen in a world at most.
    milestones: Callable[[GridWorld], Mapping[str, int]]
    start: Callable[[GridWorld], Run]
    # Gives each action's film from the world's document, sharing no code with `start`.
    oracle: Callable[[Document, Iterable[str]], Iterator[str]]
    draw: Callable[[Random, str], Drawn]


def load_profile(package: str) -> Profile:
    profile: Profile = import_module(f"traaviis.engine.{package}").PROFILE
    return profile


class Node(NamedTuple):
    name: str
    role: str
    config: Document


class GridWorld:
    """A valid world. Nothing in it may be changed, so threads can share one."""

    def __init__(self, profile: Profile, lines: list[Line]) -> None:
        self.profile = profile
        self._lines: dict[object, Line] = {}
        statements = [line for line in lines if not line.text.startswith("profile ")]
        self._first = lines[0]
        declared = [line for line in statements if "-->" not in line.text]
        rows = [line for line in declared if line.text.startswith("[row:")]
        self.rows = self._read_rows(rows)
        others = (line for line in declared if not line.text.startswith("[row:"))
        nodes = sorted(map(self._read_node, others))
        # By name, in order.
        self.nodes = {node.name: node for node in nodes}
        # Each as its kind, its source and its target, in order.
        self.edges = sorted({self._read_edge(each) for each in statements if "-->" in each.text})
        profile.check(self)
        self.document: Document = {
            "profile_id": profile.name,
            "rows": self.rows,
            "objects": [
                {"object_id": name, "role": role, "static_config": config}
                for name, role, config in nodes
            ],
            "edges": [{"kind": kind, "src": src, "dst": dst} for kind, src, dst in self.edges],
        }
        self.id = document_id("sem", self.document)

    def of_role(self, role: str) -> list[Node]:
        return [node for node in self.nodes.values() if node.role == role]

    def refusal(self, about: object, cause: str, hint: str) -> Refusal:
        """Point at the line of a node's name or of an edge; at the first line for anything else."""
        return self._lines.get(about, self._first).refusal("BAD_WORLD", cause, hint)

    @cached_property
    def formatted(self) -> str:
        """Sugar-free source. Worlds with one id have one text."""
        paragraphs = [
            [f"profile {self.profile.name}"],
            [f"[row:r{y:02}](y={y:02}, cells={row})" for y, row in enumerate(self.rows)],
            [_spelled(node) for node in self.nodes.values()],
            [f"[{source}] --{kind}--> [{target}]" for kind, source, target in self.edges],
        ]
        return "\n\n".join("\n".join(lines) for lines in paragraphs if lines) + "\n"

    @cached_property
    def graph(self) -> Document:
        nodes = [{"id": n, "role": r, "static_config": c} for n, r, c in self.nodes.values()]
        return {"nodes": nodes, "edges": self.document["edges"]}

    def _read_rows(self, lines: list[Line]) -> list[str]:
        rows: dict[int, str] = {}
        tiles = self.profile.tiles
        for line in lines:
            items = parser.read_node(line)[2]
            y, cells = _value(line, items, "y", PLACE["y"]), items.get("cells", "")
            width = len(next(iter(rows.values()), cells))
            if not 0 < len(cells) == width <= MAX_SIDE or cells.strip(tiles):
                hint = f"give each row the same number of cells, at most {MAX_SIDE}, from {tiles}"
                raise line.refusal("BAD_WORLD", "this row's `cells` do not fit", hint, "cells")
            if y in rows:
                raise line.refusal("DUPLICATE_ID", f"two rows have y={y}", "renumber one", "y=")
            rows[int(y)] = cells
        if gap := min(set(range(max(rows, default=0) + 1)) - rows.keys(), default=-1) + 1:
            hint = f"write it as `[row:r](y={gap - 1}, cells={tiles})`"
            raise self.refusal(None, f"the map has no row {gap - 1}", hint)
        return [rows[y] for y in sorted(rows)]

    def _read_node(self, line: Line) -> Node:
        role, name, items, _, _ = parser.read_node(line)
        if role not in self.profile.roles:
            hint = f"use one of row, {', '.join(self.profile.roles)}"
            raise line.refusal("UNSUPPORTED_FEATURE", f"unknown role {quoted(role)}", hint, role)
        if not _NAME.fullmatch(name):
            hint = "use up to 32 ASCII letters, digits and underscores"
            raise line.refusal("UNSUPPORTED_FEATURE", f"{quoted(name)} is no name", hint, name)
        if self._lines.setdefault(name, line) is not line:
            raise line.refusal("DUPLICATE_ID", f"{name} is declared twice", "rename one", name)
        if len(self._lines) > MAX_NODES:
            raise line.refusal("LIMIT", f"the world has over {MAX_NODES} nodes", "use fewer")
        wanted = self.profile.roles[role]
        config: Document = {key: _value(line, items, key, item) for key, item in wanted.items()}
        if config.get("x", 0) >= len(self.rows[0]) or config.get("y", 0) >= len(self.rows):
            raise line.refusal("BAD_WORLD", f"{name} is off the map", "move it, or add rows", "x=")
        return Node(name, role, config)

    def _read_edge(self, line: Line) -> tuple[str, str, str]:
        source, kind, target = parser.read_edge(line)
        if kind not in self.profile.links:
            hint = f"use one of {', '.join(self.profile.links)}"
            raise line.refusal("UNSUPPORTED_FEATURE", f"unknown edge {quoted(kind)}", hint, kind)
        for name, roles in zip((source, target), self.profile.links[kind], strict=True):
            if name not in self.nodes:
                raise line.refusal("UNKNOWN_ENDPOINT", f"no node is {quoted(name)}", "declare it")
            if self.nodes[name].role not in roles:
                cause = f"`{kind}` cannot join the {self.nodes[name].role} {name} there"
                raise line.refusal("ILLEGAL_PORT_PAIR", cause, f"use a {' or '.join(roles)}", name)
        self._lines[kind, source, target] = line
        return kind, source, target


def _value(line: Line, items: dict[str, str], key: str, item: Item) -> int | str:
    values = item.values
    if isinstance(values, range):
        allowed = f"from {values[0]} to {values[-1]}"
    else:
        allowed = f"one of {', '.join(values)}"
    if key not in items and item.default is not None:
        return item.default
    if key in items:
        value = line.integer(items[key], key) if isinstance(values, range) else items[key]
        if value in values:
            return value
    cause = f"`{key}` is {quoted(items[key]) if key in items else 'missing'}"
    raise line.refusal("BAD_WORLD", cause, f"give `{key}=` a value {allowed}", f"{key}=")


def _spelled(node: Node) -> str:
    items = ", ".join(f"{key}={value}" for key, value in node.config.items())
    return f"[{node.role}:{node.name}]" + (f"({items})" if items else "")
