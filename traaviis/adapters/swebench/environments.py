"""An official spec as a task's Python, packages and setup.

The images are built by one install after another, each of which may undo a bound of the last. No
single solve gives that, so the same steps are taken here, and the result is written as a lock.
"""

import re
import shlex
import tomllib
from collections.abc import Sequence
from pathlib import Path

from traaviis.adapters.swebench.records import Row
from traaviis.adapters.swebench.specs import AS_OF, Spec
from traaviis.adapters.swebench.tasks import Unusable
from traaviis.formats.requirements import Reader, Requirements, name_of, read_requirements
from traaviis.objects import files, ids
from traaviis.objects.canonical import Document
from traaviis.objects.documents import CondaPackage, Lock, LockedPackage, load
from traaviis.objects.once import Once
from traaviis.objects.refusal import ToolUnavailable
from traaviis.objects.trees import Snapshot
from traaviis.substrates.repository.prepared import PreparedTasks
from traaviis.toolchains.pypi.provider import SETUP_PY
from traaviis.toolchains.pypi.uv import LINKER

_BUILD_FILES = ("setup.py", "setup.cfg", "pyproject.toml")
_COMPILED = re.compile(r"(?!(tests?|docs?|examples|bin)/).*\.(pyx|c|cpp)")
_INSTALLED = re.compile(
    r"lib/python[\d.]+/site-packages/([^/-]+)-(\d[^/-]*?)(-py[\d.]+)?\.\w+-info\b"
)
_EXTRA = re.compile(r"""extra *== *["']([^"']*)["']""")
# The project itself, and stubs, which no test imports and some of which have been withdrawn.
_UNWANTED_LINE = re.compile(rb"(?m)^[ \t]*(-e +\.|\.\[|types-).*")

# The compilers of the official images, and a header that older Pythons include.
_COMPILERS = ["gcc=11", "gxx=11", "libxcrypt"]
# Unoptimised code is built several times faster. NumPy's builds name the host's headers, which must
# not come before the compiler's own.
_FLAGS = "-O0 -g0 -idirafter /usr/include"
_QUICK_BUILD = f"CFLAGS='{_FLAGS}' CXXFLAGS='{_FLAGS}' LDSHARED='{LINKER}'"
# Matplotlib's build would download these.
_MATPLOTLIB_LIBRARIES = ["freetype", "qhull", "pkg-config"]
_MATPLOTLIB_SETTINGS = (
    r"printf '[libs]\nsystem_freetype=1\nsystem_qhull=1\nenable_lto=0\n' > /tmp/libs.cfg",
    "export MPLSETUPCFG=/tmp/libs.cfg",
)


class Environments:
    """Solves specs, once for all the rows that share one. Threads may share it."""

    def __init__(self, shared: PreparedTasks, into: Path) -> None:
        self._shared = shared
        self._into = into
        self._solved: Once[Document] = Once()
        self._programs: Once[list[str]] = Once()
        self._conda: Once[list[CondaPackage]] = Once()

    def keys(self, row: Row, spec: Spec, snapshot_id: str, read_listed: Reader) -> Document:
        """Return a task's keys. `read_listed` reads the files at `environment_setup_commit`."""
        if tuple(map(int, spec.python.split("."))) < (3, 6):
            raise Unusable(f"it runs on Python {spec.python}, and tasks need 3.6 or later")
        tree = self._shared.tree(snapshot_id)
        group = row.repo, row.version, row.environment_setup_commit
        tools = _tools(spec, tree)
        key = (*group, *map(tree.files.get, _BUILD_FILES), *tools)
        return self._solved.get(
            key, lambda: self._solve(row, spec, tools, snapshot_id, read_listed)
        )

    def _solve(
        self, row: Row, spec: Spec, tools: list[str], snapshot_id: str, read_listed: Reader
    ) -> Document:
        store, tree = self._shared.store, self._shared.tree(snapshot_id)
        listed, project = _listed(spec, read_listed), name_of(row.repo.partition("/")[2])
        base = [f"python={spec.python}", *tools]
        programs = self._programs.get(
            (*base, *listed.conda), lambda: self._solvable(base, listed.conda)
        )
        conda = self._locked(programs)
        pypi = self._shared.layers.pypi(conda, spec.python, AS_OF)
        of_conda = self._python_packages(conda, spec.python)
        held = {package.name: package for package in listed.locked}

        def install(requirements: Sequence[str], *, to_build: bool = False) -> None:
            """What a build needs is installed apart in the images, so it replaces nothing."""
            versions = of_conda | {name: package.version for name, package in held.items()}
            wanted = [each for each in requirements if not (to_build and name_of(each) in versions)]
            for package in pypi.lock(wanted, map("==".join, versions.items())) if wanted else ():
                had = versions.get(package.name)
                if package.name != project and had != package.version and not (to_build and had):
                    held[package.name] = package

        # conda-forge lacks a few old releases that Anaconda's own channel has.
        install([each for each in listed.conda if "==" in each and each not in programs])
        install(listed.requirements)
        install(spec.pip_packages)

        def read(path: str) -> bytes | None:
            return tree.content(store, path) if path in tree.files else None

        settings = tomllib.loads((read("pyproject.toml") or b"").decode("utf-8-sig"))
        builders = settings.get("build-system", {}).get("requires", [])
        install(["pip", "setuptools", "wheel", *builders], to_build=True)
        prelude = [f"git tag v{row.version}", *spec.edits]
        prelude += _MATPLOTLIB_SETTINGS if "setupext.py" in tree else ()
        if "dependencies" in settings.get("project", {}) or "setup.py" not in tree:
            chosen = f"pyproject.toml[{','.join(spec.extras)}]"
            install(read_requirements(chosen, read, row.instance_id).requirements)
        else:
            checkout = self._shared.checkout(store, snapshot_id, tree)
            with self._shared.sandbox.workspace(
                checkout, as_copy=True, for_tests=True
            ) as workspace:
                required, fetched = pypi.ask_setup_py(
                    [*held.values()], workspace, "\n".join(prelude)
                )
            install(_with_extras(required, spec.extras))
            install(fetched, to_build=True)
        return {
            "python": spec.python,
            "as_of": AS_OF,
            "packages": programs[1:] or None,
            "requirements": self._write(f"{project}-{row.version}", held) if held else None,
            "setup": [_setup(prelude, spec, tools, tree)],
        }

    def _solvable(self, base: list[str], entries: list[str]) -> list[str]:
        """Return `base` and those of the entries that can be had beside it."""
        if not entries:
            return base
        try:
            self._locked([*base, *entries])
        except ToolUnavailable:
            self._locked(base)  # A channel that is down is no reason to do without a package.
            if (half := len(entries) // 2) == 0:
                return base
            return self._solvable(self._solvable(base, entries[:half]), entries[half:])
        return [*base, *entries]

    def _locked(self, programs: list[str]) -> list[CondaPackage]:
        wanted = tuple(sorted(set(programs)))
        return self._conda.get(wanted, lambda: self._shared.layers.conda(AS_OF).lock(wanted))

    def _python_packages(self, conda: list[CondaPackage], python: str) -> dict[str, str]:
        [layer] = self._shared.layers.of(Lock("", [], conda), python).values()
        found = map(_INSTALLED.match, load(self._shared.store, layer, Snapshot).files)
        return {name_of(each[1]): each[2] for each in found if each}

    def _write(self, stem: str, held: dict[str, LockedPackage]) -> str:
        lines = (
            " \\\n    --hash=".join([held[name].pin, *held[name].hashes]) for name in sorted(held)
        )
        text = "".join(f"{line}\n" for line in lines).encode()
        path = f"requirements/{stem}-{ids.object_id(text)[-8:]}.txt"
        (self._into / "requirements").mkdir(exist_ok=True)
        files.write_whole(self._into / path, text)
        return path


def _listed(spec: Spec, read: Reader) -> Requirements:
    """Return what the spec's `packages` names."""

    def cleaned(path: str) -> bytes | None:
        return (data := read(path)) and _UNWANTED_LINE.sub(b"", data)

    if not spec.packages.endswith((".txt", ".yml")):
        listed = Requirements(conda=shlex.split(spec.packages))
    elif place := next(filter(read, spec.places), None):
        listed = read_requirements(place, cleaned, "its project")
    else:
        raise Unusable(f"its project has no {' or '.join(spec.places)}")
    others = (entry for entry in listed.conda if name_of(entry) != "python")
    # On conda-forge the plain name brings Qt.
    listed.conda = [re.sub(r"\Amatplotlib(?![\w-])", "matplotlib-base", each) for each in others]
    return listed


def _tools(spec: Spec, tree: Snapshot) -> list[str]:
    """Return what stands in for the programs of the official image's system."""
    tools = [*_COMPILERS] if any(map(_COMPILED.fullmatch, tree.files)) else []
    tools += _MATPLOTLIB_LIBRARIES if "setupext.py" in tree else ()
    return [*tools, *(["graphviz"] if "graphviz" in "".join(spec.pre_install) else [])]


def _with_extras(required: list[str], extras: list[str]) -> list[str]:
    chosen = (each for each in required if set(_EXTRA.findall(each)) <= set(extras))
    return [_EXTRA.sub("os_name == 'posix'", each) for each in chosen]


def _setup(prelude: list[str], spec: Spec, tools: list[str], tree: Snapshot) -> str:
    """`develop` keeps its objects in `build/`, so a later build compiles only what has changed."""
    install = f"{SETUP_PY} develop" if "setup.py" in tree else "python -m pip install -e ."
    flags = f"{_QUICK_BUILD} " if _COMPILERS[0] in tools else ""
    edited = sorted({edit.rpartition(" ")[2] for edit in spec.edits} & tree.files.keys())
    restore = [f"git checkout --quiet {' '.join(edited)}"] if edited else []
    return "\n".join([*prelude, " && ".join([f"{flags}{install} --no-deps", *restore])])
