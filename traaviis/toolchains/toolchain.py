"""The programs that a task's agent and tests get, and the facts that record which they were."""

import contextlib
import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from blake3 import blake3

from traaviis.objects import files, ids
from traaviis.objects.canonical import Document
from traaviis.objects.documents import Lock, load
from traaviis.objects.refusal import Disturbed
from traaviis.sandbox.cache import CacheEntry
from traaviis.sandbox.launch import SYSTEM_PATH, Launch, Mount
from traaviis.sandbox.programs import Program, find_program
from traaviis.sandbox.sandbox import Sandbox
from traaviis.toolchains import pythons
from traaviis.toolchains.layers import Layers
from traaviis.toolchains.provider import TOOLCHAIN

_SYSTEM_PREFIXES = [Mount(prefix, prefix) for prefix in ("/usr", "/usr/local")]


@dataclass
class Toolchain:
    """The programs of a task's agent and tests, as mounts and a PATH."""

    # How to start each logical tool.
    commands: dict[str, list[str]] = field(default_factory=dict)
    mounts: list[Mount] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    resolved: Document = field(default_factory=dict)
    packages: CacheEntry | None = None
    # The snapshots that `packages` was laid out from, the lowest first.
    layers: list[str] = field(default_factory=list)
    # The other cache entries that the mounts show.
    held: list[CacheEntry] = field(default_factory=list)
    # It differs once the host's programs or Python packages do. It is for cache keys, never ids.
    state: str = ""

    @property
    def path(self) -> str:
        return ":".join(dict.fromkeys([*self.folders, SYSTEM_PATH]))

    def is_present(self) -> bool:
        return all(entry.is_present() for entry in (self.packages, *self.held) if entry)

    def package_folders(self) -> Iterator[tuple[str, Mount]]:
        """Yield each folder of Python packages that a sandbox sees, with the mount that has it."""
        for mount in dict.fromkeys([*self.mounts, *_SYSTEM_PREFIXES]):
            for lib in () if mount.link else ("lib", "lib64"):
                if not os.path.islink(folder := f"{mount.source}/{lib}"):
                    found = glob.glob(f"{glob.escape(folder)}/py*/*-packages")
                    yield from ((each, mount) for each in sorted(found))


def assemble(
    layers: Layers,
    lock_id: str | None,
    tools: Sequence[str],
    python: str | None,
    task_id: str | None = None,
) -> Toolchain:
    """Resolve logical tools: among the locked packages if they have one, else on the host.

    `python` is a version, such as `3.14`. With none, locked packages get the Python that runs us.
    """
    toolchain, sandbox = Toolchain(), layers.sandbox
    used: dict[str, Program] = {}
    if lock_id or (python and not pythons.installed(python)):
        lock = load(layers.store, lock_id, Lock) if lock_id else Lock("", [])
        prefix = layers.prefix(lock, version_for(python, tools), task_id)
        toolchain.packages, toolchain.layers = prefix.entry, prefix.layers
        toolchain.mounts.append(Mount(str(prefix.entry.path), TOOLCHAIN))
        toolchain.folders.append(f"{TOOLCHAIN}/bin")
        if prefix.host_python:
            used["python"] = prefix.host_python
    for tool in tools:
        if toolchain.packages and os.path.lexists(toolchain.packages.path / "bin" / tool):
            toolchain.commands[tool] = [f"{TOOLCHAIN}/bin/{tool}"]
            continue
        used[tool] = program = _host_tool(tool, None if lock_id else python)
        toolchain.commands[tool] = program.argv
        toolchain.folders += program.folders
    if not toolchain.packages and (host := _host_python(used, python)):
        if used.keys().isdisjoint(pythons.PYTHONS):
            used["python"] = host
        if python:
            _put_first_on_path(sandbox, toolchain, host)
    toolchain.mounts += [mount for program in used.values() for mount in program.all_mounts]
    toolchain.state = _host_state(toolchain, list(used.values()))
    toolchain.resolved = {
        tool: _identify(sandbox, program, toolchain.state) for tool, program in used.items()
    }
    if toolchain.packages and "python" not in used:
        toolchain.resolved |= _own_python(toolchain.packages.path)
    return toolchain


def version_for(python: str | None, tools: Sequence[str]) -> str:
    return python or pythons.named_by(tools) or pythons.OWN_VERSION


def _own_python(prefix: Path) -> Document:
    for header in prefix.glob("include/python3*/patchlevel.h"):
        if found := re.search(
            rb'PY_VERSION\s+"([\w.+]+)"', files.read_regular(header.parent, header.name, 1 << 16)
        ):
            return {"python": {"version": f"Python {found[1].decode()}"}}
    return {}


def python_of(resolved: Document) -> str | None:
    """Return the version of Python, such as `3.14`, that a receipt's resolved tools name."""
    facts = (resolved.get(tool) for tool in pythons.PYTHONS)
    named = {pythons.minor(str(each.get("version"))) for each in facts if isinstance(each, dict)}
    return named.pop() if len(named) == 1 else None


def _host_tool(tool: str, python: str | None) -> Program:
    if python and tool in pythons.PYTHON_TOOLS:
        return pythons.find_tool(tool, python)
    if version := pythons.named_by([tool]):
        return pythons.find_tool(tool, version)
    return find_program(tool)


def _host_python(used: dict[str, Program], python: str | None) -> Program | None:
    """Return the Python that the host's tools run on, or else the one that the task asks for."""
    for tool in filter(used.__contains__, pythons.PYTHON_TOOLS):
        path = pythons.interpreter_of(used[tool])
        if tool in pythons.PYTHONS or path != used[tool].path:
            return find_program(path)
    return pythons.find_tool("python3", python) if python else None


def _put_first_on_path(sandbox: Sandbox, toolchain: Toolchain, python: Program) -> None:
    """Make `python` and `python3` mean the task's Python, for its scripts and for the agent."""
    own = python.folders[:1]
    if own and all(os.path.exists(f"{own[0]}/{name}") for name in pythons.PYTHONS):
        toolchain.folders[:0] = own
        return

    def link(folder: Path) -> None:
        (folder / "bin").mkdir()
        for name in pythons.PYTHONS:
            (folder / "bin" / name).symlink_to(python.path)

    toolchain.held.append(links := sandbox.cache.entry("python", python.path, link))
    toolchain.mounts.append(Mount(str(links.path), TOOLCHAIN))
    toolchain.folders.insert(0, f"{TOOLCHAIN}/bin")


def _host_state(toolchain: Toolchain, programs: Sequence[Program]) -> str:
    # Installing or removing a program moves the time of its folder.
    places = [folder for folder in toolchain.path.split(":") if folder != f"{TOOLCHAIN}/bin"]
    places += ["/etc/alternatives", *(word for program in programs for word in program.argv)]
    for folder, mount in toolchain.package_folders():
        if mount.target != TOOLCHAIN:
            places.append(f"{mount.source}/pyvenv.cfg")
            with contextlib.suppress(OSError):
                places += (f"{folder}/{name}" for name in os.listdir(folder))
    state = blake3("".join(toolchain.layers).encode())
    for place in sorted(places):
        with contextlib.suppress(OSError):
            if os.path.isabs(place) and not place.endswith("/__pycache__"):
                status = os.stat(place)
                state.update(os.fsencode(f"{place}\0{status.st_ino} {status.st_ctime_ns}\0"))
    return state.hexdigest(16)


def _identify(sandbox: Sandbox, program: Program, state: str) -> Document:
    def find() -> Document:
        # Go is the one common tool that spells the question otherwise.
        question = "version" if os.path.basename(program.path) == "go" else "--version"
        answer = sandbox.run(Launch([*program.argv, question], 30, mounts=program.all_mounts))
        if answer.termination != "exited" and os.path.basename(program.path).startswith("python"):
            # Replay goes by this answer, so a lost one must not be remembered.
            raise Disturbed(
                "MACHINE_DISTURBED", f"{program.path} gave no version in time", "try again"
            )
        lines = (answer.stdout or answer.stderr).decode(errors="replace").strip().splitlines()
        return {
            "version": lines[0][:200] if lines and answer.exit_code == 0 else None,
            "executable_digest": ids.file_id(program.path),
        }

    # A script's version is that of the packages behind it.
    key = [program.argv, state, sandbox.confinement.trusted_local]
    return sandbox.cache.fact("tool", key, find)
