"""The files in which projects say what they need, read as requirements or as a finished lock."""

import posixpath
import re
import subprocess
import tempfile
import tomllib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import convert
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from traaviis.objects import paths
from traaviis.objects.canonical import Document
from traaviis.objects.documents import LockedPackage
from traaviis.objects.refusal import UsageFault

# Returns a file's bytes, or None if there is no such file.
type Reader = Callable[[str], bytes | None]

_FILE = re.compile(r"(?P<path>[^\[\]=<>;]+\.(txt|in|toml|lock|ya?ml))(\[(?P<chosen>.*)\])?")
_OPTION = re.compile(r"(-[a-z]|--[a-z-]+)[ =]*(.*)")
_MAX_DEPTH = 20


@dataclass
class Requirements:
    """What a task's `requirements` come to."""

    # To be solved. One that starts with `-c ` is a constraint.
    requirements: list[str] = field(default_factory=list)
    locked: list[LockedPackage] = field(default_factory=list)
    conda: list[str] = field(default_factory=list)
    python: str | None = None


def read_requirements(entries: Sequence[str] | str, read: Reader, where: str) -> Requirements:
    """Each entry is a requirement or a file's path, which may choose extras: `PATH[a,b]`."""
    needs = Requirements()
    for entry in [entries] if isinstance(entries, str) else entries:
        named = _FILE.fullmatch(entry)
        if named and read(named["path"]) is not None:
            chosen = None if named["chosen"] is None else re.findall(r"[\w.-]+", named["chosen"])
            try:
                _Files(read, needs).add(named["path"], chosen)
            except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as cause:
                said = f"{where}: cannot read {named['path']}: {cause}"
                raise UsageFault("REQUIREMENT_INVALID", said, "mend that file") from cause
        elif isinstance(entries, str) or (named and "/" in entry):
            said = f"{where}: `requirements` names {entry!r}, and there is no such file"
            hint = "give a path in the subject or beside env.toml, or a list of packages"
            raise UsageFault("ENV_MISSING", said, hint)
        else:
            needs.requirements.append(entry)
    return needs


def name_of(requirement: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", requirement.strip(), maxsplit=1)[0])


class _Files:
    """Reads one file, and those that it includes, into `needs`."""

    def __init__(self, read: Reader, needs: Requirements) -> None:
        self._read = read
        self._needs = needs

    def add(self, path: str, chosen: list[str] | None) -> None:
        name = posixpath.basename(path)
        if name == "uv.lock":
            self._lines(self._exported(path, chosen), path)
        elif name.endswith((".yml", ".yaml")):
            self._environment(path)
        elif name == "pyproject.toml":
            self._project(path, chosen)
        elif name.endswith((".toml", ".lock")):
            table = tomllib.loads(self._text(path))
            listed = table["package"] if name == "poetry.lock" else table["packages"]
            self._needs.locked += filter(None, map(_locked, listed))
        else:
            self._lines(self._text(path), path)

    def _text(self, path: str) -> str:
        if (data := self._read(posixpath.normpath(path))) is None:
            raise ValueError(f"there is no {path}")
        # PowerShell writes `pip freeze > FILE` as UTF-16.
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")

    def _lines(self, text: str, path: str, mark: str = "", depth: int = 0) -> None:
        """As in pip, hashes make a file a lock. Its options about indexes are not obeyed."""
        if depth > _MAX_DEPTH:
            raise ValueError("it includes itself")
        bare = "\n".join(re.sub(r"(^|\s)#.*", "", line) for line in text.splitlines())
        for line in bare.replace("\\\n", " ").splitlines():
            line, *hashes = (part.strip() for part in re.split(r"--hash[= ]", line))
            option, value = found.groups() if (found := _OPTION.fullmatch(line)) else ("", line)
            if option in ("-r", "--requirement", "-c", "--constraint"):
                included = posixpath.join(posixpath.dirname(path), value)
                self._lines(
                    self._text(included), included, "-c " if "-c" in option else mark, depth + 1
                )
            elif option in ("", "-e", "--editable") and re.fullmatch(r"\./?(\[.*\])?", value):
                if self._read("pyproject.toml"):
                    self._project("pyproject.toml", re.findall(r"\w[\w.-]*", value))
            elif hashes and not mark:
                pinned = Requirement(line)
                [version] = (each.version for each in pinned.specifier)
                marker = str(pinned.marker) if pinned.marker else None
                self._needs.locked.append(_package(pinned.name, version, hashes, marker))
            elif value and option in ("", "-e", "--editable"):
                self._needs.requirements.append(mark + value)

    def _project(self, path: str, chosen: list[str] | None) -> None:
        """With none `chosen`, take every extra and every group."""
        table = tomllib.loads(self._text(path))
        project, groups = table.get("project", {}), table.get("dependency-groups", {})
        parts = [*project.get("optional-dependencies", {}).items(), *groups.items()]
        names = {canonicalize_name(name) for name, _ in parts}
        wanted = names if chosen is None else set(map(canonicalize_name, chosen))
        if unknown := wanted - names:
            raise ValueError(f"it has no extra or group {min(unknown)!r}")
        pending, seen = (
            [*project.get("dependencies", ()), *({"include-group": n} for n in sorted(wanted))],
            set(),
        )
        for entry in pending:
            if isinstance(entry, dict):
                if (name := canonicalize_name(entry["include-group"])) not in seen:
                    seen.add(name)
                    pending += (
                        each
                        for key, part in parts
                        if canonicalize_name(key) == name
                        for each in part
                    )
            elif canonicalize_name((own := Requirement(entry)).name) == canonicalize_name(
                project.get("name", "")
            ):
                pending += ({"include-group": extra} for extra in sorted(own.extras))
            else:
                self._needs.requirements.append(entry)

    def _exported(self, path: str, chosen: list[str] | None) -> str:
        """uv itself says which packages the extras and groups need. It builds nothing."""
        from uv import find_uv_bin

        folder, text = posixpath.dirname(path), self._text(path)
        sources = (package["source"] for package in tomllib.loads(text)["package"])
        members = {".", *(each.get("editable") or each.get("virtual") or "." for each in sources)}
        groups = tomllib.loads(self._text(posixpath.join(folder, "pyproject.toml"))).get(
            "dependency-groups", {}
        )
        choices = [
            f"--group={name}" if name in groups else f"--extra={name}" for name in chosen or ()
        ]
        options = (
            ["--all-extras", "--all-groups"]
            if chosen is None
            else ["--no-default-groups", *choices]
        )
        with tempfile.TemporaryDirectory() as temporary:
            Path(temporary, "uv.lock").write_text(text)
            for member in (f"{each}/pyproject.toml" for each in members):
                place = Path(temporary, paths.normalize(member, path))
                place.parent.mkdir(parents=True, exist_ok=True)
                place.write_text(self._text(posixpath.join(folder, member)))
            argv = [
                find_uv_bin(),
                "export",
                "--frozen",
                "--offline",
                "--no-config",
                "--no-cache",
                "--no-emit-local",
            ]
            done = subprocess.run(
                [*argv, *options],
                cwd=temporary,
                env={},
                capture_output=True,
                timeout=600,
                check=False,
            )
        if done.returncode:
            raise ValueError(" ".join(done.stderr.decode(errors="replace").split()))
        return done.stdout.decode()

    def _environment(self, path: str) -> None:
        import yaml

        try:
            entries = yaml.safe_load(self._text(path))["dependencies"]
        except yaml.YAMLError as cause:
            raise ValueError(" ".join(str(cause).split())) from cause
        for entry in entries:
            if isinstance(entry, dict):
                self._lines("\n".join(entry["pip"]), path)
                continue
            self._needs.conda.append(spec := entry.rpartition("::")[2])
            if python := re.match(r"python *=+ *(3\.\d+)", spec):
                self._needs.python = python[1]


def _locked(package: Document) -> LockedPackage | None:
    """Read an entry of `pylock.toml` or `poetry.lock`. The project's own has no file."""
    listed = [
        *package.get("files", ()),
        *package.get("wheels", ()),
        *filter(None, [package.get("sdist")]),
    ]
    # An older poetry.lock has no markers to say that a package is for other systems.
    if all(re.search(r"-(win|macosx)\w*\.whl", each.get("file", "")) for each in listed):
        return None
    hashes = [each.get("hash") or f"sha256:{each['hashes']['sha256']}" for each in listed]
    marker = package.get("marker") or package.get("markers")
    if isinstance(marker, dict):
        is_always = len(marker) < len(package.get("groups", ()))
        marker = None if is_always else " or ".join(f"({each})" for each in marker.values())
    # Every extra and every group is taken.
    chosen = r"""extra *== *["'][^"']*["']|["'][^"']*["'] in (extras|dependency_groups)"""
    marker = marker and re.sub(chosen, "os_name == 'posix'", marker)
    return _package(package["name"], package["version"], hashes, marker)


def _package(name: str, version: str, hashes: list[str], marker: str | None) -> LockedPackage:
    fields = {"name": canonicalize_name(name), "version": version, "marker": marker}
    return convert({**fields, "hashes": sorted(set(hashes))}, LockedPackage)
