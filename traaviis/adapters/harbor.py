"""A Harbor task folder as a task of ours, where it needs no image."""

import io
import json
import posixpath
import re
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dockerfile_parse import DockerfileParser
from msgspec import Struct

from traaviis.formats.env_toml import read_toml
from traaviis.objects import files
from traaviis.objects.canonical import Document
from traaviis.objects.documents import convert
from traaviis.objects.refusal import Refusal, TaskFault, UsageFault

# Images that hold a system and no task. The host's programs stand in for theirs.
_PLAIN_IMAGE = re.compile(
    r"((docker\.io/)?(library/)?(alpine|busybox|debian|fedora|node|python|ubuntu)"
    r"|ghcr\.io/laude-institute/t-bench/[\w.-]+)([:@]\S+)?"
)
_INERT = ("COMMENT", "LABEL", "MAINTAINER", "CMD", "EXPOSE", "USER")
_SYSTEM_FOLDERS = re.compile(
    r"/(bin|dev|etc|lib\w*|logs|proc|run|sbin|sys|tests|toolchain|trvs|usr)(/|\Z)"
)
_PIP_INSTALL = re.compile(r"\s*(?:python3? -m |uv )?pip3? install ([^;&|$`]*)")
_PIP_NOISE = re.compile(r"--(system|no-cache(-dir)?|break-system-packages|quiet|upgrade)|-[qU]+")
# What Harbor's templates run only to fetch uv, which a locked toolchain makes needless.
_FETCHES_UV = re.compile(
    r"\s*(apt-get (update|install -y curl)|curl \S+ https://astral\.sh/uv/\S+ \| sh"
    r"|(source|\.) \"?\$HOME/\.local/bin/env\"?)\s*"
)
_UVX = re.compile(r"\buvx((?:\s+(?:-p|--python|-w|--with)\s+\S+)*)\s+([\w.-]+)")
_DOWNLOADS = re.compile(
    r"(?m)^[^#\n]*?\b((apt|apt-get|apk|dnf|yum|npm|pip3?|conda) (install|add|update|ci)"
    r"|uv (add|sync)|git clone|(curl|wget) [^\n]*https?://(?!localhost|127\.))"
)


class _Phase(Struct):
    timeout_sec: float | None = None
    env: dict[str, str] = {}


class _Machine(Struct):
    docker_image: str | None = None
    workdir: str | None = None
    env: dict[str, str] = {}
    gpus: int | None = None
    os: str = "linux"
    mcp_servers: list[Any] = []


class _Settings(Struct):
    agent: _Phase | None = None
    verifier: _Phase | None = None
    environment: _Machine | None = None
    steps: list[Any] | None = None


@dataclass
class _Image:
    workdir: str = "/"
    variables: dict[str, str] = field(default_factory=dict)
    requirements: list[str] = field(default_factory=list)
    # Each file or folder of the build context, with its place in the image.
    copies: list[tuple[Path, str]] = field(default_factory=list)


def unsupported(cause: str) -> Refusal:
    return TaskFault("HARBOR_UNSUPPORTED", cause, "run this task with Harbor")


def find_tasks(root: Path) -> list[Path]:
    """Return a task's folder, or those of a set of tasks at any depth."""
    found = sorted(file.parent for file in root.rglob("task.toml"))
    if not found:
        raise UsageFault(
            "HARBOR_MISSING", f"{root} holds no task.toml", "name a Harbor task's folder"
        )
    return [folder for folder in found if set(found).isdisjoint(folder.parents)]


def translate(source: Path, name: str, lab: Path) -> Document:
    """Write a task's subject and tests below `lab`, and return its `[[task]]` table."""
    settings = convert(read_toml(source / "task.toml"), _Settings, "task.toml", "ENV_MALFORMED")
    machine, verifier = settings.environment or _Machine(), settings.verifier or _Phase()
    _require_plain(source, settings, machine)
    image = _read_image(source / "environment")
    workdir = (machine.workdir or image.workdir).rstrip("/") or "/app"
    if _SYSTEM_FOLDERS.match(workdir) or not re.fullmatch(r"(/\w[\w.-]*)+", workdir):
        raise unsupported(f"it works in {workdir}, which the sandbox cannot give it")
    script, needed = _offline(_text(source / "tests/test.sh"))
    needed += _read_image(source / "tests", for_tests=True).requirements
    _write_subject(image, workdir, lab / "subjects" / name)
    shutil.copytree(source / "tests", lab / "hidden" / name, symlinks=True)
    (lab / "hidden" / name / "test.sh").unlink()
    (lab / "hidden" / name / "test.sh").write_text(script, "utf-8")
    instruction = re.sub(r"<!--.*canary.*-->\n?", "", _text(source / "instruction.md")).strip()
    return {
        "name": name,
        "objective": instruction or f"{name} has no instruction yet.",
        "subject": f"subjects/{name}",
        "hidden": f"hidden/{name}",
        "requirements": sorted({*image.requirements, *needed}) or None,
        "timeout": settings.agent and settings.agent.timeout_sec,
        "environment": image.variables | _settled(machine.env) or None,
        "grader": {
            "script": "test.sh",
            "workdir": workdir,
            "timeout": verifier.timeout_sec,
            "environment": _settled(verifier.env) or None,
        },
    }


def _require_plain(source: Path, settings: _Settings, machine: _Machine) -> None:
    environment = source / "environment"
    needs = {
        "several steps": settings.steps,
        "a GPU": machine.gpus,
        "an MCP server": machine.mcp_servers,
        f"the system {machine.os}": machine.os.lower() != "linux",
        "Docker Compose": any(environment.glob("*compose.y*ml")),
        f"the image {machine.docker_image}": machine.docker_image
        and not (environment / "Dockerfile").exists()
        and not _PLAIN_IMAGE.fullmatch(machine.docker_image),
    }
    if needed := [what for what, is_needed in needs.items() if is_needed]:
        raise unsupported(f"it needs {' and '.join(needed)}")


def _read_image(context: Path, *, for_tests: bool = False) -> _Image:
    image = _Image()
    if not (context / "Dockerfile").exists():
        return image
    parser = DockerfileParser(fileobj=io.BytesIO(_text(context / "Dockerfile").encode()))
    for line in parser.structure:
        verb, value = line["instruction"], line["value"]
        if verb == "FROM" and _PLAIN_IMAGE.fullmatch(value):
            # Any lock gives the task a `python`, as the image would.
            image.requirements += ["pip"] if "python" in value else []
        elif verb == "WORKDIR":
            image.workdir = posixpath.join(image.workdir, value.strip('"'))
        elif verb == "RUN" and (packages := _installed_by(value)):
            image.requirements += packages
        elif verb == "COPY" and "--from" not in value and not for_tests:
            image.copies += _copies(context, value, image.workdir)
        elif verb == "COPY" and (for_tests or "astral-sh/uv" in value):
            continue
        elif verb not in (*_INERT, "ENV"):
            raise unsupported(f"it needs an image: its Dockerfile has `{verb} {value[:80]}`")
    image.variables = {key: value for key, value in parser.envs.items() if key != "PATH"}
    return image


def _copies(context: Path, value: str, workdir: str) -> Iterator[tuple[Path, str]]:
    try:
        words = json.loads(value) if value.startswith("[") else shlex.split(value)
        *patterns, place = (word for word in words if not word.startswith("--"))
    except (ValueError, AttributeError) as cause:
        raise unsupported(f"cannot read `COPY {value[:80]}`") from cause
    for pattern in map(posixpath.normpath, patterns):
        found = [context] if pattern in (".", "/") else sorted(context.glob(pattern.lstrip("/")))
        if not found or not all(f.resolve().is_relative_to(context.resolve()) for f in found):
            raise unsupported(f"its Dockerfile copies {pattern}, which is not in its folder")
        target = posixpath.normpath(posixpath.join(workdir, place))
        is_folder = place.endswith(("/", ".")) or target == workdir.rstrip("/")
        for file in found:
            yield file, f"{target}/{file.name}" if is_folder and file.is_file() else target


def _write_subject(image: _Image, workdir: str, subject: Path) -> None:
    subject.mkdir(parents=True)
    for source, target in image.copies:
        if not Path(target).is_relative_to(workdir):
            raise unsupported(f"it needs an image: it keeps {target} outside {workdir}")
        place = subject / Path(target).relative_to(workdir)
        if any(each.is_symlink() for _, each in files.walk(subject)):
            raise unsupported("it needs an image: its Dockerfile copies over links")
        place.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, place, symlinks=True, dirs_exist_ok=True)
        else:
            shutil.copy(source, place)
    if not any(each.is_file() for _, each in files.walk(subject)):
        (subject / ".gitkeep").touch()


def _offline(script: str) -> tuple[str, list[str]]:
    """Return a test script without its installs, and the packages that those fetched."""
    lines, needed = [], []

    def unwrapped(call: re.Match[str]) -> str:
        given = [each.strip("'\"") for each in re.findall(r"(?:-w|--with)\s+(\S+)", call[1])]
        needed.extend([*given, call[2]])
        return call[2]

    for line in re.split(r"(?<!\\)\n", script):
        joined = line.replace("\\\n", " ")
        if packages := _installed_by(joined):
            needed += packages
            lines.append(": # These packages are in the task's `requirements`.")
        elif not _FETCHES_UV.fullmatch(joined):
            lines.append(_UVX.sub(unwrapped, joined) if "uvx" in line.partition("#")[0] else line)
    offline = "\n".join(lines)
    if download := _DOWNLOADS.search(offline):
        raise unsupported(f"its test.sh needs the network, for `{download[1][:80]}`")
    return offline, needed


def _installed_by(command: str) -> list[str]:
    """Return the packages of a plain `pip install`, and none for any other command."""
    install = _PIP_INSTALL.fullmatch(command)
    words = [word.strip("'\"") for word in install[1].split()] if install else []
    packages = [word for word in words if not _PIP_NOISE.fullmatch(word)]
    return packages if all(re.fullmatch(r"\w[^/]*", word) for word in packages) else []


def _settled(variables: dict[str, str]) -> dict[str, str]:
    """Give `${NAME:-default}` its default. No task may ask for a variable of the host."""
    settled = {k: re.sub(r"\A\$\{\w+:-(.*)\}\Z", r"\1", v) for k, v in variables.items()}
    for value in settled.values():
        if re.fullmatch(r"\$\{\w+\}", value):
            raise unsupported(f"it needs {value} from the host")
    return settled


def _text(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig")
    except FileNotFoundError as cause:
        raise unsupported(f"it has no {file.name}") from cause
    except UnicodeError as cause:
        raise unsupported(f"its {file.name} is not UTF-8 text") from cause
