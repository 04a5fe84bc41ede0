"""What one command runs with: a sandbox, a verifier registry, and a pool of threads."""

import itertools
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol, Self

from traaviis.engine.engines import load_engine
from traaviis.kernel.protocol import Verifier
from traaviis.kernel.registry import Registry, VerifierMissing
from traaviis.kernel.sessions import Kernel, unsupported_substrate
from traaviis.objects import ids, refs
from traaviis.objects.documents import REPOSITORY, WORLD, TaskSpec, load
from traaviis.objects.refusal import MachineFault, Refusal, UsageFault
from traaviis.objects.store import Objects, Store, Transaction
from traaviis.runs.environments import find_solution, noted_answers
from traaviis.runs.threads import in_threads
from traaviis.sandbox.launch import Confinement
from traaviis.sandbox.sandbox import Sandbox
from traaviis.substrates.repository.substrate import RepositorySubstrate
from traaviis.substrates.world.substrate import WorldSubstrate


class Needs(NamedTuple):
    """A node must hold the closures of these."""

    task_id: str
    others: Sequence[str] = ()
    # The layers of the task's toolchain, by key.
    layers: Mapping[str, str] = {}

    @property
    def roots(self) -> list[str]:
        return [self.task_id, *self.others, *self.layers.values()]


class Work[Item, Result]:
    """What is done for each item. A cluster pickles it, with its items and its results."""

    def needs(self, objects: Objects, item: Item) -> Needs:
        raise NotImplementedError

    def do(self, harness: Harness, item: Item, transaction: Transaction) -> Result:
        """New objects go into the transaction, which the caller may commit."""
        raise NotImplementedError

    def made(self, result: Result) -> Sequence[str]:
        """Return the new objects whose closures a node must send back."""
        return ()

    def accept(self, objects: Objects, item: Item, result: Result) -> Result:
        """Take a node's result, deriving from its objects all that can be."""
        return result

    def packed(self, transaction: Transaction) -> Work[Item, Result]:
        """Return this work for another machine, with the host's files that it uses stored."""
        return self


@dataclass(frozen=True)
class Listener[Result]:
    """Hears of results, in the order in which they finish."""

    finished: Callable[[Result], None]
    waiting: Callable[[], None] = lambda: None
    # Called before `finished`, and from any thread.
    keep: Callable[[Result, Transaction], None] = lambda result, transaction: None


class Pool(Protocol):
    """Other machines, on which the same work runs as on a harness's own threads."""

    def perform[Item, Result](
        self,
        harness: Harness,
        work: Work[Item, Result],
        items: Iterable[Item],
        listener: Listener[Result],
    ) -> None:
        """Give each item exactly one result. An exception stops all that runs before it goes on."""


class Harness:
    """Holds the sandbox and the verifiers for any number of verbs."""

    def __init__(
        self,
        store: Store,
        confinement: Confinement | None = None,
        jobs: int | None = None,
        *,
        replaying: bool = False,
        pool: Pool | None = None,
        registry: Registry | None = None,
        verifiers: Mapping[str, Verifier] | None = None,
    ) -> None:
        """`replaying` judges each baseline anew. `verifiers` stand in for the registry.

        Episodes, checks and replays run on the `pool`, by default this machine's threads.
        """
        if registry is not None and verifiers is not None:
            raise UsageFault(
                "VERIFIER_WIRING_AMBIGUOUS",
                "both a registry and injected verifiers were given",
                "pass one of them",
            )
        self.store = store
        self.replaying = replaying
        self.pool = pool
        self.jobs = jobs or len(os.sched_getaffinity(0))
        self.sandbox = Sandbox(confinement or Confinement(), self.jobs)
        self.repositories = RepositorySubstrate(store, self.sandbox, self.jobs)
        self.repositories.prepared_tasks.find_solution = partial(find_solution, store)
        self.worlds = WorldSubstrate(self.sandbox)
        if verifiers is not None:
            registry = Registry(verifiers, injected=True)
        self.registry = registry or self._usual_registry(replaying)
        answers = (noted_answers(store, ref) for ref in refs.listing(store, "envs/"))
        self.sandbox.hide(itertools.chain([store.path], *answers))

    def substrate(self, profile: str) -> RepositorySubstrate | WorldSubstrate:
        if profile not in (REPOSITORY, WORLD):
            raise unsupported_substrate(profile)
        return self.repositories if profile == REPOSITORY else self.worlds

    def kernel(self, task_ids: Iterable[str], profile: str | None = None) -> Kernel:
        """Without `profile`, the substrate is that of the tasks."""
        task_ids = list(task_ids)
        if profile is None:
            known = (load(self.store, t, TaskSpec) for t in task_ids if ids.is_id(t))
            profile = next((spec.substrate_profile for spec in known), REPOSITORY)
        return Kernel(self.store, self.substrate(profile), self.registry, task_ids)

    def perform[Item, Result](
        self, work: Work[Item, Result], items: Iterable[Item], listener: Listener[Result]
    ) -> None:
        def complete(item: Item) -> Result:
            transaction = Transaction(self.store)
            result = work.do(self, item, transaction)
            listener.keep(result, transaction)
            return result

        if self.pool:
            self.pool.perform(self, work, items, listener)
        else:
            self.each(complete, items, listener.finished, listener.waiting)

    def each[Item, Result](
        self,
        work: Callable[[Item], Result],
        items: Iterable[Item],
        on_result: Callable[[Result], None] = lambda result: None,
        on_wait: Callable[[], None] = lambda: None,
    ) -> list[Result]:
        return in_threads(work, items, self.jobs, on_result, on_wait, self.sandbox.cancelling)

    def close(self) -> None:
        self.sandbox.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _usual_registry(self, replaying: bool) -> Registry:
        try:
            engine = load_engine()
        except Refusal as refusal:
            # Tasks that need none of its verifiers can still be run.
            warnings.warn(VerifierMissing(str(refusal)), stacklevel=1)
            engine = None
        repository = self.repositories.verifiers(engine, trust_cache=not replaying)
        return Registry(repository | self.worlds.verifiers(engine))


def node_failed(cause: str) -> Refusal:
    hint = "look at the cluster's logs; finished episodes are kept, and --resume goes on"
    return MachineFault("CLUSTER_FAILED", cause, hint)
