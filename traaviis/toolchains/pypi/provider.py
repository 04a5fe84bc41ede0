"""Python packages, solved and installed by uv."""

import contextlib
import datetime
import importlib.metadata
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from traaviis.objects import files, ids, refs, trees
from traaviis.objects.documents import LockedPackage
from traaviis.objects.refusal import UsageFault
from traaviis.objects.store import Store
from traaviis.sandbox.workspace import Workspace
from traaviis.toolchains.prefixes import BuildPython
from traaviis.toolchains.provider import Provider, toolchain_unavailable
from traaviis.toolchains.pypi.index import release_of, stated_sha256
from traaviis.toolchains.pypi.uv import Uv

# An entry of a list of requirements that only bounds a package, should anything need it.
CONSTRAINT = "-c "

# As pip runs it: with setuptools loaded first, since some import distutils alone.
SETUP_PY = """python -c 'import setuptools, runpy; runpy.run_path("setup.py", None, "__main__")'"""

_SOLVE = """
cp "$WORK/preferred.txt" "$WORK/solved.txt"
"$UV" pip compile --quiet --python "$BUILD_PYTHON" $BUILDING --no-header --no-annotate \\
    "$WORK/wanted.txt" --constraint "$WORK/constraints.txt" --output-file "$WORK/solved.txt"
"""
_INSTALL = """
"$UV" venv --quiet --python "$BUILD_PYTHON" --relocatable --no-project --clear \\
    --system-site-packages "$WORK/venv"
"$UV" pip install --quiet --python "$WORK/venv/bin/python" $BUILDING $SOURCES --link-mode={} \\
    --no-deps --no-installer-metadata --require-hashes --requirement "$WORK/locked.txt"
"""
# They tie a virtual environment to its interpreter, which a layer is not.
_OF_THE_VENV = (
    "pyvenv.cfg", "CACHEDIR.TAG", ".gitignore", ".lock", "lib64", "bin/python", "bin/python3",
    "bin/python3.*", "bin/activate*", "bin/deactivate.bat", "bin/pydoc.bat",
    "lib/*/site-packages/_virtualenv.*",
)  # fmt: skip


class PyPI(Provider[list[LockedPackage]]):
    def __init__(
        self, uv: Uv, python: BuildPython, store: Store, as_of: datetime.date | None
    ) -> None:
        self._uv = uv
        self._python = python
        self._store = store
        self._as_of = as_of

    def lock(
        self, requirements: Sequence[str], preferred: Iterable[str] = ()
    ) -> list[LockedPackage]:
        """As with `pip install`, a `preferred` pin stays wherever it will do."""
        bounds = [
            each.removeprefix(CONSTRAINT) for each in requirements if each.startswith(CONSTRAINT)
        ]
        wanted = [each for each in requirements if not each.startswith(CONSTRAINT)]
        with self._uv.sandbox.folder(on_disk=True) as work:
            (work / "wanted.txt").write_text("\n".join(map(_checked, wanted)))
            (work / "constraints.txt").write_text("\n".join(map(_checked, bounds)))
            (work / "preferred.txt").write_text("\n".join(preferred))
            self._run(_SOLVE, f"cannot lock {', '.join(wanted)[:300]}", work)
            pins = files.read_regular(work, "solved.txt", 1 << 20).decode().split()
        return list(map(self._hashed, pins))

    def install(self, locked: list[LockedPackage], folder: Path) -> None:
        with self._holding(locked) as work:
            self._run(_INSTALL.format("copy"), "cannot install the requirements", work)
            if (work / "venv").is_symlink():
                raise toolchain_unavailable("a package's build replaced the environment")
            (work / "venv").rename(folder)
        for tie in [place for pattern in _OF_THE_VENV for place in folder.glob(pattern)]:
            # A package may have made a folder on the way a link to one of the host's.
            if tie.parent.resolve() == tie.parent:
                files.remove(tie)

    def ask_setup_py(
        self, locked: list[LockedPackage], workspace: Workspace, prelude: str
    ) -> tuple[list[str], list[str]]:
        """Return what a project says that it requires, and what its `setup.py` had to fetch."""
        script = f"""{_INSTALL.format("symlink")}
            PATH="$WORK/venv/bin:$PATH"
            {prelude}
            mkdir -p "$WORK/said" .eggs
            {SETUP_PY} --quiet egg_info --egg-base "$WORK/said"
            cat "$WORK"/said/*/PKG-INFO > "$WORK/PKG-INFO"
            cat "$WORK"/said/*/requires.txt > "$WORK/requires.txt" || true
            ls .eggs > "$WORK/fetched.txt"
        """
        with self._holding(locked) as work:
            self._run(script, "the project's setup.py fails", work, workspace)
            *_, fetched = (
                files.read_regular(work, name, 16 << 20).decode(errors="replace")
                for name in ("PKG-INFO", "requires.txt", "fetched.txt")
            )
            required = importlib.metadata.PathDistribution(work).requires or []
        return required, [
            "==".join(egg) for egg in re.findall(r"(?m)^([^-]+)-([^-]+)-.*egg$", fetched)
        ]

    def _run(
        self, script: str, purpose: str, work: Path, workspace: Workspace | None = None
    ) -> None:
        self._uv.run(script, purpose, self._python, self._as_of, work, workspace)

    def _hashed(self, pin: str) -> LockedPackage:
        """Every file of the release is named, so that the lock serves other machines too."""
        name, _, version = pin.partition("==")
        relay, release = self._uv.relay, (canonicalize_name(name), Version(version))
        for pool in (False, relay.index.pooled):
            hashes = {
                f"sha256:{digest}"
                if (digest := stated_sha256(link))
                else ids.file_id(relay.file(link))
                for link in relay.index.files(name, self._as_of, pool=pool)
                if release_of(link) == release
            }
            if hashes:
                return LockedPackage(release[0], version, sorted(hashes))
        raise toolchain_unavailable(f"{pin} cannot be locked by version and hash")

    @contextlib.contextmanager
    def _holding(self, locked: list[LockedPackage]) -> Iterator[Path]:
        """Lend a folder with a lock as uv reads it."""
        lines = []
        for each in locked:
            marked = _checked(f"{each.pin}; {each.marker}" if each.marker else each.pin)
            lines.append(" --hash=".join([marked, *each.hashes]))
        with self._uv.sandbox.folder(on_disk=True) as work:
            (work / "locked.txt").write_text("\n".join(lines))
            for name, blob in dict(self._carried(locked)).items():
                (work / "carried").mkdir(exist_ok=True)
                trees.write_file(f"{work}/carried/{name}", self._store.stream(blob), "0644")
            yield work

    def _carried(self, locked: list[LockedPackage]) -> Iterator[tuple[str, str]]:
        """Yield the name and the blob of each file that an archive of 0.1.0 has brought."""
        for package in locked:
            yield from self._carried(package.build or [])
            for blob in filter(self._store.has, package.hashes):
                labels = (label for _, label in refs.notes_about(self._store, blob))
                yield from ((os.path.basename(label), blob) for label in labels)


def _checked(text: str) -> str:
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        requirement = None
    if requirement is None or requirement.url:
        raise UsageFault(
            "REQUIREMENT_INVALID",
            f"{text!r} is not a package name with an optional version",
            "write it as `pytest==8.3.5`; for local files, set UV_FIND_LINKS to their folder",
        )
    return str(requirement)
