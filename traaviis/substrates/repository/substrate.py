"""The repository substrate as the kernel sees it."""

import platform
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from msgspec import structs

from traaviis.engine.engines import Engine
from traaviis.kernel.protocol import Attempt, Task, Verifier
from traaviis.kernel.sessions import Kernel
from traaviis.objects.canonical import Document
from traaviis.objects.documents import REPOSITORY, TaskSpec
from traaviis.objects.store import Batch, Store
from traaviis.sandbox.sandbox import Sandbox
from traaviis.sandbox.toolchains import python_of
from traaviis.substrates.agents import AdmittedAgent
from traaviis.substrates.problems import Problem, Solution
from traaviis.substrates.repository import runner, verifiers
from traaviis.substrates.repository.checking import check_task, judges_of
from traaviis.substrates.repository.fixture import Fixtures
from traaviis.substrates.repository.grader import GraderVerifier
from traaviis.substrates.repository.identity import IdentityVerifier
from traaviis.substrates.repository.remote import TOOLS, RemoteWorkspace
from traaviis.substrates.repository.submission import SET_ASIDE, RepositorySubmission
from traaviis.substrates.repository.tests_verifier import TestsVerifier
from traaviis.substrates.tools import Tool

_ARCHITECTURES = {"amd64": "x86_64", "aarch64": "arm64"}


def toolchain_profile(*, locked: bool) -> str:
    return "traaviis.locked-python.v1" if locked else "traaviis.host-tools.v1"


class RepositorySubstrate:
    profile = REPOSITORY
    replayability = "verification"
    output_names: tuple[str, ...] = ("finding_id", "patch_id")
    derived_fact_names: tuple[str, ...] = (SET_ASIDE,)

    def __init__(self, store: Store, sandbox: Sandbox, jobs: int) -> None:
        self.fixtures = Fixtures(store, sandbox, jobs)

    def verifiers(self, engine: Engine | None, *, trust_cache: bool) -> dict[str, Verifier]:
        self.fixtures.trust_cache = trust_cache
        return {
            "citations": verifiers.CitationsVerifier(),
            "finding_completeness": verifiers.FindingVerifier(),
            "grader": GraderVerifier(self.fixtures),
            "patch": verifiers.PatchVerifier(),
            "tests": TestsVerifier(self.fixtures),
            **({"identity": IdentityVerifier(self.fixtures, engine)} if engine else {}),
        }

    def tools(self, specs: Iterable[TaskSpec]) -> Mapping[str, Tool]:
        return TOOLS

    def run_agent(
        self,
        kernel: Kernel,
        session: str,
        agent: AdmittedAgent,
        batch: Batch,
        on_ready: Callable[[], None],
    ) -> Attempt:
        return runner.run_agent(self.fixtures.of(kernel.task(session)), agent, batch, on_ready)

    def remote(self, kernel: Kernel, session: str, batch: Batch) -> RemoteWorkspace:
        return RemoteWorkspace(self.fixtures.of(kernel.task(session)), batch)

    def check(
        self, kernel: Kernel, task: Task, solution: Solution, repeat: int
    ) -> Iterator[Problem]:
        return check_task(self.fixtures.of(task), solution, repeat)

    def interact(self, task: Task) -> None:
        """A repository has no steps: the agent works on it, and what it leaves is judged."""

    def open(self, task: Task, attempt: Attempt, batch: Batch) -> RepositorySubmission:
        fixture = self.fixtures.of(task)
        return RepositorySubmission(fixture, attempt, batch, list(judges_of(fixture)))

    def as_recorded(self, task: Task, facts: Document) -> Task:
        """A replay runs on the Python that the receipt names, whichever one runs us."""
        match facts:
            case {"toolchain": {"resolved": dict() as tools}} if python := python_of(tools):
                return replace(task, spec=structs.replace(task.spec, python=python))
        return task

    def verifying_facts(self, task: Task) -> Document:
        fixture, machine = self.fixtures.of(task), platform.machine().lower()
        return {
            "platform": {
                "os": platform.system().lower(),
                "arch": _ARCHITECTURES.get(machine, machine),
            },
            "toolchain": {
                "profile": toolchain_profile(locked=bool(task.spec.lock)),
                "resolved": fixture.toolchain.resolved,
            },
            "verifier_runner": fixture.sandbox.facts(),
        }
