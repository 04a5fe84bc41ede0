"""What runs in a Ray worker. A node keeps a store of its own, as a cache of the driver's."""

import atexit
import contextlib
import functools
import io
import os
import pickle
import tempfile
from collections.abc import Sequence
from typing import Any, NamedTuple

import ray

from traaviis import __version__
from traaviis.objects import ids
from traaviis.objects.links import closure
from traaviis.objects.packfile import read_pack
from traaviis.objects.refusal import MachineFault, Refusal, UsageFault
from traaviis.objects.store import Store, Transaction
from traaviis.runs.harness import Harness, Needs, Work
from traaviis.sandbox.cache import Cache
from traaviis.sandbox.launch import Confinement

# Tasks and snapshots whose closures this process has checked.
_whole: set[str] = set()
_open = contextlib.ExitStack()
atexit.register(_open.close)


class Orders(NamedTuple):
    """What holds for every item of a run."""

    work: Work[Any, Any]
    confinement: Confinement
    replaying: bool
    # The driver's answers, in case a node can see them after all.
    hidden: list[str]
    # Nodes must judge as the driver would.
    versions: object


class Answer(NamedTuple):
    """`done` with a result and its objects, `lacking`, `unfit` or `refused`."""

    state: str
    node: str
    result: Any = None
    # Each object as its kind and its bytes. The driver works out their ids.
    objects: Sequence[tuple[str, bytes]] = ()


def versions_of(harness: Harness) -> object:
    return __version__, harness.registry.runtime_context()["verifier_versions"]


def token_places() -> list[str]:
    """Return where Ray may keep its token."""
    sessions = os.path.join(os.environ.get("RAY_TMPDIR", tempfile.gettempdir()), "ray")
    named = os.environ.get("RAY_AUTH_TOKEN_PATH")
    return [os.path.expanduser("~/.ray"), sessions, *([named] if named else [])]


def run(orders: bytes, item: object, needs: Needs) -> Answer:
    node = ray.get_runtime_context().get_node_id()
    try:
        harness, work = _prepare(orders)
    except Refusal as refusal:
        return Answer("unfit", node, refusal)
    if lacking(needs.roots):
        return Answer("lacking", node)
    harness.repositories.prepared_tasks.layers.given.update(needs.layers)
    try:
        result = work.do(harness, item, transaction := Transaction(harness.store))
        made = closure(transaction, work.made(result), stop=needs.task_id.__eq__)
        objects = [(ids.kind_of(oid), b"".join(transaction.stream(oid))) for oid in made]
    except Refusal as refusal:
        # The driver has checked the options, so what is wrong with them here is this node's.
        is_unfit = isinstance(refusal, MachineFault | UsageFault)
        return Answer("unfit" if is_unfit else "refused", node, refusal)
    return Answer("done", node, result, objects)


def lacking(roots: Sequence[str]) -> list[str]:
    """Return what the roots reach and this node has no sound copy of, as far as it can see."""
    transaction, missing, seen = Transaction(_store()), list[str](), list[str]()

    def stop(oid: str) -> bool:
        if oid in _whole:
            return True
        (seen if transaction.has_intact(oid) else missing).append(oid)
        return missing[-1:] == [oid]

    for _ in closure(transaction, roots, stop=stop):
        pass
    if not missing:
        _whole.update(oid for oid in seen if ids.kind_of(oid) in ("task", "snap"))
    return missing


def receive(pack: bytes, roots: Sequence[str]) -> list[str]:
    with _store().batch() as transaction:
        read_pack(io.BytesIO(pack), transaction, "the driver's objects")
    return lacking(roots)


@functools.cache
def _store() -> Store:
    # A crash may damage it, and what is damaged is fetched again.
    return Store(Cache().unsealed("objects"), create=True, durable=False)


@functools.lru_cache(1)
def _prepare(pickled: bytes) -> tuple[Harness, Work[Any, Any]]:
    orders: Orders = pickle.loads(pickled)
    _prepare.cache_clear()
    _open.close()
    harness = Harness(_store(), orders.confinement, 1, replaying=orders.replaying)
    _open.enter_context(harness)
    if versions_of(harness) != orders.versions:
        cause = "it has another version of traaviis, or other verifiers"
        raise MachineFault("NODE_UNFIT", cause, "install the driver's version on every node")
    harness.sandbox.hide([*orders.hidden, *token_places()])
    return harness, orders.work
