"""Serving an environment: the episodes that outside clients hold. Every adapter comes here."""

import contextlib
import os
import threading
import time
import warnings
from collections import Counter
from collections.abc import Mapping
from typing import Any

from traaviis.kernel.protocol import Attempt
from traaviis.objects.canonical import Document
from traaviis.objects.documents import TaskSpec, load
from traaviis.objects.refusal import MachineFault, Refusal, TaskFault, UsageFault
from traaviis.runs.environments import Environment
from traaviis.runs.harness import Harness
from traaviis.runs.keeping import OpenEvaluation
from traaviis.runs.records import Record, Slot
from traaviis.sandbox.launch import Cancelled
from traaviis.substrates.tools import CALL_ID, Reply, Tool

_REMEMBERED_CALLS = 32


def _stopping() -> Refusal:
    return MachineFault(
        "SERVER_STOPPING", "the server is stopping", "start a new episode once it is back"
    )


class EpisodeServer:
    """Threads may share it. Its lock guards only the table of episodes, never their work."""

    def __init__(
        self,
        harness: Harness,
        environment: Environment,
        run: OpenEvaluation,
        *,
        max_sessions: int,
        idle_seconds: float,
        scorers: int,
    ) -> None:
        self.harness = harness
        self.environment = environment
        self.run = run
        self.max_sessions = max_sessions
        self.idle_seconds = idle_seconds
        split, profile = str(run.header.split), environment.manifest.substrate_profile
        self.splits = {split: environment.tasks(split)} if split != "all" else environment.splits
        names = environment.task_names()
        specs = {task: load(harness.store, task, TaskSpec) for task in environment.tasks(split)}
        # All that a client may know of a task.
        self.tasks = {
            task_id: {
                "task_id": task_id,
                "name": names[task_id],
                "objective": spec.instructions.objective,
            }
            for task_id, spec in specs.items()
        }
        self._by_name = {task["name"]: task_id for task_id, task in self.tasks.items()}
        self.substrate = harness.substrate(profile)
        self.tools: Mapping[str, Tool] = self.substrate.tools(specs.values())
        self.kernel = harness.kernel(self.tasks, profile)
        # Tests that fought over the cores could time out, which would be a wrong score.
        self.scoring = threading.Semaphore(scorers)
        self._guard = threading.Lock()
        self._episodes: dict[str, ServedEpisode] = {}
        self._working = 0
        self._attempts: Counter[str] = Counter()

    def task_named(self, name: object) -> str:
        if isinstance(name, str) and (
            found := name if name in self.tasks else self._by_name.get(name)
        ):
            return found
        raise UsageFault(
            "TASK_UNKNOWN", f"no task here is named {str(name)[:80]!r}", "list the tasks"
        )

    def open(self, task_id: str, handle: str | None = None) -> ServedEpisode:
        """Start an episode. This judges the task's baseline, so the first may be slow."""
        with self._guard:
            if self._working >= self.max_sessions:
                cause = f"{self.max_sessions} episodes are open"
                raise MachineFault(
                    "SESSIONS_EXHAUSTED", cause, "finish or close one, or try again soon"
                )
            self._working += 1
        try:
            served = ServedEpisode(self, task_id, handle or os.urandom(16).hex())
        except BaseException as failure:
            self.vacate()
            if isinstance(failure, Cancelled):
                raise _stopping() from None
            raise
        self._episodes[served.handle] = served
        return served

    def find(self, handle: object) -> ServedEpisode:
        served = self._episodes.get(handle) if isinstance(handle, str) else None
        if served is None:
            raise UsageFault(
                "SESSION_UNKNOWN", "no such episode is open; it may have expired", "start one"
            )
        served.last_heard = time.monotonic()
        return served

    def close(self, handle: str) -> None:
        """Forget an episode, once any call of it has ended. An unfinished one is not scored."""
        if served := self._episodes.pop(handle, None):
            served.close()

    def expire(self) -> None:
        """Close idle episodes, and the oldest finished ones if clients leave too many behind."""
        resting = sorted(
            (each for each in list(self._episodes.values()) if not each.busy.locked()),
            key=lambda each: each.last_heard,
        )
        finished = [each for each in resting if each.is_over]
        idle = [each for each in resting if time.monotonic() - each.last_heard > self.idle_seconds]
        for served in (*idle, *finished[: -10 * self.max_sessions]):
            self._discard(served.handle)

    def close_all(self) -> None:
        with self.harness.sandbox.cancelling():
            for handle in list(self._episodes):
                self._discard(handle)

    def _discard(self, handle: str) -> None:
        """One episode that cannot be cleared away must not keep the others open."""
        try:
            self.close(handle)
        except Exception as failure:
            warnings.warn(f"an episode could not be cleared away: {failure}", stacklevel=1)

    def vacate(self) -> None:
        with self._guard:
            self._working -= 1

    def next_slot(self, task_id: str) -> Slot:
        with self._guard:
            self._attempts[task_id] += 1
            return Slot(task_id, self.tasks[task_id]["name"], self._attempts[task_id])


class ServedEpisode:
    """One client's episode."""

    def __init__(self, server: EpisodeServer, task_id: str, handle: str) -> None:
        self.handle = handle
        self.task_id = task_id
        self.busy = threading.Lock()
        self.is_over = False
        # For an adapter's own record of this episode.
        self.memory: dict[str, Any] = {}
        self._server = server
        self._transaction = server.harness.store.batch()
        self._answers: dict[str, tuple[object, Reply]] = {}
        self._ending: tuple[object, Reply] | None = None
        self._handed_in: tuple[object, Attempt] | None = None
        self._scored: tuple[Record, Reply] | None = None
        with contextlib.ExitStack() as stack:
            self._session = server.kernel.start(task_id)
            stack.callback(server.kernel.close, self._session)
            if not server.kernel.runnable(self._session):
                raise TaskFault(
                    "TASK_UNRUNNABLE", "this task cannot be scored here", "see `trvs check`"
                )
            self._remote = server.substrate.remote(server.kernel, self._session, self._transaction)
            stack.callback(self._remote.close)
            self.briefing = self._remote.briefing()
            stack.callback(server.vacate)
            self._cleanup = stack.pop_all()
        self.last_heard = time.monotonic()

    def is_quick(self, tool: object) -> bool:
        """Say whether a call would return at once, so that it needs no thread."""
        found = self._server.tools.get(tool) if isinstance(tool, str) else None
        return found is not None and found.is_quick and not self.busy.locked()

    def call(self, name: object, arguments: object) -> Reply:
        tool = self._server.tools.get(name) if isinstance(name, str) else None
        if tool is None:
            known = ", ".join(self._server.tools)
            raise UsageFault(
                "TOOL_UNKNOWN", f"this task has no tool {str(name)[:50]!r}", f"it has {known}"
            )
        given = tool.check(arguments)
        call_id, request = given.pop(CALL_ID, None), (name, given)
        with self.busy:
            try:
                return self._answer(str(name), tool, given, call_id, request)
            except Cancelled:
                raise _stopping() from None
            finally:
                self.last_heard = time.monotonic()

    def close(self) -> None:
        with self.busy:
            self._release()

    def _answer(
        self, name: str, tool: Tool, given: dict[str, str], call_id: str | None, request: object
    ) -> Reply:
        if earlier := self._answers.get(call_id or ""):
            if earlier[0] != request:
                raise UsageFault(
                    "INPUT_INVALID", "another call had this `call_id`", "use a new one"
                )
            return earlier[1]
        if self._ending and self._ending[0] == request:
            return self._ending[1]
        if self.is_over and not (self._handed_in and self._handed_in[0] == request):
            raise UsageFault("EPISODE_FINISHED", "this episode is over", "start another")
        if tool.ends_episode:
            return self._end(request, given)
        reply = self._remote.use(name, given)
        if call_id:
            self._answers[call_id] = request, reply
            if len(self._answers) > _REMEMBERED_CALLS:
                del self._answers[next(iter(self._answers))]
        return reply

    def _end(self, request: object, arguments: dict[str, str]) -> Reply:
        """After a fault of the machine, the same call goes on from the last step that worked."""
        server = self._server
        try:
            if self._handed_in is None:
                self._handed_in = request, self._remote.attempt(arguments)
            self._scored = self._scored or self._score(self._handed_in[1])
        finally:
            if self._handed_in:
                self._release()
        server.run.keep(self._transaction, self._scored[0])
        self._ending = request, self._scored[1]
        return self._scored[1]

    def _score(self, attempt: Attempt) -> tuple[Record, Reply]:
        server, session = self._server, self._session
        # A session is scored once, so a second try needs another.
        if self.is_over:
            session = server.kernel.start(self.task_id)
        try:
            with server.scoring:
                episode = server.kernel.finalize(session, attempt, self._transaction)
        finally:
            server.kernel.close(session)
        record = Record.of(server.next_slot(self.task_id), episode)
        # Only states: the evidence names hidden tests.
        shown = ("episode_id", "status", "verification")
        data: Document = {key: episode.receipt[key] for key in shown}
        reward = episode.receipt["reward"]
        return record, Reply(f"Finished with reward {reward}.", data, finished=True, reward=reward)

    def _release(self) -> None:
        self.is_over = True
        self._cleanup.close()
