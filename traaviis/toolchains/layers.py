"""A lock's layers: frozen in the store like subjects, built once, and carried with evidence."""

import datetime
import platform
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import to_builtins

from traaviis.objects import files, ids, paths, refs
from traaviis.objects.documents import CondaPackage, Lock, Manifest, load
from traaviis.objects.once import Once
from traaviis.objects.refusal import ToolUnavailable
from traaviis.objects.store import Store, Transaction
from traaviis.objects.trees import TreeBuilder
from traaviis.sandbox.launch import Mount
from traaviis.sandbox.sandbox import Sandbox
from traaviis.toolchains import pythons
from traaviis.toolchains.prefixes import BuildPython, Prefix, lay_out
from traaviis.toolchains.provider import TOOLCHAIN

if TYPE_CHECKING:
    from traaviis.toolchains.conda import CondaForge
    from traaviis.toolchains.pypi.provider import PyPI
    from traaviis.toolchains.pypi.uv import Uv

# A ref carries each layer as a note, under this and the layer's key.
LAYER_NOTES = "layers/"


class Layers:
    """Finds and builds layers for one command. Threads may share it."""

    def __init__(self, sandbox: Sandbox, store: Store) -> None:
        self.sandbox = sandbox
        self.store = store
        # By key: the layers that a cluster's driver has sent.
        self.given: dict[str, str] = {}
        # Whether the layers that came with anybody's results are used, as they are for a replay.
        self.takes_carried = False
        self._built: Once[str] = Once()
        self._uv: Once[Uv] = Once()
        self._conda: Once[CondaForge] = Once()

    def prefix(self, lock: Lock, python: str, task_id: str | None = None) -> Prefix:
        """Return the folder of a lock's packages. With no conda package, Python is the host's."""
        found = self.of(lock, python, task_id)
        host = None if lock.conda else pythons.installed(python)
        if not (lock.conda or host):
            found = self._fetched_python(python) | found
        is_ours = all(own_layer(self.store, key) == layer for key, layer in found.items())
        with_host = (python, host) if host else None
        return lay_out(self.sandbox, self.store, [*found.values()], with_host, trusted=is_ours)

    def of(self, lock: Lock, python: str, task_id: str | None = None) -> dict[str, str]:
        """Return a lock's layers by their keys, the lowest first. Absent ones are built."""

        def of_conda(folder: Path) -> None:
            self.conda(None).install(lock.conda, folder)

        def of_pypi(folder: Path) -> None:
            self.pypi(lock.conda, python, lock.as_of).install(lock.packages, folder)

        builds = [*([of_conda] if lock.conda else []), *([of_pypi] if lock.packages else [])]
        return {
            key: self._found(key, task_id) or self._build(key, build)
            for key, build in zip(keys_of(lock, python), builds, strict=True)
        }

    def conda(self, as_of: datetime.date | None) -> CondaForge:
        from traaviis.toolchains.conda import CondaForge

        return self._conda.get(as_of, lambda: CondaForge(self.sandbox, as_of))

    def pypi(self, conda: list[CondaPackage], python: str, as_of: datetime.date | None) -> PyPI:
        """Return the provider for the Python among some conda packages, or else for the host's."""
        from traaviis.toolchains.pypi.provider import PyPI
        from traaviis.toolchains.pypi.uv import Uv

        if not conda and (host := pythons.installed(python)):
            builder = BuildPython(python, host.path, host.all_mounts)
        else:
            found = self.of(Lock("", [], conda), python) or self._fetched_python(python)
            entry = lay_out(self.sandbox, self.store, [*found.values()], None, compiled=False).entry
            mounts = [Mount(str(entry.path), TOOLCHAIN)]
            builder = BuildPython(python, f"{TOOLCHAIN}/bin/python{python}", mounts, entry)
        return PyPI(self._uv.get(None, lambda: Uv(self.sandbox)), builder, self.store, as_of)

    def _fetched_python(self, python: str) -> dict[str, str]:
        """Stand in for a Python of the host's that this machine lacks."""

        def build(folder: Path) -> None:
            try:
                self.conda(None).install(self.conda(None).lock([f"python={python}"]), folder)
            except ToolUnavailable as refusal:
                raise pythons.missing(f"Python {python}", python, refusal.cause) from refusal

        key = _key("python", python)
        return {key: self._found(key, None) or self._build(key, build)}

    def _found(self, key: str, task_id: str | None) -> str | None:
        """One that was built here comes first. An environment's serve its own tasks alone."""
        if layer := self.given.get(key) or own_layer(self.store, key):
            return layer
        for ref, _ in () if self.sandbox.confinement.rebuild else refs.notes_about(self.store, key):
            layer = refs.note(self.store, ref, LAYER_NOTES + key)
            if layer and (self.takes_carried or self._lists(ref, task_id)):
                return layer
        return None

    def _lists(self, ref: str, task_id: str | None) -> bool:
        env_id = refs.read(self.store, ref) if ref.startswith("envs/") else None
        members = load(self.store, env_id, Manifest).tasks if env_id else ()
        return any(member.task_id == task_id for member in members)

    def _build(self, key: str, install: Callable[[Path], None]) -> str:
        def build() -> str:
            with self.sandbox.cache.turn(f"layer-{key}"):
                if layer := own_layer(self.store, key):
                    return layer  # Another command has just built it.
                with self.sandbox.folder(on_disk=True) as folder, self.store.batch() as transaction:
                    install(folder / "layer")
                    layer = _freeze(transaction, folder / "layer")
                self.store.remember(bytes.fromhex(key), layer.encode(), layer)
            return layer

        return self._built.get(key, build)


def keys_of(lock: Lock, python: str) -> list[str]:
    """Return what each of a lock's layers is known by, the lowest first."""
    conda = [_key(lock.conda)] if lock.conda else []
    return [*conda, *([_key(lock.packages, conda, python, lock.as_of)] if lock.packages else [])]


def own_layer(store: Store, key: str) -> str | None:
    """Return the layer that was built for a key on this machine, if the store still has it."""
    layer = (store.recall(bytes.fromhex(key)) or b"").decode()
    return layer if layer and store.has(layer) else None


def _key(*parts: object) -> str:
    return ids.fingerprint(["layer", platform.machine(), to_builtins(parts)])[-64:]


def _freeze(transaction: Transaction, root: Path) -> str:
    """Bytecode is left out: it is not the same twice, and `lay_out` makes it."""
    tree = TreeBuilder(transaction)
    for path, entry in files.walk(root, lambda _, entry: entry.name != "__pycache__"):
        if paths.is_safe(path):
            tree.add_from_disk(str(root), path, entry.stat(follow_symlinks=False).st_mode)
    return transaction.put_document("snap", tree.document())
