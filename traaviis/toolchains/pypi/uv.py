"""Running uv in the sandbox, where a package's build scripts can reach the indexes and no more."""

import datetime
from collections.abc import Iterator
from pathlib import Path

from uv import find_uv_bin

from traaviis.objects.once import Once
from traaviis.sandbox.disturbance import disturbed
from traaviis.sandbox.launch import SYSTEM_PATH, Launch, Limits, Mount
from traaviis.sandbox.sandbox import Sandbox
from traaviis.sandbox.workspace import Workspace
from traaviis.toolchains.prefixes import BuildPython
from traaviis.toolchains.provider import FOR_COMPILERS, TOOLCHAIN, toolchain_unavailable
from traaviis.toolchains.pypi.relay import Relay

# Where a script finds its input, and leaves its output.
WORK = "/run/trvs/work"

# The one that older Pythons from conda name mixes their libraries with the host's.
LINKER = "cc -pthread -shared"

_LIMITS = Limits(memory=16 << 30, processes=4096, disk=64 << 30)
_CACHE, _PROGRAMS = "/run/trvs/uv", "/run/trvs/bin"


class Uv:
    """What one command's runs of uv share: the relay, and a cache that goes with the command."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self._folders: Once[Path] = Once()
        self.relay = sandbox.lasting(Relay(lambda: self._folder("downloads")).serving())

    def run(
        self,
        script: str,
        purpose: str,
        python: BuildPython,
        as_of: datetime.date | None,
        work: Path,
        workspace: Workspace | None = None,
    ) -> None:
        """Run a shell script. `$UV` is uv, and `$WORK` is the folder `work`."""
        (work / "tmp").mkdir(exist_ok=True)
        is_confined = not self.sandbox.confinement.trusted_local
        failures = []
        for settings, build_constraint in self._ways(python, as_of, work):
            (work / "build.txt").write_text(build_constraint)
            environment = {
                "PATH": f"{TOOLCHAIN}/bin:{SYSTEM_PATH}",
                "TMPDIR": f"{WORK}/tmp",
                "UV": f"{_PROGRAMS}/uv",
                "WORK": WORK,
                "UV_BUILD_CONSTRAINT": f"{WORK}/build.txt",
                "UV_CACHE_DIR": _CACHE,
                "UV_HTTP_TIMEOUT": "3600",
                "UV_NO_CONFIG": "1",
                "UV_NO_PROGRESS": "1",
                "BUILD_PYTHON": python.path,
                # Outside a sandbox no package's code may run.
                "BUILDING": "" if is_confined else "--no-build",
                **FOR_COMPILERS,
                "LDSHARED": LINKER,
                **settings,
            }
            mounts = [
                Mount(find_uv_bin(), f"{_PROGRAMS}/uv"),
                Mount(str(work), WORK, writable=True),
                Mount(str(self._folder("cache")), _CACHE, writable=True),
                *python.mounts,
            ]
            outcome = self.sandbox.run(
                Launch(
                    ["sh", "-ec", script],
                    3600,
                    environment,
                    workspace,
                    mounts=mounts,
                    keep_tail=True,
                    allowed_hosts=[self.relay.address],
                    limits=_LIMITS,
                )
            )
            if outcome.disturbed and outcome.exit_code != 0:
                raise disturbed(outcome.disturbed)
            if outcome.exit_code == 0:
                return
            said = " ".join(outcome.stderr.decode(errors="replace").split()) or outcome.termination
            failures.append(said if len(said) < 900 else f"{said[:200]} ... {said[-700:]}")
            if unasked := [why for name, why in self.relay.failures.items() if f"/{name}" in said]:
                failures = unasked
                break
        built = "" if is_confined else " (under --trusted-local nothing is built from source)"
        # A later way may have got past the first fault, to another.
        cause = "; then ".join(dict.fromkeys([failures[0], failures[-1]])).replace(
            f"http://{self.relay.address}/{self.relay.token}", "the index"
        )
        raise toolchain_unavailable(f"{purpose} on Python {python.version}{built}: {cause}")

    def _ways(
        self, python: BuildPython, as_of: datetime.date | None, work: Path
    ) -> Iterator[tuple[dict[str, str], str]]:
        """Yield the settings to try in turn, each with a constraint on what builds use."""

        def indexed(*, pool: bool) -> dict[str, str]:
            return dict.fromkeys(
                ("UV_DEFAULT_INDEX", "PIP_INDEX_URL"), self.relay.url(as_of, pool=pool)
            )

        if (work / "carried").exists():
            yield {"UV_FIND_LINKS": f"{WORK}/carried", "SOURCES": "--no-index"}, ""
        yield indexed(pool=False), ""
        if self.relay.index.pooled:
            yield indexed(pool=True), ""
        # Old source distributions use parts of setuptools that these releases removed.
        if (minor := int(python.version.partition(".")[2])) < 12:
            yield indexed(pool=False), "setuptools<46" if minor < 8 else "setuptools<58"

    def _folder(self, name: str) -> Path:
        def make() -> Path:
            return self.sandbox.lasting(self.sandbox.folder(on_disk=True))

        return self._folders.get(name, make, Path.is_dir)
