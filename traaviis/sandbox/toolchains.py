"""The programs that a task's agent and tests get, and the facts that record which they were."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from traaviis.objects import ids
from traaviis.objects.canonical import Document
from traaviis.objects.documents import load
from traaviis.objects.store import Objects, Store
from traaviis.sandbox.cache import Entry
from traaviis.sandbox.launch import SYSTEM_PATH, Launch, Mount
from traaviis.sandbox.programs import Program, find_program
from traaviis.sandbox.sandbox import Sandbox
from traaviis.sandbox.wheels import Interpreter, Lock, Wheelhouse

TOOLCHAIN = "/toolchain"


@dataclass
class Toolchain:
    # How to start each logical tool.
    commands: dict[str, list[str]] = field(default_factory=dict)
    mounts: list[Mount] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    resolved: Document = field(default_factory=dict)
    packages: Entry | None = None

    @property
    def path(self) -> str:
        return ":".join(dict.fromkeys([*self.folders, SYSTEM_PATH]))

    def is_present(self) -> bool:
        return self.packages is None or self.packages.is_present()


def assemble(
    sandbox: Sandbox, store: Store, lock_id: str | None, tools: Sequence[str], python: str | None
) -> Toolchain:
    """Resolve logical tools: among the locked packages if they have one, else on the host."""
    toolchain = Toolchain()
    if lock_id:
        interpreter = Interpreter.named(tools)
        toolchain.packages = _install(Wheelhouse(sandbox, interpreter, store), store, lock_id)
        toolchain.mounts += [Mount(str(toolchain.packages.path), TOOLCHAIN)]
        toolchain.mounts += interpreter.program.all_mounts
        toolchain.folders.append(f"{TOOLCHAIN}/bin")
        toolchain.resolved["python"] = _identify(sandbox, interpreter.program)
    for tool in tools:
        if toolchain.packages and os.path.lexists(toolchain.packages.path / "bin" / tool):
            toolchain.commands[tool] = [f"{TOOLCHAIN}/bin/{tool}"]
            continue
        program = find_program(tool)
        toolchain.commands[tool] = program.argv
        toolchain.mounts += program.all_mounts
        toolchain.folders += program.folders
        toolchain.resolved[tool] = _identify(sandbox, program)
    return toolchain


def _install(wheelhouse: Wheelhouse, objects: Objects, lock_id: str) -> Entry:
    def build(folder: Path) -> None:
        packages = load(objects, lock_id, Lock).packages
        mounts = [Mount(str(folder), TOOLCHAIN, writable=True)]
        create = ["venv", "--relocatable", "--no-project", "--allow-existing", TOOLCHAIN]
        wheelhouse.run_uv(create, mounts, [], "making the toolchain")
        if pins := [each.pin for each in packages if wheelhouse.interpreter.needs(each)]:
            install = ["pip", "install", "--no-deps", "--no-build", "--compile-bytecode"]
            install += ["--python", f"{TOOLCHAIN}/bin/python", *pins]
            wheelhouse.run_uv(install, mounts, packages, "installing the requirements")

    key = [lock_id, wheelhouse.interpreter.identity]
    return wheelhouse.sandbox.cache.entry("toolchain", key, build)


def _identify(sandbox: Sandbox, program: Program) -> Document:
    def find() -> Document:
        # Go is the one common tool that spells the question otherwise.
        question = "version" if os.path.basename(program.path) == "go" else "--version"
        answer = sandbox.run(Launch([*program.argv, question], 30, mounts=program.all_mounts))
        lines = (answer.stdout or answer.stderr).decode(errors="replace").strip().splitlines()
        return {
            "version": lines[0][:200] if lines and answer.exit_code == 0 else None,
            "executable_digest": ids.file_id(program.path),
        }

    status = os.stat(program.path)
    return sandbox.cache.fact("tool", [program.argv, status.st_ino, status.st_ctime_ns], find)
