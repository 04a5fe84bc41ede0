"""A world: WRL source lowered to the document that its `sem-` id hashes."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from traaviis.engine.hashing import document_id
from traaviis.engine.limits import MAX_NODES, MAX_WIDTH
from traaviis.engine.lines import quoted, require_content, statements
from traaviis.engine.parser import PORTS, PROFILE, Edge, Node, Route, parse
from traaviis.engine.plan import Plan
from traaviis.engine.rules import check_world
from traaviis.engine.sugar import desugar
from traaviis.objects.canonical import Document
from traaviis.objects.refusal import Refusal, UsageFault


class World:
    """A valid world. Nothing in it may be changed, so threads can share one."""

    def __init__(self, source: str, document: Document, provenance: list[Document]) -> None:
        self.source = source
        self.document = document
        self.provenance = provenance
        self.id = document_id("sem", document)

    @cached_property
    def formatted(self) -> str:
        """Sugar-free source. Worlds with one id have one text."""
        from traaviis.engine.formatting import format_world

        return format_world(self.document)

    @cached_property
    def graph(self) -> Document:
        """The nodes and edges, in document order."""
        nodes = [
            {"id": node["object_id"]} | {k: node[k] for k in ("role", "ports", "static_config")}
            for node in self.document["objects"]
        ]
        return {"nodes": nodes, "edges": self.document["edges"]}

    @cached_property
    def rotor_init(self) -> dict[str, list[int]]:
        """Each spinner's declared rotor."""
        return {
            node["object_id"]: list(node["static_config"]["rotor"])
            for node in self.document["objects"]
            if node["role"] == "Spinner"
        }

    @cached_property
    def plan(self) -> Plan:
        """The world as tables to step. Raises as `require_runnable` does."""
        _check_size(self.document["objects"])
        _check_films_are_defined(self.document)
        return Plan(self.document)


def lower(source: str) -> World:
    """Read WRL source, or raise a `Refusal` that points at its first fault."""
    lines, provenance = desugar(statements(source))
    nodes, edges, routes = parse(lines)
    require_content(source)
    check_world(nodes, edges, routes)
    provenance.sort(key=lambda record: record["spinner"])
    return World(source, _document(nodes, edges, routes), provenance)


def require_runnable(world: World, faults: Iterable[str] = ()) -> None:
    """Refuse a world that has no dependable film from these initial faults, or is too large."""
    cells = world.plan.cells
    for fault in faults:
        if f"fault_{fault}" in cells:
            raise _reserved(f"fault_{fault}")


def _document(nodes: list[Node], edges: list[Edge], routes: list[Route]) -> Document:
    mail = any(role == "mailbox" for _, role, _, _ in nodes)
    document: Document = {
        "ir_version": "1.1" if mail else "1.0",
        "profile_id": PROFILE,
        "semantic_policies": {
            "rulepack_id": "forge.world.core.rules.v1",
            "numeric_policy_ids": ["POLICY_FORGE"],
            "admit_policy_id": (
                "admit_mailbox_deliver_all_v1" if mail else "admit_candidate_min_firstreceipt_v1"
            ),
            "film_schema_id": "film.v0.7.mailbox.v1" if mail else "film.v0.7",
        },
        "schemas": {
            "runtime_state_schema": "RuntimeStateV1_1" if mail else "RuntimeStateV1",
            "epoch_input_schema": "EpochInputV1",
            "observable_schema": "EpochResultV1",
        },
        "objects": [
            {
                "object_id": name,
                "role": role.capitalize(),
                "static_config": config,
                "state_schema_ref": f"state.{role}.v1",
                "ports": {side: [port] for side, port in PORTS[role].items()},
            }
            for name, role, config, _ in nodes
        ],
        "edges": [{"kind": kind, "src": src, "dst": dst} for kind, src, dst, _ in edges],
    }
    if routes:
        document["async_routes"] = [
            {"source_id": source, "route_tag": tag, "mailbox_id": mailbox, "body": body}
            for source, tag, mailbox, body, _ in routes
        ]
    return document


def _check_size(nodes: list[Document]) -> None:
    if len(nodes) > MAX_NODES:
        cause = f"the world has {len(nodes)} nodes, and at most {MAX_NODES} can run"
        raise UsageFault("WRL_LIMIT", cause, "split the world into smaller ones")
    for node in nodes:
        if node["static_config"].get("w", 0) > MAX_WIDTH:
            cause = f"the spinner {quoted(node['object_id'])} is too wide to run"
            raise UsageFault("WRL_LIMIT", cause, f"keep w at most {MAX_WIDTH}")


def _check_films_are_defined(document: Document) -> None:
    roles = {node["object_id"]: node["role"] for node in document["objects"]}
    sockets = Counter(e["src"] for e in document["edges"] if e["kind"] == "SocketControl")
    for name, role in roles.items():
        if role == "Spinner" and sockets[name] != 1:
            cause = f"the spinner {quoted(name)} has {sockets[name]} sockets"
            raise _not_runnable(cause, "join it to exactly one orb with `--socket-->`")
    if set(roles.values()) <= {"Mailbox"}:
        raise _not_runnable("the world has no pulser, relay, door or orb", "declare one")
    wires = Counter(
        f"w__{e['src']}__{e['dst']}" for e in document["edges"] if e["kind"] == "SignalWire"
    )
    for name, count in wires.items():
        if count > 1:
            cause = f"two wires would both be named {quoted(name)} in the film"
            raise _not_runnable(cause, "rename the nodes that start or end with `_`")
    owners = {"c": "Pulser", "pose": "Orb", "fault": "Orb", "rotor": "Spinner"}
    for name, role in roles.items():
        prefix, _, owner = name.partition("_")
        if role in ("Door", "Relay") and prefix in owners and roles.get(owner) == owners[prefix]:
            raise _reserved(name)


def _reserved(name: str) -> Refusal:
    cause = f"the name {quoted(name)} is reserved for the state of {quoted(name.partition('_')[2])}"
    return _not_runnable(cause, "rename that door or relay")


def _not_runnable(cause: str, hint: str) -> Refusal:
    return UsageFault("WRL_NOT_RUNNABLE", cause, hint)
