"""The verifiers that one command runs and replays with."""

import threading
import warnings
from collections.abc import Iterable, Mapping

from traaviis.kernel.protocol import Task, Verifier
from traaviis.objects.canonical import Document

# Signals that every receipt names, and that have evidence only where a verifier is wired.
WORLD_SIGNALS = ("native", "oracle")


class VerifierMissing(UserWarning):
    """A task asks for a verifier that this installation does not have."""


class Registry:
    """The verifiers at hand, by the signal that each judges."""

    def __init__(self, verifiers: Mapping[str, Verifier], *, injected: bool = False) -> None:
        self._verifiers = dict(verifiers)
        self._injected = injected
        self._warned: set[str] = set()
        self._guard = threading.Lock()

    def wire(self, task: Task) -> dict[str, Verifier]:
        """Return the verifiers that a task needs, by signal. The task alone decides."""
        plan = task.spec.verifier_plan
        for name in {*task.reward.signals, *plan.required} - self._verifiers.keys():
            with self._guard:
                first = name not in self._warned
                self._warned.add(name)
            if first:
                warnings.warn(VerifierMissing(f"there is no verifier for `{name}`"), stacklevel=1)
        return {
            name: self._verifiers[name]
            for name in task.signals
            if name in self._verifiers and self._verifiers[name].applies(task)
        }

    def runtime_context(self, only: Iterable[str] | None = None) -> Document:
        """Name the verifiers, or `only` those that really ran, for a report."""
        names = (
            []
            if self._injected
            else sorted(self._verifiers.keys() & set(self._verifiers if only is None else only))
        )
        return {
            "registry_version": None if self._injected else "traaviis.verifier-registry.v1",
            "wiring": "caller_supplied" if self._injected else "registry",
            "verifiers_available": names,
            "verifier_versions": {name: self._verifiers[name].version for name in names},
        }
