"""Choosing each task's Python and packages: those in `env.lock`, or else new ones."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msgspec import structs, to_builtins

from traaviis.formats import env_lock
from traaviis.formats.env_lock import Pinned, Wanted
from traaviis.formats.env_toml import TaskSource
from traaviis.formats.requirements import Requirements
from traaviis.objects.canonical import Document
from traaviis.objects.documents import Lock
from traaviis.objects.store import Store
from traaviis.sandbox.launch import Confinement
from traaviis.sandbox.sandbox import Sandbox
from traaviis.toolchains import pythons
from traaviis.toolchains.layers import Layers


class EnvLock:
    """What one `pack` has pinned."""

    def __init__(self, layers: Callable[[], Layers], file: Path | None) -> None:
        """Start from what `file` holds. `layers` is asked for only when there is more to solve."""
        self._layers = layers
        entries = env_lock.read(file) if file else []
        self._solved = {each.key: each for each in entries}
        self._by_task = {name: each.python for each in entries for name in each.tasks}
        self._by_needs = {each.requirements: each.python for each in entries if each.tasks}
        self._on_path: dict[tuple[str, ...], str | None] = {}
        self._used: dict[Wanted, set[str]] = {}

    def pin(
        self, task: TaskSource, needs: Requirements, tools: Sequence[str]
    ) -> tuple[str | None, Document | None]:
        """Return a task's Python and its lock. A task may need neither."""
        requirements, programs = (
            tuple(sorted(set(needs.requirements))),
            {*task.packages, *needs.conda},
        )
        has_python_packages, stated = (
            bool(requirements or needs.locked),
            task.python or needs.python,
        )
        named = stated or (pythons.named_by(tools) if has_python_packages else None)
        python = named or self._usual_python(
            task.name, requirements, tuple(tools), has_python_packages
        )
        if not (has_python_packages or programs or (python and not named)):
            return python, None
        if python and (stated or programs):
            programs.add(f"python={python}")
        wanted = Wanted(python, requirements, tuple(sorted(programs)), task.as_of)
        if wanted not in self._solved:
            self._solved[wanted] = self._solve(wanted)
        self._used.setdefault(wanted, set()).update([] if named or not python else [task.name])
        solved, fixed = self._solved[wanted], {package.name for package in needs.locked}
        packages = [*needs.locked, *(each for each in solved.packages if each.name not in fixed)]
        lock = Lock("traaviis.lock.v1", packages, solved.conda, task.as_of)
        return python, to_builtins(lock) if packages or solved.conda else None

    def save(self, file: Path) -> None:
        """Write what was pinned, and nothing else."""
        used = sorted(self._used.items(), key=lambda item: repr(item[0]))
        env_lock.write(
            file, [structs.replace(self._solved[key], tasks=sorted(tasks)) for key, tasks in used]
        )

    def _solve(self, wanted: Wanted) -> Pinned:
        conda = self._layers().conda(wanted.as_of).lock(wanted.programs) if wanted.programs else []
        packages = []
        if wanted.requirements:
            provider = self._layers().pypi(conda, str(wanted.python), wanted.as_of)
            packages = provider.lock(wanted.requirements)
        return Pinned(**structs.asdict(wanted), packages=packages, conda=conda)

    def _usual_python(
        self, name: str, requirements: tuple[str, ...], tools: tuple[str, ...], is_needed: bool
    ) -> str | None:
        if not is_needed and set(tools).isdisjoint(pythons.PYTHON_TOOLS):
            return None
        # By name, so that new requirements keep it; by requirements, so that a new name does.
        if known := self._by_task.get(name) or self._by_needs.get(requirements):
            return known
        if is_needed:
            return pythons.OWN_VERSION
        if tools not in self._on_path:
            self._on_path[tools] = pythons.on_path(tools)
        return self._on_path[tools]


@contextlib.contextmanager
def locker(store: Store, confinement: Confinement, file: Path | None) -> Iterator[EnvLock]:
    """Lend a lock that starts from `file`, if there is one."""
    with contextlib.ExitStack() as stack:
        yield EnvLock(
            functools.cache(lambda: Layers(stack.enter_context(Sandbox(confinement)), store)), file
        )
