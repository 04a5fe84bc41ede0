"""The repository substrate as the kernel sees it."""

import platform
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from msgspec import structs

from traaviis.agents.agent import AdmittedAgent
from traaviis.engine.protocol import Engine
from traaviis.formats.packages import Solution
from traaviis.kernel.protocol import Attempt, Task, Verifier
from traaviis.kernel.sessions import Kernel
from traaviis.objects.canonical import Document
from traaviis.objects.documents import REPOSITORY, TaskSpec
from traaviis.objects.store import Store, Transaction
from traaviis.sandbox.sandbox import Sandbox
from traaviis.substrates.problems import Problem
from traaviis.substrates.repository import attempts, verifiers
from traaviis.substrates.repository.checking import check_task, judges_of
from traaviis.substrates.repository.grader import GraderVerifier
from traaviis.substrates.repository.identity import IdentityVerifier
from traaviis.substrates.repository.prepared import PreparedTasks
from traaviis.substrates.repository.served import TOOLS, ServedWorkspace
from traaviis.substrates.repository.submission import SET_ASIDE, RepositorySubmission
from traaviis.substrates.repository.tests_verifier import TestsVerifier
from traaviis.substrates.tools import ServedSubject, Tool
from traaviis.toolchains.toolchain import python_of

_ARCHITECTURES = {"amd64": "x86_64", "aarch64": "arm64"}


def toolchain_profile(*, locked: bool) -> str:
    return "traaviis.locked-python.v1" if locked else "traaviis.host-tools.v1"


class RepositorySubstrate:
    profile = REPOSITORY
    replayability = "verification"
    output_names: tuple[str, ...] = ("finding_id", "patch_id")
    derived_fact_names: tuple[str, ...] = (SET_ASIDE,)

    def __init__(self, store: Store, sandbox: Sandbox, jobs: int) -> None:
        self.prepared_tasks = PreparedTasks(store, sandbox, jobs)

    def verifiers(self, engine: Engine | None, *, trust_cache: bool) -> dict[str, Verifier]:
        self.prepared_tasks.trust_cache = trust_cache
        self.prepared_tasks.layers.takes_carried = not trust_cache
        return {
            "citations": verifiers.CitationsVerifier(),
            "finding_completeness": verifiers.FindingVerifier(),
            "grader": GraderVerifier(self.prepared_tasks),
            "patch": verifiers.PatchVerifier(),
            "tests": TestsVerifier(self.prepared_tasks),
            **({"identity": IdentityVerifier(self.prepared_tasks, engine)} if engine else {}),
        }

    def tools(self, specs: Iterable[TaskSpec]) -> Mapping[str, Tool]:
        return TOOLS

    def run_agent(
        self,
        kernel: Kernel,
        session: str,
        agent: AdmittedAgent,
        transaction: Transaction,
        on_ready: Callable[[], None],
    ) -> Attempt:
        return attempts.run_agent(
            self.prepared_tasks.of(kernel.task(session)), agent, transaction, on_ready
        )

    def remote(self, kernel: Kernel, session: str, transaction: Transaction) -> ServedSubject:
        return ServedWorkspace(self.prepared_tasks.of(kernel.task(session)), transaction)

    def check(
        self, kernel: Kernel, task: Task, solution: Solution, repeat: int
    ) -> Iterator[Problem]:
        return check_task(self.prepared_tasks.of(task), solution, repeat)

    def interact(self, task: Task) -> None:
        """A repository has no steps: the agent works on it, and what it leaves is judged."""

    def open(self, task: Task, attempt: Attempt, transaction: Transaction) -> RepositorySubmission:
        prepared = self.prepared_tasks.of(task)
        return RepositorySubmission(prepared, attempt, transaction, list(judges_of(prepared)))

    def as_recorded(self, task: Task, facts: Document) -> Task:
        """A replay runs on the Python that the receipt names, whichever one runs us."""
        match facts:
            case {"toolchain": {"resolved": dict() as tools}} if python := python_of(tools):
                return replace(task, spec=structs.replace(task.spec, python=python))
        return task

    def verifying_facts(self, task: Task) -> Document:
        prepared, machine = self.prepared_tasks.of(task), platform.machine().lower()
        return {
            "platform": {
                "os": platform.system().lower(),
                "arch": _ARCHITECTURES.get(machine, machine),
            },
            "toolchain": {
                "profile": toolchain_profile(locked=bool(task.spec.lock)),
                "resolved": prepared.toolchain.resolved,
                **({"layers": prepared.toolchain.layers} if prepared.toolchain.layers else {}),
            },
            "verifier_runner": prepared.sandbox.facts(),
        }
