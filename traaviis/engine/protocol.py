"""What an engine offers."""

import json
from typing import Literal, NamedTuple, Protocol

from traaviis.objects.canonical import Document


class Check(NamedTuple):
    """What one verifier made of a run: a film hash for each epoch, or why it has none."""

    state: Literal["ran", "not_applicable", "unavailable"]
    films: list[str] | None
    reason: str | None


class Engine(Protocol):
    """Safe to share among threads. Results are remembered and shared, so do not change them.

    A bad source or scenario is refused with a `WRL_*` code or `FORGE_INTERNAL`, and trouble with
    the engine itself with `ENGINE_UNAVAILABLE`. A scenario of None is the default one.
    """

    version: str

    def info(self) -> Document:
        """Describe the engine, and say which verifiers it has."""

    def available(self, name: str) -> bool:
        """Say, without folding anything, whether a verifier can run here."""

    def lower(self, source: str) -> Document:
        """Return a world's id, graph and sugar-free source."""

    def identify(self, source: str) -> str:
        """Return a world's `sem-` id."""

    def run(self, source: str, scenario: Document | None) -> Document:
        """Fold a world, and return a row for each epoch."""

    def scenario_id(self, source: str, scenario: Document | None) -> str:
        """Return the `scen-` id of a scenario that fits this world."""

    def film_texts(self, source: str, scenario: Document | None) -> list[str]:
        """Return the text that each epoch's film hash is taken of."""

    def check(self, name: str, source: str, scenario: Document | None) -> Check:
        """Have one verifier fold a world."""


def run_key(source: str, scenario: Document | None) -> tuple[str, str]:
    """Return what an engine remembers a fold by."""
    return source, json.dumps(scenario, sort_keys=True)
