"""Work that many threads need and only one should do."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable


class Once[Value]:
    """Makes each key's value once, and keeps the most recently used ones."""

    def __init__(self, keep: int = 1 << 30) -> None:
        self._keep = keep
        self._guard = threading.Lock()
        self._slots: OrderedDict[Hashable, tuple[threading.Lock, list[Value]]] = OrderedDict()

    def get(
        self,
        key: Hashable,
        make: Callable[[], Value],
        still_good: Callable[[Value], bool] = lambda value: True,
    ) -> Value:
        with self._guard:
            if key not in self._slots:
                self._slots[key] = threading.Lock(), []
            lock, made = self._slots[key]
            self._slots.move_to_end(key)
            if len(self._slots) > self._keep:
                self._slots.popitem(last=False)
        with lock:
            if not (made and still_good(made[0])):
                made[:] = [make()]
            return made[0]
