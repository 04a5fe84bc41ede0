"""A world's document, written back as sugar-free source."""

from traaviis.engine.parser import EDGE_KINDS
from traaviis.objects.canonical import Document

_TAGS = {kind: tag for tag, kind in EDGE_KINDS.items()}


def format_world(document: Document) -> str:
    """Return the one text of this document, which lowers to it again."""
    paragraphs = [
        [f"profile {document['profile_id']}"],
        [_node(node) for node in document["objects"]],
        [f"[{e['src']}] --{_TAGS[e['kind']]}--> [{e['dst']}]" for e in document["edges"]],
        [_route(route) for route in document.get("async_routes", ())],
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines) + "\n"


def _node(node: Document) -> str:
    ports = ", ".join(port for side in node["ports"].values() for port in side)
    return f"[{node['role'].lower()}:{node['object_id']}]{_items(node['static_config'])}{{{ports}}}"


def _items(config: Document) -> str:
    match config:
        case {"clock": ["periodic", period, phase]}:
            return f"(mode=periodic, period={period}, phase={phase})"
        case {"clock": ["once", epoch]}:
            return f"(mode=once, epoch={epoch})"
        case {"w": w, "n": n, "rotor": rotor, "configurable": configurable}:
            flag = ", configurable" if configurable else ""
            return f"(w={w}, n={n}, rotor={'.'.join(map(str, rotor))}{flag})"
        case {"w": w, "cap": cap}:
            return f"(w={w}, cap={cap})"
    return ""


def _route(route: Document) -> str:
    body = ".".join(map(str, route["body"]))
    return f"[{route['source_id']}] ~~{route['route_tag']}~~> [{route['mailbox_id']}] (body={body})"
