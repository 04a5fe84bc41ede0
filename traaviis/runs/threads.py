"""Working through items on a few threads, and stopping them all at once."""

import contextlib
import queue
import threading
from collections.abc import Callable, Iterable

_HEARTBEAT_SECONDS = 0.5
_STOPPING_SECONDS = 120


def in_threads[Item, Result](
    work: Callable[[Item], Result],
    items: Iterable[Item],
    jobs: int,
    on_result: Callable[[Result], None],
    on_wait: Callable[[], None],
    cancelling: Callable[[], contextlib.AbstractContextManager[None]],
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

    threads = [threading.Thread(target=serve, daemon=True) for _ in range(jobs)]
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
        with cancelling() if busy else contextlib.nullcontext():
            for thread in threads:
                if thread.ident:
                    thread.join(_STOPPING_SECONDS)
    return [results[number] for number in range(len(results))]
