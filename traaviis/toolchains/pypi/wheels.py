"""From a lock to wheels: the host downloads by hash, and anything that builds is sandboxed."""

import contextlib
import os
import platform
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from msgspec import to_builtins

from traaviis.objects import refs, trees
from traaviis.objects.documents import LockedPackage
from traaviis.objects.refusal import MachineFault
from traaviis.objects.store import Store
from traaviis.sandbox.cache import CacheEntry
from traaviis.sandbox.launch import Launch, Limits, Mount
from traaviis.sandbox.programs import Program
from traaviis.sandbox.sandbox import Sandbox
from traaviis.toolchains import pythons
from traaviis.toolchains.pypi.index import Index, toolchain_unavailable

WHEELS = "/wheels"

# The notes under which a ref carries locked files, each by its name.
CARRIED_NOTES = "wheels/"

_BUILD_LIMITS = Limits(memory=16 << 30, processes=4096, disk=32 << 30)


@dataclass(frozen=True)
class Interpreter:
    program: Program
    # Such as `3.14.2`.
    release: str

    @classmethod
    def find(cls, python: str | None, tools: Sequence[str] = ()) -> Interpreter:
        """Return that version, else the `python3.N` among the tools, else the one that runs us."""
        version = python or pythons.named_by(tools) or pythons.OWN_VERSION
        program = pythons.find_python(version)
        return cls(program, pythons.release_of(program) or f"{version}.0")

    @property
    def version(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.release)[:3]))

    @property
    def identity(self) -> list[object]:
        return [self.program.path, self.release, os.stat(self.program.path).st_ctime_ns]

    def needs(self, package: LockedPackage) -> bool:
        from packaging.markers import Marker

        python = dict.fromkeys(("python_full_version", "implementation_version"), self.release)
        python["python_version"] = "{}.{}".format(*self.version)
        try:
            return not package.marker or Marker(package.marker).evaluate(python)
        except ValueError as cause:
            raise toolchain_unavailable(f"the lock's {package.pin}: {cause}") from cause


class Wheelhouse:
    """Gets the wheels of locked packages for one Python."""

    def __init__(
        self, sandbox: Sandbox, interpreter: Interpreter, store: Store | None = None
    ) -> None:
        """Files that an archive brought into `store` are used before any index."""
        self._store = store
        self.sandbox = sandbox
        self.interpreter = interpreter

    @cached_property
    def index(self) -> Index:
        return Index()

    @cached_property
    def uv(self) -> str:
        from uv import find_uv_bin

        return find_uv_bin()

    def download(self, package: LockedPackage) -> CacheEntry:
        """Return a folder with the package's one file that suits this machine best."""
        version = self.interpreter.version
        key = [package.pin, package.hashes, version, platform.machine(), platform.libc_ver()]

        def fetch(folder: Path) -> None:
            if self._store and (carried := self._carried(self._store, package)):
                trees.write_file(f"{folder}/{carried[0]}", self._store.stream(carried[1]), "0644")
            else:
                self.index.download(package.pin, version, package.hashes, folder)

        return self.sandbox.cache.entry("download", key, fetch)

    def downloads(self, packages: Sequence[LockedPackage]) -> Iterator[CacheEntry]:
        """Yield all that installing the packages here would download, for building too."""
        for package in filter(self.interpreter.needs, packages):
            yield self.download(package)
            yield from self.downloads(package.build or ())

    def _carried(self, store: Store, package: LockedPackage) -> tuple[str, str] | None:
        from packaging import tags, utils

        version = self.interpreter.version[:2]
        cpython = "cp{}{}".format(*version)
        runnable = {*tags.cpython_tags(version), *tags.compatible_tags(version, cpython)}
        for blob in package.hashes:
            for _, label in refs.notes_about(store, blob):
                name = os.path.basename(label)
                with contextlib.suppress(ValueError):
                    if name.endswith(".whl"):
                        *named, _, built_for = utils.parse_wheel_filename(name)
                        usable = not runnable.isdisjoint(built_for)
                    else:
                        named, usable = [*utils.parse_sdist_filename(name)], bool(package.build)
                    if usable and named[0] == package.name and store.has(blob):
                        return name, blob
        return None

    def wheel(self, package: LockedPackage) -> CacheEntry:
        """Return a folder with the package's wheel."""
        downloaded = self.download(package)
        source = only_file(downloaded.path)
        if source.suffix == ".whl":
            return downloaded
        if package.build is None:
            raise toolchain_unavailable(f"{package.pin} has no wheel for this machine")
        if self.sandbox.confinement.trusted_local:
            raise MachineFault(
                "SANDBOX_UNAVAILABLE",
                f"{package.pin} must be built, and build scripts run only in a sandbox",
                "run without --trusted-local, or require a release that has a wheel",
            )

        def build(folder: Path) -> None:
            inside = f"/source/{source.name}"
            arguments = ["build", "--wheel", "--no-create-gitignore", "-o", "/built", inside]
            mounts = [Mount(str(source), inside), Mount(str(folder), "/built", writable=True)]
            self.run_uv(arguments, mounts, package.build or [], f"building {package.pin}")
            if (wheel := only_file(folder)).is_symlink() or not wheel.is_file():
                raise toolchain_unavailable(f"building {package.pin} gave no wheel")

        key = [to_builtins(package), self.interpreter.identity]
        return self.sandbox.cache.entry("wheel", key, build)

    def run_uv(
        self,
        arguments: Sequence[str],
        mounts: Sequence[Mount],
        packages: Sequence[LockedPackage],
        purpose: str,
    ) -> None:
        """Run uv in the sandbox with no index. The packages' wheels are in `WHEELS`."""
        held = [self.wheel(package) for package in packages if self.interpreter.needs(package)]
        with self.sandbox.folder(on_disk=True) as folder:
            (folder / "tmp").mkdir()
            (folder / "wheels").mkdir()
            wheels = [only_file(entry.path) for entry in held]
            for wheel in wheels:
                (folder / "wheels" / wheel.name).symlink_to(wheel)
            outcome = self.sandbox.run(
                Launch(
                    [self.uv, *arguments, "--no-index", "--find-links", WHEELS],
                    timeout=3600,
                    environment={
                        "TMPDIR": "/var/tmp",
                        "UV_NO_CACHE": "1",
                        "UV_NO_CONFIG": "1",
                        "UV_LINK_MODE": "copy",
                        "UV_PYTHON": self.interpreter.program.path,
                    },
                    mounts=[
                        Mount(self.uv, self.uv),
                        Mount(str(folder / "tmp"), "/var/tmp", writable=True),
                        Mount(str(folder / "wheels"), WHEELS),
                        *(Mount(str(wheel), str(wheel)) for wheel in wheels),
                        *self.interpreter.program.all_mounts,
                        *mounts,
                    ],
                    keep_tail=True,
                    limits=_BUILD_LIMITS,
                )
            )
        if outcome.exit_code != 0:
            raise toolchain_unavailable(f"{purpose} failed: {outcome.last_words()}")


def only_file(folder: Path) -> Path:
    found = list(folder.iterdir())
    if len(found) != 1:
        raise toolchain_unavailable(f"expected one package file, and got {len(found)}")
    return found[0]
