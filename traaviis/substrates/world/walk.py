"""A map world as a session steps it, and the film that its actions amount to."""

from fractions import Fraction
from hashlib import sha256
from typing import TYPE_CHECKING

from traaviis.kernel.protocol import Attempt, Task
from traaviis.objects.canonical import Document
from traaviis.objects.documents import WorldSpec
from traaviis.objects.refusal import Refusal, UsageFault
from traaviis.objects.store import Transaction
from traaviis.substrates.world.rubric import Rubric

if TYPE_CHECKING:
    from traaviis.engine.grid.world import GridWorld


def epochs_exhausted(spec: WorldSpec) -> Refusal:
    return UsageFault(
        "EPOCHS_EXHAUSTED", f"all {spec.max_epochs} epochs are used", "finish, or reset"
    )


class Walk:
    """A map world, which is stepped by actions."""

    events: tuple[str, ...]
    _exact_total: Fraction

    def __init__(self, task: Task, world: GridWorld, spec: WorldSpec) -> None:
        self._task_id = task.id
        self._rubric = Rubric(task.reward, world)
        self._pays = task.reward.aggregation == "process"
        self.world, self.spec = world, spec
        self.reset()

    def observe(self) -> Document:
        view = self.run.view()
        view["epoch"] = epoch = len(self.films)
        view["epochs_left"], view["events"] = self.spec.max_epochs - epoch, list(self.events)
        if self._pays:
            view["reward"], view["reward_so_far"] = self.reward, self.total
        return view

    def step(self, action: Document) -> Document:
        if len(action) != 1 or not isinstance(text := action.get("action"), str):
            raise UsageFault("ACTION_MALFORMED", "a step has only `action`, a text", "correct it")
        self.advance(text.strip())
        return self.observe()

    def advance(self, action: str) -> None:
        """Add one epoch. An action that is refused changes nothing."""
        if len(self.films) >= self.spec.max_epochs:
            raise epochs_exhausted(self.spec)
        film, self.events = self.run.step(action)
        self.actions.append(action)
        self.films.append(sha256(film.encode()).hexdigest())
        self.reward = 0.0
        if self.events and (worth := self._rubric.worth(self.events)):
            self._exact_total += worth
            self.reward, self.total = float(worth), float(self._exact_total)
            self.paid.append((len(self.films), self.reward, list(self.events)))

    def reset(self) -> Document:
        """Build epoch 0 anew. What was done before leaves no trace, and no reward."""
        self.run = self.world.profile.start(self.world)
        self.actions: list[str] = []
        self.films: list[str] = []
        self.events = ()
        # Each epoch that earned something, with its reward and its events.
        self.paid: list[tuple[int, float, list[str]]] = []
        self.reward = self.total = 0.0
        self._exact_total = Fraction()
        return self.observe()

    def film(self) -> Document:
        """It holds no reward, so another rubric leaves its id alone."""
        return {
            "film_version": "traaviis.film.v1",
            "semantic_artifact_id": self.world.id,
            "actions": self.actions,
            "films": self.films,
        }

    def attempt(self, transaction: Transaction) -> Attempt:
        return Attempt(
            task_id=self._task_id, trace_id=transaction.put_document("film", self.film())
        )
