"""Scenarios: the inputs of a run, their checks and their `scen-` id."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from traaviis.engine.hashing import document_id
from traaviis.engine.limits import (
    MAX_BATCH,
    MAX_EPOCHS,
    MAX_EVENT_FIELD,
    MAX_INTEGER_BITS,
    MAX_TEXT_CHARACTERS,
    ROUTE_WRITER,
)
from traaviis.engine.world import World
from traaviis.objects.canonical import Document
from traaviis.objects.refusal import Refusal, UsageFault

_VERSION = "scenario.v1"
_SCENARIO_KEYS = {"scenario_version", "world_semantic_id", "initial_runtime", "epochs"}
_EPOCH_KEYS = {"epoch", "label", "claims"}
_CLAIM_KEYS = {"writer_id", "sequence", "operation", "target", "payload"}


def make_scenario(world: World, faults: list[str], batches: list[list[Document]]) -> Document:
    """Return the scenario that gives each epoch one batch of claims. It is not checked."""
    return {
        "scenario_version": _VERSION,
        "world_semantic_id": world.id,
        "initial_runtime": {"numeric_faults": list(faults)},
        "epochs": [
            {"epoch": epoch, "label": "", "claims": list(claims)}
            for epoch, claims in enumerate(batches, 1)
        ],
    }


def default_scenario(world: World) -> Document:
    """Return the seven epochs that a world runs when it is given no scenario."""

    def claim(number: int, target: str, *rotor: int) -> Document:
        return {
            "writer_id": number,
            "sequence": number,
            "operation": "SetRotor" if rotor else "ResetFault",
            "target": target,
            "payload": {"rotor": list(rotor)} if rotor else {},
        }

    script: list[tuple[str, list[Document]]] = [
        ("set rotor = quarter_turn_z (181.0.0.181)", [claim(1, "sp", 181, 0, 0, 181)]),
        ("idle pulse tick", []),
        ("set rotor = 256.0.0.0 (full-scale)", [claim(2, "sp", 256, 0, 0, 0)]),
        ("reset orb fault latch", [claim(3, "ob")]),
        ("set rotor = 128.0.128.0 (mixed)", [claim(4, "sp", 128, 0, 128, 0)]),
        ("idle pulse tick", []),
        (
            "set rotor = 10.0.0.0 + unknown-obj claim",
            [claim(5, "sp", 10, 0, 0, 0), claim(6, "zz", 9, 0, 0, 0)],
        ),
    ]
    scenario = make_scenario(world, ["ob"], [claims for _, claims in script])
    for epoch, (label, _) in zip(scenario["epochs"], script, strict=True):
        epoch["label"] = label
    return scenario


def scenario_id(document: Document) -> str:
    """Return the `scen-` id of a checked scenario."""
    return document_id("scen", hashed_part(document))


def hashed_part(document: Document) -> Document:
    """Return what the id covers: neither labels, the world, nor the order within a batch."""

    def order(claim: Document) -> tuple[object, ...]:
        event = (claim["writer_id"], claim["sequence"])
        return (*event, claim["operation"], claim["target"], claim["payload"].get("rotor", []))

    return {
        "initial_runtime": {
            "numeric_faults": sorted(document["initial_runtime"]["numeric_faults"])
        },
        "epoch_batches": [sorted(epoch["claims"], key=order) for epoch in document["epochs"]],
    }


def check_scenario(world: World, document: object) -> None:
    """Raise a `Refusal` unless the document is a scenario for this world."""
    scenario = _record(document, _SCENARIO_KEYS, "the scenario")
    if scenario["scenario_version"] != _VERSION:
        raise _bad(f"scenario_version must be {_VERSION!r}")
    named = scenario["world_semantic_id"]
    if not isinstance(named, str) or not re.fullmatch("sem-[0-9a-f]{64}", named):
        raise _bad("world_semantic_id must be `sem-` and 64 lowercase hex digits")
    runtime = _record(scenario["initial_runtime"], {"numeric_faults"}, "initial_runtime")
    _check_faults(runtime["numeric_faults"])
    epochs = scenario["epochs"]
    if not isinstance(epochs, list) or not epochs:
        raise _bad("epochs must be a list of at least one epoch")
    check_epoch_count(len(epochs))
    for number, entry in enumerate(epochs, 1):
        epoch = _record(entry, _EPOCH_KEYS, f"epoch {number}")
        if type(epoch["epoch"]) is not int or epoch["epoch"] != number:
            raise _bad(f"epochs must be numbered from 1 without gaps: expected {number}")
        _check_text(epoch["label"], f"the label of epoch {number}", may_be_empty=True)
        check_claims(epoch["claims"], number)
    if named != world.id:
        raise UsageFault(
            "WRL_SCENARIO_WORLD_MISMATCH",
            f"the scenario is for {named}, and this world is {world.id}",
            "set world_semantic_id to this world's id, if the scenario is meant for it",
        )
    if sends := _sends_by_epoch(world):
        for number, epoch in enumerate(epochs, 1):
            check_room_for_routes(epoch["claims"], number, sends[number])


def check_epoch_count(count: int) -> None:
    """Refuse a run that is too long."""
    if count > MAX_EPOCHS:
        raise UsageFault("WRL_LIMIT", f"a run has at most {MAX_EPOCHS} epochs", "shorten the run")


def check_claims(claims: object, epoch: int) -> None:
    """Refuse a batch that no world could take."""
    if not isinstance(claims, list) or len(claims) > MAX_BATCH:
        raise _bad(f"the claims of epoch {epoch} must be a list of at most {MAX_BATCH}")
    for number, entry in enumerate(claims, 1):
        where = f"epoch {epoch}, claim {number}"
        claim = _record(entry, _CLAIM_KEYS, where)
        for key in ("writer_id", "sequence"):
            if type(claim[key]) is not int or not 0 <= claim[key] <= MAX_EVENT_FIELD:
                raise _bad(f"{where}: {key} must be an integer from 0 to {MAX_EVENT_FIELD}")
        _check_text(claim["target"], f"{where}: target")
        if claim["operation"] == "SetRotor":
            _check_rotor(_record(claim["payload"], {"rotor"}, f"{where}: payload")["rotor"], where)
        elif claim["operation"] != "ResetFault":
            raise _bad(f"{where}: operation must be SetRotor or ResetFault")
        elif claim["payload"] != {}:
            raise _bad(f"{where}: the payload of ResetFault must be {{}}")


def check_room_for_routes(claims: list[Document], epoch: int, sends: int) -> None:
    """In a world with routes, refuse a batch that takes their writer or their places."""
    if any(claim["writer_id"] == ROUTE_WRITER for claim in claims):
        cause = f"epoch {epoch}: writer {ROUTE_WRITER} belongs to the world's routes"
        raise UsageFault(
            "WRL_ROUTE_WRITER_RESERVED", cause, f"use a writer_id under {ROUTE_WRITER}"
        )
    if len(claims) + sends > MAX_BATCH:
        cause = f"epoch {epoch}: {len(claims)} claims and {sends} routes are over {MAX_BATCH}"
        raise UsageFault("WRL_EPOCH_BATCH_OVERFLOW", cause, "move a claim to another epoch")


def _sends_by_epoch(world: World) -> Mapping[int, int]:
    routes = world.document.get("async_routes")
    if not routes:
        return {}
    configs = {node["object_id"]: node["static_config"] for node in world.document["objects"]}
    return Counter(configs[route["source_id"]]["clock"][1] for route in routes)


def _check_faults(faults: object) -> None:
    if not isinstance(faults, list):
        raise _bad("numeric_faults must be a list of names")
    for fault in faults:
        _check_text(fault, "each of numeric_faults")
    if len(set(faults)) != len(faults):
        raise _bad("numeric_faults repeats a name")


def _check_rotor(rotor: object, where: str) -> None:
    if not isinstance(rotor, list) or len(rotor) != 4 or set(map(type, rotor)) != {int}:
        raise _bad(f"{where}: rotor must be a list of four integers")
    if max(map(int.bit_length, rotor)) > MAX_INTEGER_BITS:
        cause = f"{where}: a rotor lane has over {MAX_INTEGER_BITS} bits"
        raise UsageFault("WRL_LIMIT", cause, "use a smaller number")


def _check_text(text: object, what: str, *, may_be_empty: bool = False) -> None:
    if not isinstance(text, str) or not (text or may_be_empty):
        raise _bad(f"{what} must be a {'' if may_be_empty else 'non-empty '}string")
    if len(text) > MAX_TEXT_CHARACTERS:
        cause = f"{what} has over {MAX_TEXT_CHARACTERS} characters"
        raise UsageFault("WRL_LIMIT", cause, "shorten it")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise _bad(f"{what} holds a lone surrogate") from None


def _record(value: object, keys: set[str], what: str) -> dict[str, Any]:
    if not isinstance(value, dict) or value.keys() != keys:
        raise _bad(f"{what} must be an object with exactly the keys {', '.join(sorted(keys))}")
    return value


def _bad(cause: str) -> Refusal:
    return UsageFault("WRL_BAD_SCENARIO", cause, f"correct it to the {_VERSION} form and try again")
