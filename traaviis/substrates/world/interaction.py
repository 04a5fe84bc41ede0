"""A world as a session steps it, and the film that its steps amount to."""

import json
from typing import TYPE_CHECKING

from traaviis.formats.tasks import world_of
from traaviis.kernel.protocol import Attempt, Task
from traaviis.objects.canonical import Document, canonical
from traaviis.objects.documents import TaskSpec, WorldSpec
from traaviis.objects.refusal import UsageFault
from traaviis.objects.store import Transaction
from traaviis.substrates.world.walk import Walk, epochs_exhausted

if TYPE_CHECKING:
    from traaviis.engine.grid.world import GridWorld
    from traaviis.engine.world import World


def map_of(spec: TaskSpec) -> GridWorld | None:
    """Return a task's world if it has a map."""
    if spec.world is None:
        return None
    from traaviis.engine.world import World

    world = world_of(spec, "the task")[0]
    return None if isinstance(world, World) else world


def interact(task: Task) -> Circuit | Walk:
    from traaviis.engine.world import World

    world, spec = world_of(task.spec, task.id)
    return Circuit(task, world, spec) if isinstance(world, World) else Walk(task, world, spec)


class Circuit:
    """A world of the core profile, which is stepped by claims."""

    def __init__(self, task: Task, world: World, spec: WorldSpec) -> None:
        # Loaded here, so that repository tasks never pay for the engine.
        from traaviis.engine import fold, scenario

        self._scenarios = scenario
        self._new_fold, self._film_hash = fold.Fold, fold.film_hash
        self._task_id = task.id
        self.world, self.spec = world, spec
        self.reset()

    def observe(self) -> Document:
        view: Document = self._fold.view()
        view["epochs_left"] = self.spec.max_epochs - len(self._films)
        return view

    def step(self, action: Document) -> Document:
        """Add one epoch of input. An action that is refused changes nothing."""
        claims = action.get("claims", [])
        if not isinstance(claims, list) or action.keys() - {"claims"}:
            raise UsageFault(
                "ACTION_MALFORMED", "an action has only `claims`, a list", "correct it"
            )
        if len(self._films) >= self.spec.max_epochs:
            raise epochs_exhausted(self.spec)
        self._films.append(self._film_hash(self._fold.step(claims)))
        # As bytes, so that a caller who goes on using its objects cannot alter the record.
        self._batches.append(sorted(map(canonical, claims)))
        return self.observe()

    def reset(self) -> Document:
        """Build epoch 0 anew. What was done before leaves no trace."""
        self._fold = self._new_fold(self.world, self.spec.numeric_faults)
        self._films: list[str] = []
        self._batches: list[list[bytes]] = []
        return self.observe()

    def scenario(self) -> Document | None:
        """Return the steps so far as a scenario, which needs at least one."""
        batches = [[json.loads(claim) for claim in epoch] for epoch in self._batches]
        faults = self.spec.numeric_faults
        return self._scenarios.make_scenario(self.world, faults, batches) if batches else None

    def film(self) -> Document:
        """Its id covers the world, the scenario and every epoch."""
        scenario = self.scenario()
        return {
            "film_version": "traaviis.film.v1",
            "semantic_artifact_id": self.world.id,
            "scenario_digest": scenario and self._scenarios.scenario_id(scenario),
            "initial_runtime": {"numeric_faults": self.spec.numeric_faults},
            "epoch_batches": [epoch["claims"] for epoch in scenario["epochs"]] if scenario else [],
            "films": self._films,
        }

    def attempt(self, transaction: Transaction) -> Attempt:
        return Attempt(
            task_id=self._task_id, trace_id=transaction.put_document("film", self.film())
        )
