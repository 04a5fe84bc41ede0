"""A world's verifiers: `goal`, and the three that must each give the sealed film."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from traaviis.engine.engines import Engine
from traaviis.kernel.protocol import Task, Verdict
from traaviis.objects.canonical import Document
from traaviis.objects.documents import WORLD


@dataclass(frozen=True)
class WorldSubmission:
    source: str
    scenario: Document | None
    films: list[str]
    last_observation: Document
    violations: list[str] = field(default_factory=list)
    derived_facts: Document = field(default_factory=dict)


def shortfalls(goal: Document, observed: Any, where: str = "") -> Iterator[tuple[str, object]]:
    """Yield each part of a goal that an observation does not hold, with what it holds instead."""
    for key, wanted in sorted(goal.items()):
        found = observed.get(key) if isinstance(observed, dict) else None
        if isinstance(wanted, dict):
            yield from shortfalls(wanted, found, f"{where}{key}.")
        elif wanted != (list(found) if isinstance(found, tuple) else found):
            yield f"{where}{key}", found


class _OfWorlds:
    def applies(self, task: Task) -> bool:
        return task.spec.substrate_profile == WORLD

    def check_fixture(self, task: Task) -> Verdict | None:
        return None


class GoalVerifier(_OfWorlds):
    version = "traaviis.goal-impl.v1"

    def verify(self, task: Task, submission: WorldSubmission) -> Verdict:
        assert task.spec.world
        unmet = shortfalls(task.spec.world.goal, submission.last_observation)
        if found := {place: f"is {value}" for place, value in unmet}:
            return Verdict(
                "fail", {"reason": "the world does not stand at its goal", "unmet": found}
            )
        return Verdict("pass")


class FilmVerifier(_OfWorlds):
    def __init__(self, name: str, engine: Engine) -> None:
        self._name = name
        self._engine = engine
        self.version = f"traaviis.{name}-impl.v1@{engine.version}"

    def verify(self, task: Task, submission: WorldSubmission) -> Verdict:
        if submission.scenario is None:
            return Verdict("pass", {"epochs": 0})
        check = self._engine.check(self._name, submission.source, submission.scenario)
        if check.state == "not_applicable":
            return Verdict("not_applicable")
        if check.films == submission.films:
            return Verdict("pass", {"epochs": len(submission.films)})
        # No agent can make verifiers disagree, so this is the engine's fault and nobody's score.
        reason = check.reason if check.state == "unavailable" else "it gives another film"
        return Verdict("error", {"reason": reason})
