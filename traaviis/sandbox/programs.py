"""Finding a host program, and what a sandbox must see in order to run it."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from traaviis.objects.refusal import ToolUnavailable
from traaviis.sandbox import system
from traaviis.sandbox.launch import Mount

_VERSION_MANAGERS = ("pyenv", "rbenv", "nodenv", "goenv", "jenv", "asdf", "mise", "volta")

# What marks the folder above `bin` as one program's own, and not a user's files.
_PREFIX_MARKS = (
    "pyvenv.cfg", "conda-meta", "lib/python3*/os.py", "lib/pypy3*/os.py", "include/node",
    "lib/node_modules", "pkg/tool", "lib/rustlib", "lib/jrt-fs.jar", "lib/ruby", "lib/perl5",
)  # fmt: skip

_MAX_LINKS = 40


@dataclass(frozen=True)
class Program:
    """A host program, with the mounts that it needs in a sandbox."""

    path: str
    # A script's interpreter and its flags, when the host's PATH has to find it.
    interpreter: tuple[str, ...] = ()
    # What the program needs besides its own file.
    mounts: tuple[Mount, ...] = ()
    # Whether it is one loose file, which no install prefix or system folder holds.
    loose: bool = False

    @property
    def argv(self) -> list[str]:
        return [*self.interpreter, self.path]

    @property
    def all_mounts(self) -> list[Mount]:
        return [*self.mounts, *([Mount(self.path, self.path)] if self.loose else [])]

    @property
    def folders(self) -> list[str]:
        """Return the folders to put on PATH, so that the program finds its siblings."""
        found = (os.path.dirname(path) for path in (self.path, *self.interpreter[:1]))
        return [folder for folder in found if not system.is_visible(f"{folder}/")]


def find_program(name: str) -> Program:
    """Resolve a name on the host's PATH, through version managers' shims."""
    found = shutil.which(name) or (shutil.which("python3") if name == "python" else None)
    if found is None:
        why = "is not executable" if os.path.isfile(name) else "is not on PATH"
        raise ToolUnavailable(
            "TOOL_MISSING",
            f"the program {name!r} {why}",
            "install it, or give its path; run a script through its interpreter",
        )
    path = _behind_shim(os.path.abspath(found))
    mounts = list(_mounts_along(path))
    loose = Mount(path, path) in mounts
    if loose:
        mounts.remove(Mount(path, path))
    interpreter: tuple[str, ...] = ()
    match shebang(path):
        case [env, tool, *flags] if os.path.basename(env) == "env" and shutil.which(tool):
            runner = _behind_shim(os.path.abspath(shutil.which(tool) or tool))
            interpreter = (runner, *flags)
            mounts += _mounts_along(runner)
        case [runner, *_] if os.path.isabs(runner) and os.path.exists(runner):
            mounts += _mounts_along(runner)
    return Program(path, interpreter, _without_covered(mounts), loose)


def _behind_shim(path: str) -> str:
    folder, name = os.path.split(path)
    root = os.path.dirname(folder)
    manager = next((known for known in _VERSION_MANAGERS if known in os.path.basename(root)), None)
    if os.path.exists(f"{folder}/rustup") and os.path.samefile(path, f"{folder}/rustup"):
        manager = "rustup"
    elif manager is None or not (folder.endswith("/shims") or manager == "volta"):
        return path
    beside = os.pathsep.join([f"{root}/bin", f"{root}/libexec", os.environ.get("PATH", "")])
    program = shutil.which(manager, path=beside) or _named_in_shim(path, manager)
    environment = {f"{manager.upper()}_ROOT": root, **os.environ}
    answer = subprocess.run(
        [program, "which", name], capture_output=True, env=environment, check=False
    )
    real = os.fsdecode(answer.stdout).strip()
    if answer.returncode or not os.path.isfile(real):
        raise ToolUnavailable(
            "TOOL_MISSING",
            f"{manager} has no {name} in the version that is selected here",
            f"select one that has it, as `{manager} which {name}` would show",
        )
    return real


def _named_in_shim(path: str, manager: str) -> str:
    with open(path, "rb") as file:
        match = re.search(rb'exec "?(/[^"\n]*/%s)\b' % manager.encode(), file.read(4096))
    return os.fsdecode(match[1]) if match else manager


def shebang(path: str) -> list[str]:
    with open(path, "rb") as file:
        line = file.readline(512)
    words = os.fsdecode(line[2:]).split() if line.startswith(b"#!") else []
    return [word for word in words if word != "-S"]


def _mounts_along(path: str) -> Iterator[Mount]:
    """Yield what makes a path, and each link on the way to its file, work in a sandbox."""
    pending, seen = [path], set[str]()
    while pending and len(seen) < _MAX_LINKS:
        if (path := pending.pop()) in seen:
            continue
        seen.add(path)
        link = os.readlink(path) if os.path.islink(path) else None
        prefix = _install_prefix(path)
        if prefix and (prefix / "pyvenv.cfg").exists():
            pending.append(str(prefix / "bin/python"))
            if base := _base_of_environment(prefix):
                yield Mount(str(base), str(base))
        if not system.is_visible(path):
            if prefix:
                yield Mount(str(prefix), str(prefix))
            elif os.path.exists(path):
                yield Mount(link or path, path, link=link is not None)
        if link is not None:
            pending.append(os.path.normpath(os.path.join(os.path.dirname(path), link)))


def _base_of_environment(prefix: Path) -> Path | None:
    """Return the install that a virtual environment takes its standard library from."""
    settings = prefix / "pyvenv.cfg"
    text = os.fsdecode(settings.read_bytes()) if settings.exists() else ""
    home = re.search(r"(?m)^home *= *(.+)", text)
    if home is None or system.is_visible(python := f"{home[1].strip()}/python"):
        return None
    return _install_prefix(python)


def _install_prefix(path: str) -> Path | None:
    home = Path(os.path.expanduser("~")).resolve()
    place = Path(path)
    packages = [folder for folder in place.parents if folder.name == "node_modules"]
    if packages:
        return packages[-1]
    prefix = place.parent.parent
    real = prefix.resolve()
    if place.parent.name != "bin" or home.is_relative_to(real) or real == home / ".local":
        return None
    return prefix if any(any(prefix.glob(mark)) for mark in _PREFIX_MARKS) else None


def _without_covered(mounts: list[Mount]) -> tuple[Mount, ...]:
    unique = dict.fromkeys(mounts)
    return tuple(
        mount
        for mount in unique
        if not any(mount.target.startswith(f"{other.target}/") for other in unique)
    )
