"""A world's verifiers: `goal`, `process`, and the three that must each give the sealed film."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from traaviis.engine.protocol import Check, Engine
from traaviis.kernel.protocol import Task, Verdict
from traaviis.objects.canonical import Document
from traaviis.objects.documents import WORLD
from traaviis.objects.refusal import Refusal
from traaviis.substrates.world.interaction import Circuit, map_of
from traaviis.substrates.world.rubric import require_payable
from traaviis.substrates.world.walk import Walk


@dataclass(frozen=True)
class WorldSubmission:
    # The world after the film's steps were played again, which gave the same film.
    played: Circuit | Walk
    films: list[str]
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

    def check_task(self, task: Task) -> Verdict | None:
        return None


class GoalVerifier(_OfWorlds):
    version = "traaviis.goal-impl.v1"

    def verify(self, task: Task, submission: WorldSubmission) -> Verdict:
        assert task.spec.world
        unmet = shortfalls(task.spec.world.goal, submission.played.observe())
        if found := {place: f"is {value}" for place, value in unmet}:
            return Verdict(
                "fail", {"reason": "the world does not stand at its goal", "unmet": found}
            )
        return Verdict("pass")


class ProcessVerifier(_OfWorlds):
    version = "traaviis.process-impl.v1"

    def check_task(self, task: Task) -> Verdict | None:
        try:
            require_payable(task.reward, map_of(task.spec))
        except Refusal as refusal:
            return Verdict("error", {"reason": f"{refusal.cause}; {refusal.hint}"})
        return None

    def verify(self, task: Task, submission: WorldSubmission) -> Verdict:
        walk = submission.played
        assert isinstance(walk, Walk)
        return Verdict("pass", {"total": walk.total, "steps": walk.paid}, value=walk.total)


class FilmVerifier(_OfWorlds):
    def __init__(self, name: str, engine: Engine) -> None:
        self._name = name
        self._engine = engine
        self.version = f"traaviis.{name}-impl.v1@{engine.version}"

    def applies(self, task: Task) -> bool:
        return super().applies(task) and not (self._name == "native" and map_of(task.spec))

    def verify(self, task: Task, submission: WorldSubmission) -> Verdict:
        check = self._fold(submission)
        if check.state == "not_applicable":
            return Verdict("not_applicable")
        if check.films == submission.films:
            return Verdict("pass", {"epochs": len(submission.films)})
        # No agent can make verifiers disagree, so this is the engine's fault and nobody's score.
        reason = check.reason if check.state == "unavailable" else "it gives another film"
        return Verdict("error", {"reason": reason})

    def _fold(self, submission: WorldSubmission) -> Check:
        played = submission.played
        if isinstance(played, Circuit):
            scenario = played.scenario()
            nothing = Check("ran", [], None)
            return (
                self._engine.check(self._name, played.spec.source, scenario)
                if scenario
                else nothing
            )
        if self._name == "reference":
            return Check("ran", played.films, None)
        texts = played.world.profile.oracle(played.world.document, played.actions)
        return Check("ran", [sha256(text.encode()).hexdigest() for text in texts], None)
