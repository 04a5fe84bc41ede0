"""What one command runs with: a sandbox, a verifier registry, and a pool of threads."""

import contextlib
import json
import os
import queue
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Self

from traaviis.engine.engines import load_engine
from traaviis.kernel.protocol import Verifier
from traaviis.kernel.registry import Registry, VerifierMissing
from traaviis.kernel.sessions import Kernel, unsupported_substrate
from traaviis.objects import ids, refs
from traaviis.objects.documents import REPOSITORY, WORLD, TaskSpec, load
from traaviis.objects.refusal import Refusal, UsageFault
from traaviis.objects.store import Store
from traaviis.plumbing.open_environment import ANSWERS_NOTE, find_solution
from traaviis.plumbing.pools import Listener, LocalPool, Pool, Work
from traaviis.sandbox.launch import Confinement
from traaviis.sandbox.sandbox import Sandbox
from traaviis.substrates.repository.substrate import RepositorySubstrate
from traaviis.substrates.world.substrate import WorldSubstrate

_HEARTBEAT_SECONDS = 0.5
_STOPPING_SECONDS = 120


class Harness:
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
        self.pool = pool or LocalPool()
        self.jobs = jobs or len(os.sched_getaffinity(0))
        self.sandbox = Sandbox(confinement or Confinement(), self.jobs)
        self.repositories = RepositorySubstrate(store, self.sandbox, self.jobs)
        self.repositories.fixtures.find_solution = partial(find_solution, store)
        self.worlds = WorldSubstrate(self.sandbox)
        if verifiers is not None:
            registry = Registry(verifiers, injected=True)
        self.registry = registry or self._usual_registry(replaying)
        self.sandbox.hide([store.path, *self._known_answers()])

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
        self.pool.perform(self, work, items, listener)

    def each[Item, Result](
        self,
        work: Callable[[Item], Result],
        items: Iterable[Item],
        on_result: Callable[[Result], None] = lambda result: None,
        on_wait: Callable[[], None] = lambda: None,
    ) -> list[Result]:
        """Start the items in order, `jobs` at a time, and return their results in that order.

        An exception, here or in the work, kills all that is running before it goes on.
        """
        pending, guard, results = enumerate(items), threading.Lock(), {}
        finished: queue.SimpleQueue[tuple[int, Result] | BaseException | None] = queue.SimpleQueue()
        stopping = threading.Event()

        def serve() -> None:
            try:
                while not stopping.is_set():
                    with guard:
                        taken = next(pending, None)
                    if taken is None:
                        break
                    finished.put((taken[0], work(taken[1])))
            except BaseException as failure:
                finished.put(failure)
            finally:
                finished.put(None)

        threads = [threading.Thread(target=serve, daemon=True) for _ in range(self.jobs)]
        busy = len(threads)
        try:
            for thread in threads:
                thread.start()
            while busy:
                try:
                    result = finished.get(timeout=_HEARTBEAT_SECONDS)
                except queue.Empty:
                    on_wait()
                    continue
                if isinstance(result, BaseException):
                    raise result
                if result is None:
                    busy -= 1
                else:
                    results[result[0]] = result[1]
                    on_result(result[1])
        finally:
            stopping.set()
            with self.sandbox.cancelling() if busy else contextlib.nullcontext():
                for thread in threads:
                    if thread.ident:
                        thread.join(_STOPPING_SECONDS)
        return [results[number] for number in range(len(results))]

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

    def _known_answers(self) -> Iterator[str]:
        for ref in refs.listing(self.store, "envs/"):
            for note in refs.notes(self.store, ref, ANSWERS_NOTE).values():
                yield from json.loads(self.store.read(note))
