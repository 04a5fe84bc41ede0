"""Where work runs: on this machine's threads, or on a cluster. Both run the same code."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

from traaviis.objects.refusal import MachineFault, Refusal
from traaviis.objects.store import Batch, Objects

if TYPE_CHECKING:
    from traaviis.plumbing.harness import Harness


class Needs(NamedTuple):
    """A node must hold the closures of these."""

    task_id: str
    others: Sequence[str] = ()


class Work[Item, Result]:
    """What is done for each item. A cluster pickles it, with its items and its results."""

    def needs(self, objects: Objects, item: Item) -> Needs:
        raise NotImplementedError

    def do(self, harness: Harness, item: Item, batch: Batch) -> Result:
        """New objects go into the batch, which the caller may commit."""
        raise NotImplementedError

    def made(self, result: Result) -> Sequence[str]:
        """Return the new objects whose closures a node must send back."""
        return ()

    def accept(self, objects: Objects, item: Item, result: Result) -> Result:
        """Take a node's result, deriving from its objects all that can be."""
        return result

    def packed(self, batch: Batch) -> Work[Item, Result]:
        """Return this work for another machine, with the host's files that it uses in a batch."""
        return self


@dataclass(frozen=True)
class Listener[Result]:
    """Hears of results, in the order in which they finish."""

    finished: Callable[[Result], None]
    waiting: Callable[[], None] = lambda: None
    # Called before `finished`, and from any thread.
    keep: Callable[[Result, Batch], None] = lambda result, batch: None


class Pool(Protocol):
    def perform[Item, Result](
        self,
        harness: Harness,
        work: Work[Item, Result],
        items: Iterable[Item],
        listener: Listener[Result],
    ) -> None:
        """Give each item exactly one result. An exception stops all that runs before it goes on."""


class LocalPool:
    def perform[Item, Result](
        self,
        harness: Harness,
        work: Work[Item, Result],
        items: Iterable[Item],
        listener: Listener[Result],
    ) -> None:
        def complete(item: Item) -> Result:
            batch = Batch(harness.store)
            result = work.do(harness, item, batch)
            listener.keep(result, batch)
            return result

        harness.each(complete, items, listener.finished, listener.waiting)


def node_failed(cause: str) -> Refusal:
    hint = "look at the cluster's logs; finished episodes are kept, and --resume goes on"
    return MachineFault("CLUSTER_FAILED", cause, hint)
