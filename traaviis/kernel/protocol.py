"""What the kernel asks of a substrate and of a verifier."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import msgspec

from traaviis.objects.canonical import Document
from traaviis.objects.documents import (
    BlobId,
    OutputId,
    Reward,
    State,
    TaskId,
    TaskSpec,
    TraceId,
    load,
)
from traaviis.objects.refusal import ObjectMissing
from traaviis.objects.store import Objects, Transaction

# Execution facts: how the machine changed under the agent, and why no score could be given.
AGENT_DISTURBED, UNSCORED = "agent_disturbed", "unscored"


def disturbance(cause: str | None) -> Document:
    return {AGENT_DISTURBED: cause} if cause else {}


@dataclass(frozen=True)
class Task:
    """A task's document with its reward."""

    id: str
    spec: TaskSpec
    reward: Reward

    @classmethod
    def load(cls, objects: Objects, task_id: str) -> Task:
        spec = load(objects, task_id, TaskSpec)
        if not objects.has(spec.reward_id):
            raise ObjectMissing(
                "KERNEL_REWARD_UNRESOLVED",
                f"{task_id} names the reward {spec.reward_id}, which is not in the store",
                "pack or open the task's package",
            )
        return cls(task_id, spec, load(objects, spec.reward_id, Reward))

    @property
    def signals(self) -> list[str]:
        """Return the declared signals: the reward's, and those that the plan lists."""
        plan = self.spec.verifier_plan
        return sorted({*self.reward.signals, *plan.required, *plan.not_applicable})


class Notes(msgspec.Struct):
    """What differs between equal runs. It is kept, and enters no id."""

    files: dict[str, BlobId] = {}
    seconds: dict[str, float] = {}
    usage: dict[str, int | float] = {}
    # The faults of the machine after which it was scored again.
    retries: list[str] = []


class Attempt(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """What an agent did, before any verifier has looked at it."""

    attempt_version: Literal["traaviis.attempt.v1"] = "traaviis.attempt.v1"
    task_id: TaskId
    # None when the task could not be run, so that no agent was started.
    trace_id: TraceId | None = None
    outputs: dict[str, OutputId | None] = {}
    execution_facts: Document = {}
    notes: Notes = msgspec.field(default_factory=Notes)


@dataclass(frozen=True)
class Verdict:
    """What one verifier made of an attempt."""

    state: State
    detail: Document = field(default_factory=dict)
    logs: Mapping[str, bytes] = field(default_factory=dict)
    # What the signal's weight is multiplied by, where that is not 1 for a pass and else 0.
    value: float | None = None


class Submission(Protocol):
    """An attempt, opened so that verifiers can read it."""

    @property
    def violations(self) -> list[str]:
        """The paths that it wrote against the task's policy."""

    @property
    def derived_facts(self) -> Document:
        """Execution facts that follow from the attempt, and that replay derives again."""


class Verifier(Protocol):
    """Judges one signal of a reward."""

    @property
    def version(self) -> str: ...

    def applies(self, task: Task) -> bool: ...

    def check_task(self, task: Task) -> Verdict | None:
        """Before an agent is paid for: return an `error` if the task itself is broken."""

    def verify(self, task: Task, submission: Any) -> Verdict: ...


class Interaction(Protocol):
    """A subject that an agent drives step by step."""

    def observe(self) -> Document: ...

    def step(self, action: Document) -> Document: ...

    def reset(self) -> Document: ...

    def attempt(self, transaction: Transaction) -> Attempt:
        """Seal what has been done since the last reset."""


class Substrate(Protocol):
    """One kind of subject: a repository or a world."""

    profile: str
    replayability: str
    output_names: tuple[str, ...]
    derived_fact_names: tuple[str, ...]

    def interact(self, task: Task) -> Interaction | None:
        """Begin an interaction, or return None if the substrate has none."""

    def open(self, task: Task, attempt: Attempt, transaction: Transaction) -> Submission: ...

    def as_recorded(self, task: Task, facts: Document) -> Task:
        """Return the task as it must be run to replay an episode with these execution facts."""

    def verifying_facts(self, task: Task) -> Document:
        """Return the execution facts of the machine that verifies."""
