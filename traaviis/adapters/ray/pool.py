"""The pool that runs work on Ray. It connects when first given some."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Iterable
from typing import Self

from traaviis.adapters.ray.connection import connected
from traaviis.objects.refusal import MachineFault
from traaviis.runs.harness import Harness, Listener, Work


class RayPool:
    """`address` is a cluster's, `auto` or `local`. `jobs` bounds the items in flight."""

    def __init__(self, address: str, jobs: int | None = None) -> None:
        self._address = address
        self.jobs = jobs
        self._stack: contextlib.ExitStack | None = None
        # The bytes of objects that each node has been sent.
        self.sent: Counter[str] = Counter()

    def perform[Item, Result](
        self,
        harness: Harness,
        work: Work[Item, Result],
        items: Iterable[Item],
        listener: Listener[Result],
    ) -> None:
        if harness.sandbox.confinement.trusted_local:
            cause = "outside a sandbox an agent could read Ray's token, and run code on any node"
            raise MachineFault("SANDBOX_UNAVAILABLE", cause, "drop --trusted-local, or --ray")
        pending = iter(items)
        first = list(itertools.islice(pending, 1))
        if not first:
            return
        if self._stack is None:
            self._stack = connected(self._address)
        from traaviis.adapters.ray.driver import Driver

        with contextlib.closing(Driver(harness, work, self.jobs, self.sent)) as driver:
            driver.run(itertools.chain(first, pending), listener)

    def close(self) -> None:
        if self._stack:
            self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
