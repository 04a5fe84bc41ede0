"""Choosing each task's Python and packages: those in `env.lock`, or else new ones."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msgspec import to_builtins

from traaviis.formats import env_lock
from traaviis.formats.env_toml import TaskSource
from traaviis.objects.canonical import Document
from traaviis.objects.documents import Lock, LockedPackage
from traaviis.sandbox.launch import Confinement
from traaviis.sandbox.sandbox import Sandbox
from traaviis.toolchains import pythons
from traaviis.toolchains.pypi.provider import PyPI
from traaviis.toolchains.pypi.wheels import Interpreter

type Solver = Callable[[Sequence[str], str], list[LockedPackage]]


class EnvLock:
    """What one `pack` has pinned."""

    def __init__(self, solve: Solver, file: Path | None) -> None:
        """Start from what `file` holds. `solve` locks any other requirements for a Python."""
        self._solve = solve
        entries = env_lock.read(file) if file else []
        self._solved = {(each.python, *each.requirements): each.packages for each in entries}
        self._by_task = {name: each.python for each in entries for name in each.tasks}
        self._by_needs = {tuple(each.requirements): each.python for each in entries if each.tasks}
        self._on_path: dict[tuple[str, ...], str | None] = {}
        self._used: dict[tuple[str, ...], set[str]] = {}

    def pin(
        self, task: TaskSource, requirements: Sequence[str], tools: Sequence[str]
    ) -> tuple[str | None, Document | None]:
        """Return a task's Python and its lock. A task may need neither."""
        needs = tuple(sorted(set(requirements)))
        named = task.python or (pythons.named_by(tools) if needs else None)
        python = named or self._usual_python(task.name, needs, tuple(tools))
        if python is None or (named and not needs):
            return python, None
        key = (python, *needs)
        if key not in self._solved:
            self._solved[key] = self._solve(needs, python) if needs else []
        self._used.setdefault(key, set()).update([] if named else [task.name])
        return python, to_builtins(Lock("traaviis.lock.v1", self._solved[key])) if needs else None

    def save(self, file: Path) -> None:
        """Write what was pinned, and nothing else."""
        entries = [
            env_lock.Pinned(key[0], list(key[1:]), sorted(tasks), self._solved[key])
            for key, tasks in sorted(self._used.items())
        ]
        env_lock.write(file, entries)

    def _usual_python(
        self, name: str, needs: tuple[str, ...], tools: tuple[str, ...]
    ) -> str | None:
        if not needs and set(tools).isdisjoint(pythons.PYTHON_TOOLS):
            return None
        # By name, so that new requirements keep it; by requirements, so that a new name does.
        if known := self._by_task.get(name) or self._by_needs.get(needs):
            return known
        if needs:
            return pythons.OWN_VERSION
        if tools not in self._on_path:
            self._on_path[tools] = pythons.on_path(tools)
        return self._on_path[tools]


@contextlib.contextmanager
def locker(confinement: Confinement, fresh: bool, file: Path | None = None) -> Iterator[EnvLock]:
    """Lend a lock that starts from `file`, unless it is to be `fresh`."""
    with contextlib.ExitStack() as stack:

        @functools.cache
        def sandbox() -> Sandbox:
            return stack.enter_context(Sandbox(confinement))

        def solve(requirements: Sequence[str], python: str) -> list[LockedPackage]:
            return PyPI(sandbox(), Interpreter.find(python)).lock(requirements)

        yield EnvLock(solve, None if fresh else file)
