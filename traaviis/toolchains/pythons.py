"""Finding an installed Python of the version that a task asks for."""

import contextlib
import glob
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence

from traaviis.objects.refusal import Refusal, ToolUnavailable
from traaviis.sandbox.programs import Program, find_program, shebang

OWN_VERSION = "{}.{}".format(*sys.version_info)

PYTHONS = ("python3", "python")
# Host tools whose verdicts depend on the Python that they run on.
PYTHON_TOOLS = (*PYTHONS, "pytest", "py.test", "coverage")


def minor(text: str | None) -> str | None:
    """Return the `3.14` in `3.14.2`, `Python 3.14.2` or `python3.14`."""
    found = re.match(r"(?:Python |python)?(\d+\.\d+)", text or "")
    return found[1] if found else None


def named_by(tools: Sequence[str]) -> str | None:
    """Return the version of the first `python3.N` among the tools."""
    return next((minor(tool) for tool in tools if re.fullmatch(r"python3\.\d+", tool)), None)


def interpreter_of(program: Program) -> str:
    """Return the path of the Python that runs a script, or that of a program that is no script."""
    first = (program.interpreter or shebang(program.path) or [""])[0]
    if os.path.basename(first) == "sh":
        # Installers start Python through the shell where its path is too long for a first line.
        with open(program.path, "rb") as file:
            if beside := re.search(rb"'''exec' .*/'?(python[\d.]*)", file.read(4096)):
                return os.path.join(os.path.dirname(program.path), beside[1].decode())
    return first if os.path.basename(first).startswith(("python", "pypy")) else program.path


def release_of(program: Program) -> str | None:
    """Return the release, such as `3.14.2`, of the Python that a program is or runs on."""
    path = interpreter_of(program)
    if not os.path.basename(path).startswith(("python", "pypy")):
        return None
    if os.path.realpath(path) == os.path.realpath(sys.executable):
        return platform.python_version().rstrip("+")
    try:
        answer = subprocess.run(
            [path, "-V"], stdin=subprocess.DEVNULL, capture_output=True, timeout=120, check=False
        )
    except OSError, subprocess.TimeoutExpired:
        return None
    found = re.match(rb"Python (\d+\.\d+\.\w+)", answer.stdout or answer.stderr)
    return found[1].decode() if found else None


def on_path(tools: Sequence[str]) -> str | None:
    """Return the version that the host's tools among these run on, if they are Python's."""
    for tool in (tool for tool in PYTHON_TOOLS if tool in tools):
        with contextlib.suppress(ToolUnavailable):
            return minor(release_of(find_program(tool)))
    return None if set(PYTHONS).isdisjoint(tools) else OWN_VERSION


def installed(version: str) -> Program | None:
    """Return a Python that is in no virtual environment."""
    own = [sys.executable] if version == OWN_VERSION else []
    for places in (own, _installed(f"python{version}"), _installed("python3")):
        if program := _first_of(map(os.path.realpath, places), version):
            return program
    return None


def find_tool(tool: str, version: str) -> Program:
    """Return the tool on PATH if it runs on that version of Python, else one that does."""
    if program := _first_of([tool], version) or _first_of(_installed(tool), version):
        return program
    if tool in (*PYTHONS, f"python{version}") and (program := installed(version)):
        return program
    raise missing(f"{tool} on Python {version}", version, "it is not on PATH")


def _first_of(names: Iterable[str], version: str) -> Program | None:
    for name in names:
        with contextlib.suppress(ToolUnavailable, OSError):
            if minor(release_of(program := find_program(name))) == version:
                return program
    return None


def _installed(name: str) -> Iterator[str]:
    """Yield each such program on PATH, then those that version managers hold, selected or not."""
    home, setting = os.path.expanduser("~"), os.environ.get
    data = setting("XDG_DATA_HOME") or f"{home}/.local/share"
    shims = [folder for folder in os.get_exec_path() if folder.endswith("/shims")]
    folders = [os.path.abspath(each) for each in os.get_exec_path() if each not in shims]
    managers = [*map(os.path.dirname, shims), setting("PYENV_ROOT") or f"{home}/.pyenv"]
    stores = [setting("UV_PYTHON_INSTALL_DIR") or f"{data}/uv/python", f"{data}/traaviis"]
    stores += [f"{root}/{part}" for root in managers for part in ("versions", "installs/python")]
    for store in dict.fromkeys(stores):
        folders += sorted(glob.glob(f"{glob.escape(store)}/*/bin"), reverse=True)
    yield from filter(os.path.isfile, (f"{folder}/{name}" for folder in folders))


def missing(what: str, version: str, why: str) -> Refusal:
    return ToolUnavailable(
        "TOOL_MISSING",
        f"the task runs on {what}, which is not installed: {why}",
        f"install it; or, to move your own task off {version}, set `python` and pack it",
    )
