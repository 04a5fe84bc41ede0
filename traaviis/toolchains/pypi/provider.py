"""The provider of Python packages."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import to_builtins

from traaviis.objects.documents import LockedPackage
from traaviis.objects.store import Store
from traaviis.sandbox.cache import CacheEntry
from traaviis.sandbox.launch import Mount
from traaviis.sandbox.sandbox import Sandbox
from traaviis.toolchains.provider import SITE_HOOK, TOOLCHAIN, Provider
from traaviis.toolchains.pypi.wheels import Interpreter, Wheelhouse, only_file

_HOOK = f"import os, site; os.path.isdir('{SITE_HOOK}') and site.addsitedir('{SITE_HOOK}')\n"


class PyPI(Provider[list[LockedPackage]]):
    def __init__(
        self, sandbox: Sandbox, interpreter: Interpreter, store: Store | None = None
    ) -> None:
        self._wheelhouse = Wheelhouse(sandbox, interpreter, store)

    def lock(self, requirements: Sequence[str]) -> list[LockedPackage]:
        from traaviis.toolchains.pypi.locking import resolve

        return resolve(self._wheelhouse, requirements)

    def fetch(self, locked: list[LockedPackage]) -> Iterator[Path]:
        return (only_file(entry.path) for entry in self._wheelhouse.downloads(locked))

    def layer(self, locked: list[LockedPackage]) -> CacheEntry:
        def build(folder: Path) -> None:
            mounts = [Mount(str(folder), TOOLCHAIN, writable=True)]
            create = ["venv", "--relocatable", "--no-project", "--allow-existing", TOOLCHAIN]
            self._wheelhouse.run_uv(create, mounts, [], "making the toolchain")
            if pins := [each.pin for each in locked if self._wheelhouse.interpreter.needs(each)]:
                install = ["pip", "install", "--no-deps", "--no-build", "--compile-bytecode"]
                install += ["--python", f"{TOOLCHAIN}/bin/python", *pins]
                self._wheelhouse.run_uv(install, mounts, locked, "installing the requirements")
            for site in folder.glob("lib/*/site-packages"):
                (site / "zz-trvs.pth").write_text(_HOOK)

        key = [_HOOK, to_builtins(locked), self._wheelhouse.interpreter.identity]
        return self._wheelhouse.sandbox.cache.entry("toolchain", key, build)
