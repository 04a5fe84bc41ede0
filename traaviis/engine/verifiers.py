"""The three ways to compute a run's films. They must agree byte for byte."""

from collections.abc import Iterator

from traaviis.engine.fold import Fold
from traaviis.engine.scenario import check_scenario
from traaviis.engine.world import World, require_runnable
from traaviis.objects.canonical import Document

NAMES = ("reference", "native", "oracle")


class NotApplicable(Exception):
    """The world lies outside a verifier's domain. The message says why."""


class Unavailable(Exception):
    """A verifier cannot load on this machine. The message says why."""


def availability(name: str) -> str | None:
    """Return the reason that a verifier cannot load, or None. Nothing heavy is imported."""
    _require_known(name)
    return "the native verifier is not built" if name == "native" else None


def films(name: str, world: World, scenario: Document) -> Iterator[str]:
    """Return each epoch's film. Every refusal is raised by this call, before the first film."""
    _require_known(name)
    check_scenario(world, scenario)
    faults = scenario["initial_runtime"]["numeric_faults"]
    require_runnable(world, faults)
    batches = [epoch["claims"] for epoch in scenario["epochs"]]
    if name != "reference":
        raise Unavailable(f"the {name} verifier is not built")
    return map(Fold(world, faults).step, batches)


def _require_known(name: str) -> None:
    if name not in NAMES:
        raise ValueError(f"no verifier is named {name!r}")
