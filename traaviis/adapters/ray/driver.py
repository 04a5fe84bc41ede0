"""The driver's side: it hands items to Ray, supplies nodes with objects, and takes evidence in."""

import contextlib
import functools
import io
import itertools
import pickle
import queue
import threading
import time
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from traaviis.adapters.ray import node
from traaviis.objects.documents import TaskSpec, load
from traaviis.objects.links import closure
from traaviis.objects.packfile import Contents, write_pack
from traaviis.objects.refusal import MachineFault, Refusal, TaskFault
from traaviis.objects.store import Transaction
from traaviis.runs.carrying import built_layers
from traaviis.runs.harness import Harness, Listener, Needs, Work, node_failed

MAX_LOSSES = 5

_HEARTBEAT_SECONDS = 0.5
_CENSUS_SECONDS = 5.0
_SUPPLY_SECONDS = 1800
_PARCEL_BYTES = 32 << 20

# Ray must never run one again by itself: an agent may answer differently the second time.
_run = ray.remote(num_cpus=1, max_retries=0)(node.run)
_lacking = ray.remote(num_cpus=0, max_retries=0)(node.lacking)
_receive = ray.remote(num_cpus=0, max_retries=0)(node.receive)


@dataclass(eq=False)
class _Job:
    """One item on its way to a node or back."""

    item: Any
    needs: Needs
    losses: int = 0
    # The node that it waits to be supplied.
    supplying: str | None = None


class Driver:
    """Runs one kind of work on a cluster, from the machine that has the store."""

    def __init__(
        self, harness: Harness, work: Work[Any, Any], jobs: int | None, sent: Counter[str]
    ) -> None:
        self._store, self._jobs, self._sent = harness.store, jobs, sent
        # It is never committed, so the agent's files are no part of the store.
        self._objects = Transaction(harness.store)
        self._work = work.packed(self._objects)
        sandbox = harness.sandbox
        hidden, versions = [*sandbox.hidden, *node.token_places()], node.versions_of(harness)
        orders = node.Orders(self._work, sandbox.confinement, harness.replaying, hidden, versions)
        self._orders = pickle.dumps(orders)
        self._events: queue.SimpleQueue[tuple[_Job, Future[Any]]] = queue.SimpleQueue()
        self._flying: dict[_Job, Any] = {}
        self._suppliers = ThreadPoolExecutor(16)
        self._turns: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._subject_of = functools.lru_cache(4096)(self._subject)
        self._layers = harness.repositories.prepared_tasks.layers
        self._layers_of = functools.lru_cache(4096)(self._built_layers)
        self._holders: dict[str, str] = {}
        self._unfit: set[str] = set()
        self._census, self._room = -_CENSUS_SECONDS, 0

    def run(self, items: Iterator[Any], listener: Listener[Any]) -> None:
        while True:
            for item in itertools.islice(items, max(0, self._window() - len(self._flying))):
                needs = self._work.needs(self._objects, item)
                self._submit(_Job(item, needs._replace(layers=self._layers_of(needs.task_id))))
            if not self._flying:
                return
            try:
                job, outcome = self._events.get(timeout=_HEARTBEAT_SECONDS)
            except queue.Empty:
                listener.waiting()
                continue
            self._settle(job, outcome, listener)

    def close(self) -> None:
        """Killing a worker ends its sandbox too."""
        for running in filter(None, self._flying.values()):
            ray.cancel(running, force=True)
        self._suppliers.shutdown(wait=False, cancel_futures=True)

    def _window(self) -> int:
        """More than the cluster can run, so that no worker waits and an autoscaler acts."""
        if self._jobs is None and time.monotonic() - self._census > _CENSUS_SECONDS:
            self._census = time.monotonic()
            self._room = int(1.25 * ray.cluster_resources().get("CPU", 0)) + 2
        return self._jobs or self._room

    def _submit(self, job: _Job) -> None:
        """Ray places the job: where it was just supplied, else by its subject if it can."""
        supplied, job.supplying = job.supplying, None
        holder = supplied or self._holders.get(self._subject_of(job.needs.task_id))
        placing: dict[str, Any] = {}
        if self._unfit and not supplied:
            placing["label_selector"] = {"ray.io/node-id": f"!in({','.join(self._unfit)})"}
        elif holder:
            placing["scheduling_strategy"] = NodeAffinitySchedulingStrategy(
                holder, soft=True, _spill_on_unavailable=not supplied
            )
        running = _run.options(**placing).remote(self._orders, job.item, job.needs)
        self._watch(job, running.future(), running)

    def _watch(self, job: _Job, outcome: Future[Any], running: object = None) -> None:
        self._flying[job] = running
        outcome.add_done_callback(lambda done: self._events.put((job, done)))

    def _settle(self, job: _Job, outcome: Future[Any], listener: Listener[Any]) -> None:
        del self._flying[job]
        try:
            answer: node.Answer | None = outcome.result()
        except RayTaskError as failure:
            raise node_failed(f"a worker failed: {failure.cause!r:.400}") from failure
        except RayError as loss:
            job.losses, job.supplying, answer = job.losses + 1, None, None
            if job.losses > MAX_LOSSES:
                cause = f"{job.losses} workers were lost on {job.needs.task_id}: {loss!s:.300}"
                raise node_failed(cause) from loss
        if answer is None:
            self._submit(job)
        elif answer.state == "done":
            self._take(job, answer, listener)
        elif answer.state == "lacking":
            job.supplying = answer.node
            turn = self._turns[answer.node]
            self._watch(job, self._suppliers.submit(self._supply, answer.node, turn, job.needs))
        elif answer.state == "unfit":
            self._exclude(answer.node, answer.result)
            self._submit(job)
        else:
            raise answer.result

    def _take(self, job: _Job, answer: node.Answer, listener: Listener[Any]) -> None:
        self._holders[self._subject_of(job.needs.task_id)] = answer.node
        transaction = Transaction(self._store)
        for kind, content in answer.objects:
            transaction.put(content, kind)
        made = closure(transaction, self._work.made(answer.result), stop=job.needs.task_id.__eq__)
        if not all(map(transaction.has, made)):
            raise node_failed("a node's evidence is not what its ids say")
        result = self._work.accept(transaction, job.item, answer.result)
        listener.keep(result, transaction)
        listener.finished(result)

    def _supply(self, target: str, turn: threading.Lock, needs: Needs) -> None:
        """A node gets one supply at a time, so the next finds what this one brought."""
        there = {"scheduling_strategy": NodeAffinitySchedulingStrategy(target, soft=False)}
        roots = needs.roots
        with turn:
            missing = ray.get(_lacking.options(**there).remote(roots), timeout=_SUPPLY_SECONDS)
            while missing:
                totals = itertools.accumulate(map(self._objects.size, missing), initial=0)
                count = sum(1 for _ in itertools.takewhile(_PARCEL_BYTES.__gt__, totals))
                write_pack(self._objects, missing[:count], Contents(), parcel := io.BytesIO())
                self._sent[target] += parcel.tell()
                receiving = _receive.options(**there).remote(parcel.getvalue(), roots)
                missing = ray.get(receiving, timeout=_SUPPLY_SECONDS)

    def _exclude(self, node_id: str, refusal: Refusal) -> None:
        nodes = ray.nodes()  # type: ignore[no-untyped-call]
        alive = {each["NodeID"]: each for each in nodes if each["Alive"]}
        name = f"node {node_id[:8]} ({alive.get(node_id, {}).get('NodeManagerHostname')})"
        known, self._unfit = node_id in self._unfit, self._unfit | {node_id}
        if all(n in self._unfit for n, each in alive.items() if each["Resources"].get("CPU")):
            cause = f"no node can run this; {name}: {refusal.cause}"
            raise MachineFault(refusal.code, cause, "mend the nodes; `trvs doctor` on one says how")
        if not known:
            warnings.warn(f"{name} is not used: {refusal}", stacklevel=1)

    def _built_layers(self, task_id: str) -> dict[str, str]:
        """They are built once, here. If that fails, a node tries and reports why."""
        with contextlib.suppress(TaskFault):
            return built_layers(self._layers, [task_id])
        return {}

    def _subject(self, task_id: str) -> str:
        return str(load(self._store, task_id, TaskSpec).subject)
