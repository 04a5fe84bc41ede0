"""The world substrate as the kernel sees it."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import msgspec

from traaviis.agents.agent import AdmittedAgent
from traaviis.agents.launching import launch_agent
from traaviis.engine import VERSION
from traaviis.engine.protocol import Engine
from traaviis.formats.packages import Solution
from traaviis.kernel.protocol import Attempt, Task, Verifier
from traaviis.kernel.sessions import Kernel
from traaviis.objects import ids
from traaviis.objects.canonical import Document
from traaviis.objects.documents import PROCESS, WORLD, FileEntry, TaskSpec
from traaviis.objects.refusal import Malformed, Refusal
from traaviis.objects.store import Transaction
from traaviis.sandbox.launch import SYSTEM_PATH, Launch
from traaviis.sandbox.sandbox import Sandbox
from traaviis.substrates.problems import Problem
from traaviis.substrates.tools import ServedSubject, Tool
from traaviis.substrates.world.dialogue import Dialogue
from traaviis.substrates.world.interaction import Circuit, interact, map_of
from traaviis.substrates.world.served import ServedWorld, tools_for
from traaviis.substrates.world.verifiers import (
    FilmVerifier,
    GoalVerifier,
    ProcessVerifier,
    WorldSubmission,
)
from traaviis.substrates.world.walk import Walk


class _Film(msgspec.Struct):
    epoch_batches: list[list[Document]] = []
    actions: list[str] = []


class WorldSubstrate:
    profile = WORLD
    replayability = "exact"
    output_names: tuple[str, ...] = ()
    derived_fact_names: tuple[str, ...] = ()

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox

    def verifiers(self, engine: Engine | None) -> dict[str, Verifier]:
        found: dict[str, Verifier] = {"goal": GoalVerifier(), PROCESS: ProcessVerifier()}
        for name in ("reference", "native", "oracle"):
            if engine and engine.available(name):
                found[name] = FilmVerifier(name, engine)
        return found

    def tools(self, specs: Iterable[TaskSpec]) -> Mapping[str, Tool]:
        return tools_for({map_of(spec) is not None for spec in specs})

    def interact(self, task: Task) -> Circuit | Walk:
        return interact(task)

    def open(self, task: Task, attempt: Attempt, transaction: Transaction) -> WorldSubmission:
        """Play a film's steps again. A film that they do not give is no evidence at all."""
        played, film_id = interact(task), str(attempt.trace_id)
        film = transaction.document(film_id)
        try:
            steps = msgspec.convert(film, _Film)
            if isinstance(played, Walk):
                for action in steps.actions:
                    played.advance(action)
            for claims in steps.epoch_batches:
                played.step({"claims": claims})
            if ids.document_id("film", played.film()) != film_id:
                raise ValueError("its steps give another film in this world")
        except (ValueError, Refusal) as cause:
            raise Malformed(
                "DOCUMENT_MALFORMED", f"{film_id}: {cause}", "get a good copy"
            ) from cause
        return WorldSubmission(played, film["films"])

    def as_recorded(self, task: Task, facts: Document) -> Task:
        return task

    def verifying_facts(self, task: Task) -> Document:
        return {"execution_facts_version": "residency.execution-facts.v1", "engine": VERSION}

    def run_agent(
        self,
        kernel: Kernel,
        session: str,
        agent: AdmittedAgent,
        transaction: Transaction,
        on_ready: Callable[[], None],
    ) -> Attempt:
        """However the agent ends, its attempt is where the world then stands."""
        dialogue = Dialogue(kernel, session, agent.secrets)
        setting = Launch([], 0, {"PATH": SYSTEM_PATH}, conversation=dialogue, on_ready=on_ready)
        run = launch_agent(
            self._sandbox, agent, kernel.task(session).spec, (), setting, transaction
        )
        dialogue.hear(b"")
        streams = {"agent/stdout": run.stdout, "agent/stderr": run.stderr}
        run.notes.files.update(
            {name: transaction.put(data) for name, data in streams.items() if data}
        )
        attempt = kernel.attempt(session, transaction)
        return msgspec.structs.replace(attempt, execution_facts=run.facts, notes=run.notes)

    def remote(self, kernel: Kernel, session: str, transaction: Transaction) -> ServedSubject:
        return ServedWorld(kernel, session, transaction)

    def check(
        self, kernel: Kernel, task: Task, solution: Solution, repeat: int
    ) -> Iterator[Problem]:
        """A world repeats exactly, and its verifiers show that, so once is enough."""

        def play(moves: bytes) -> Document:
            session = kernel.start(task.id)
            dialogue = Dialogue(kernel, session)
            dialogue.hear(moves + b"\n")
            verdicts = kernel.finalize(session, None, Transaction(kernel.store)).verdicts
            kernel.close(session)
            return {n: v.detail for n, v in verdicts.items() if v.state in ("fail", "error")}

        if not play(b""):
            yield Problem("NOTHING_PASSES", "doing nothing passes: the world starts at its goal")
        if isinstance(solution, FileEntry):
            for name, detail in play(kernel.store.read(solution.blob)).items():
                unmet = [f"{place} {value}" for place, value in detail.get("unmet", {}).items()]
                yield Problem(
                    "SOLUTION_FAILS", f"the solution fails `{name}`: {detail['reason']}", unmet
                )
