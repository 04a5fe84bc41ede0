"""The repository substrate as the kernel sees it."""

import platform

from traaviis.kernel.protocol import Attempt, Task, Verifier
from traaviis.objects.canonical import Document
from traaviis.objects.documents import REPOSITORY
from traaviis.objects.store import Batch, Store
from traaviis.sandbox.sandbox import Sandbox
from traaviis.substrates.repository import verifiers
from traaviis.substrates.repository.fixture import Fixtures
from traaviis.substrates.repository.submission import SET_ASIDE, RepositorySubmission
from traaviis.substrates.repository.tests_verifier import TestsVerifier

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

    def verifiers(self, *, trust_cache: bool) -> dict[str, Verifier]:
        return {
            "citations": verifiers.CitationsVerifier(),
            "finding_completeness": verifiers.FindingVerifier(),
            "patch": verifiers.PatchVerifier(),
            "tests": TestsVerifier(self.fixtures, trust_cache=trust_cache),
        }

    def interact(self, task: Task) -> None:
        """A repository has no steps: the agent works on it, and what it leaves is judged."""

    def open(self, task: Task, attempt: Attempt, batch: Batch) -> RepositorySubmission:
        return RepositorySubmission(self.fixtures.of(task), attempt, batch)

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
