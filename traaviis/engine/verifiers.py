"""The three ways to compute a run's films. They must agree byte for byte."""

from collections.abc import Iterator
from importlib.util import find_spec

from traaviis.engine.fold import Fold
from traaviis.engine.scenario import check_scenario
from traaviis.engine.world import World, require_runnable
from traaviis.objects.canonical import Document

NAMES = ("reference", "native", "oracle")

_NO_WASMTIME = "wasmtime is not installed: run `pip install wasmtime`"


class NotApplicable(Exception):
    """The world lies outside a verifier's domain. The message says why."""


class Unavailable(Exception):
    """A verifier cannot load on this machine. The message says why."""


def availability(name: str) -> str | None:
    """Return the reason that a verifier cannot load, or None. Nothing heavy is imported."""
    _require_known(name)
    return _NO_WASMTIME if name == "native" and not find_spec("wasmtime") else None


def films(name: str, world: World, scenario: Document) -> Iterator[str]:
    """Return each epoch's film. Every refusal is raised by this call, before the first film."""
    _require_known(name)
    check_scenario(world, scenario)
    faults = scenario["initial_runtime"]["numeric_faults"]
    require_runnable(world, faults)
    batches = [epoch["claims"] for epoch in scenario["epochs"]]
    if name == "native":
        return _native(world, faults, batches)
    if name == "oracle":
        return _oracle(world, faults, batches)
    return map(Fold(world, faults).step, batches)


def _native(world: World, faults: list[str], batches: list[list[Document]]) -> Iterator[str]:
    if reason := availability("native"):
        raise Unavailable(reason)
    from traaviis.engine.native import Machine

    return Machine(world.plan, set(faults)).films(batches)


def _oracle(world: World, faults: list[str], batches: list[list[Document]]) -> Iterator[str]:
    from traaviis.engine.oracle import Oracle, outside_domain

    if reason := outside_domain(world.graph):
        raise NotApplicable(reason)
    return Oracle(world.graph, world.document.get("async_routes", []), faults).films(batches)


def _require_known(name: str) -> None:
    if name not in NAMES:
        raise ValueError(f"no verifier is named {name!r}")
