"""What a run of an environment is to do: its header, its slots, and the rewards it can earn."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from traaviis.kernel import reward
from traaviis.kernel.protocol import Task
from traaviis.objects.documents import TaskSpec, load
from traaviis.objects.refusal import UsageFault
from traaviis.objects.store import Objects
from traaviis.plumbing.runs import Header, Slot

if TYPE_CHECKING:
    from traaviis.plumbing.harness import Harness
    from traaviis.plumbing.open_environment import Environment

# An index is one document, and with more entries it could grow too large to be read back.
MAX_EPISODES = 250_000


def slots_of(environment: Environment, split: str, repeat: int) -> list[Slot]:
    tasks, names = environment.tasks(split), environment.task_names()
    if not 1 <= repeat <= MAX_EPISODES // len(tasks):
        raise UsageFault(
            "REPEAT_INVALID",
            f"{repeat} repeats of {len(tasks)} tasks is not 1 to {MAX_EPISODES} episodes",
            "choose another --repeat",
        )
    return [Slot(task, names[task], attempt + 1) for task in tasks for attempt in range(repeat)]


def header_of(harness: Harness, environment: Environment, split: str, repeat: int = 1) -> Header:
    subject = environment.manifest.subject
    return Header(
        label=environment.name,
        env_id=environment.id,
        split=split,
        substrate_profile=environment.manifest.substrate_profile,
        subject={key: value for key, value in subject.items() if key.endswith("_id")} or subject,
        repeat=repeat,
        planned=repeat * len(environment.tasks(split)),
        runner=harness.sandbox.facts(),
    )


def reward_range(objects: Objects, task_ids: Iterable[str]) -> tuple[float, float]:
    one_of_each = {load(objects, task_id, TaskSpec).reward_id: task_id for task_id in task_ids}
    ranges = [reward.bounds(Task.load(objects, each).reward) for each in one_of_each.values()]
    return min((low for low, _ in ranges), default=0), max((high for _, high in ranges), default=1)
