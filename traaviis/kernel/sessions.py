"""The episode kernel: start, observe, step, reset, finalize."""

import os
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from msgspec import structs

from traaviis.kernel import receipts
from traaviis.kernel.protocol import (
    AGENT_DISTURBED,
    Attempt,
    Interaction,
    Substrate,
    Task,
    Verdict,
    Verifier,
)
from traaviis.kernel.receipts import Episode
from traaviis.kernel.registry import Registry
from traaviis.kernel.retries import DEFAULT_RETRIES, retried
from traaviis.objects import ids
from traaviis.objects.canonical import Document
from traaviis.objects.once import Once
from traaviis.objects.refusal import Disturbed, Refusal, TaskFault, Unsupported, UsageFault
from traaviis.objects.store import Store, Transaction


@dataclass
class _Session:
    task: Task
    wired: Mapping[str, Verifier]
    obstacles: Mapping[str, Verdict]
    interaction: Interaction | None
    state: str = "started"
    guard: threading.Lock = field(default_factory=threading.Lock)


class Kernel:
    """The sessions of one environment. Each has its own lock, so none blocks another."""

    def __init__(
        self, store: Store, substrate: Substrate, registry: Registry, task_ids: Iterable[str]
    ) -> None:
        self.store = store
        self.substrate = substrate
        self.registry = registry
        # How often a fault of the machine is tried again.
        self.retries = DEFAULT_RETRIES
        self._task_ids = frozenset(task_ids)
        self._tasks: Once[Task] = Once(keep=256)
        self._sessions: dict[str, _Session] = {}
        for task_id in self._task_ids:
            if not ids.is_id(task_id) or ids.kind_of(task_id) != "task":
                raise UsageFault(
                    "KERNEL_TASK_UNIDENTIFIED", f"{task_id!r} is not a task id", "pack the task"
                )

    def list_tasks(self) -> list[str]:
        return sorted(self._task_ids)

    def start(self, task_id: str) -> str:
        """Open a session. The task itself is judged now, before any agent is paid for."""
        if task_id not in self._task_ids:
            raise UsageFault(
                "KERNEL_TASK_UNKNOWN", f"no task {task_id} here", "choose one of the listed tasks"
            )
        task = self._tasks.get(task_id, lambda: Task.load(self.store, task_id))
        if task.spec.substrate_profile != self.substrate.profile:
            raise unsupported_substrate(task.spec.substrate_profile)
        wired = self.registry.wire(task)
        obstacles = retried(lambda: receipts.obstacles(task, wired), self.retries)
        interaction = None if obstacles else self.substrate.interact(task)
        session = f"session-{os.urandom(16).hex()}"
        self._sessions[session] = _Session(task, wired, obstacles, interaction)
        return session

    def task(self, session: str) -> Task:
        return self._find(session).task

    def state(self, session: str) -> str:
        return self._find(session).state

    def runnable(self, session: str) -> bool:
        return not self._find(session).obstacles

    def observe(self, session: str) -> Document:
        found = self._find(session)
        with found.guard:
            return _interaction(found, "observe").observe()

    def step(self, session: str, action: Document) -> Document:
        found = self._find(session)
        with found.guard:
            return _interaction(found, "step").step(action)

    def reset(self, session: str) -> Document:
        found = self._find(session)
        with found.guard:
            return _interaction(found, "reset").reset()

    def attempt(self, session: str, transaction: Transaction) -> Attempt:
        """Return the attempt that a session's steps amount to so far."""
        found = self._find(session)
        with found.guard:
            return _interaction(found, "attempt").attempt(transaction)

    def finalize(self, session: str, attempt: Attempt | None, transaction: Transaction) -> Episode:
        """Verify and score, once. The episode is durable when the caller commits.

        A session that was stepped needs no attempt: its steps are sealed as one.
        """
        found = self._find(session)
        with found.guard:
            _require_started(found)
            if attempt is None and found.interaction:
                attempt = found.interaction.attempt(transaction)
            _require_fitting(found, attempt)
            found.state = "finalizing"
        outcome = "finalize_failed"
        try:
            episode = self._judge(found, attempt, transaction)
            outcome = "finalized"
        finally:
            found.state = outcome
        return episode

    def close(self, session: str) -> bool:
        """Forget a session, and say whether it was open."""
        found = self._sessions.get(session)
        if found is None:
            return False
        with found.guard:
            if found.state == "finalizing":
                raise UsageFault(
                    "KERNEL_SESSION_BUSY", "the session is being scored", "close it afterwards"
                )
            found.state = "closed"
            return self._sessions.pop(session, None) is not None

    def _judge(self, found: _Session, attempt: Attempt | None, transaction: Transaction) -> Episode:
        substrate, task = self.substrate, found.task
        if attempt is None:
            return receipts.judge_unstarted(
                substrate, task, found.wired, found.obstacles, transaction
            )
        retries = list(attempt.notes.retries)
        attempt = structs.replace(attempt, notes=structs.replace(attempt.notes, retries=retries))

        def judge() -> Episode:
            facts = attempt.execution_facts | substrate.verifying_facts(task)
            whole = structs.replace(attempt, execution_facts=facts)
            return receipts.judge(substrate, task, found.wired, whole, transaction)

        try:
            episode = retried(judge, self.retries, lambda fault: retries.append(fault.cause))
        except (Disturbed, TaskFault) as fault:
            cause = f"{fault}; {fault.hint}"
        else:
            disturbed = attempt.execution_facts.get(AGENT_DISTURBED)
            if not disturbed or "fail" not in episode.receipt["verification"].values():
                return episode
            cause = f"the agent failed, and was disturbed: {disturbed}; use --rerun errors"
        return receipts.judge_unscored(substrate, task, found.wired, attempt, cause, transaction)

    def _find(self, session: str) -> _Session:
        try:
            return self._sessions[session]
        except KeyError:
            raise UsageFault(
                "KERNEL_SESSION_UNKNOWN", "no such session", "start a new one"
            ) from None


def unsupported_substrate(profile: str) -> Refusal:
    return Unsupported(
        "KERNEL_SUBSTRATE_UNSUPPORTED",
        f"this kernel cannot run the substrate {profile!r}",
        "upgrade traaviis, or check the task's `substrate_profile`",
    )


def _interaction(found: _Session, verb: str) -> Interaction:
    if found.interaction is None:
        raise UsageFault(
            "KERNEL_OPERATION_UNSUPPORTED",
            f"`{verb}` has no meaning for this {found.task.spec.substrate_profile} task",
            "run the agent, then finalize the session",
        )
    _require_started(found)
    return found.interaction


def _require_started(found: _Session) -> None:
    if found.state != "started":
        raise UsageFault("KERNEL_SESSION_STATE", f"the session is {found.state}", "start a new one")


def _require_fitting(found: _Session, attempt: Attempt | None) -> None:
    if not found.obstacles and (attempt is None or attempt.trace_id is None):
        raise UsageFault(
            "KERNEL_RUN_RESULT_MISSING", "there is no attempt to score", "run the agent first"
        )
    if attempt is not None and (found.obstacles or attempt.task_id != found.task.id):
        raise UsageFault(
            "KERNEL_RUN_RESULT_UNEXPECTED",
            "the session's task cannot be run" if found.obstacles else "that is another task's run",
            "finalize without that attempt",
        )
