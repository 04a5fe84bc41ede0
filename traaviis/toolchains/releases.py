"""Hiding installed releases of the subject, since a later one holds the fix."""

import configparser
import contextlib
import csv
import dataclasses
import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path

from traaviis.objects.store import Objects
from traaviis.objects.trees import Snapshot
from traaviis.sandbox.cache import Cache
from traaviis.sandbox.launch import WORKSPACE, Mount
from traaviis.toolchains.toolchain import Toolchain

# Careless wheels install these, so they do not say whose release one is.
NOBODYS_MODULES = frozenset({"test", "tests", "docs", "examples", "setup", "conftest"})

# What `setup` installed, or an editable install, which holds no code.
_FROM_THE_WORKSPACE = rf'"editable"|"file://{WORKSPACE}'

# It stands in for a module that the subject has too, as an editable install would.
_REDIRECT = """\
import sys
from importlib.util import module_from_spec, spec_from_file_location

spec = spec_from_file_location(__name__, {!r})
sys.modules[__name__] = module_from_spec(spec)
spec.loader.exec_module(sys.modules[__name__])
"""

_NAME_PATTERNS = {
    "PKG-INFO": r"(?m)^Name: *([\w.-]+)",
    "setup.cfg": r"(?ms)^\[metadata\](?:(?!^\[).)*?^name *[=:] *([\w.-]+)",
}
# The keyword of `setup()` itself, and not of a call among its arguments.
_SETUP_NAME = r"""\bsetup\((?:[^()]|\([^()]*\))*?\bname *= *(["']?)([\w.-]+)"""


def without_releases_of(
    cache: Cache, toolchain: Toolchain, objects: Objects, subject: Snapshot, pythonpath: str = ""
) -> Toolchain:
    """Return the toolchain with the subject's installed code covered. Its metadata stays."""
    listed = (os.path.relpath(os.path.join(WORKSPACE, p), WORKSPACE) for p in pythonpath.split(":"))
    usual = (root for root in ("src", "lib") if f"{root}/__init__.py" not in subject)
    roots = ["" if root == "." else f"{root}/" for root in (*listed, *usual)]
    names = {_plain(name) for name in _names(objects, subject)}
    covers: dict[str, tuple[bool, str]] = {}
    for folder, mount in toolchain.package_folders():
        top = Path(mount.source).resolve()
        for place, text in _covers(Path(folder).resolve(), subject, [*roots, ""], names):
            # A link may lead elsewhere in a sandbox, and a wheel may list any path as its own.
            if place.is_relative_to(top) and place.resolve() == place and place.exists():
                covers[str(mount.target / place.relative_to(top))] = (place.is_dir(), text)
    shown = [(target, *covers[target]) for target in sorted(covers)]
    shown = [each for each in shown if covers.keys().isdisjoint(map(str, Path(each[0]).parents))]
    if not shown:
        return toolchain

    def write(folder: Path) -> None:
        for number, (_, is_folder, text) in enumerate(shown):
            file = folder / str(number)
            if is_folder:
                file.mkdir()
            if text or not is_folder:
                (file / "__init__.py" if is_folder else file).write_text(text, encoding="utf-8")

    entry = cache.shared("covers", shown, write)
    mounts = [Mount(str(entry.path / str(number)), each[0]) for number, each in enumerate(shown)]
    return dataclasses.replace(
        toolchain, mounts=[*toolchain.mounts, *mounts], held=[*toolchain.held, entry]
    )


def _names(objects: Objects, subject: Snapshot) -> Iterator[str]:
    def read(path: str) -> str:
        data = subject.content(objects, path) if path in subject.files else b""
        return data.decode("utf-8-sig", errors="replace")

    for path, pattern in _NAME_PATTERNS.items():
        yield from re.findall(pattern, read(path))
    for quoted, name in re.findall(_SETUP_NAME, script := read("setup.py")):
        constant = rf"""(?m)^{re.escape(name)} *= *["']([\w.-]+)["']"""
        yield from [name] if quoted else re.findall(constant, script)
    with contextlib.suppress(ValueError, AttributeError):
        settings = tomllib.loads(read("pyproject.toml"))
        for table in (settings.get("project", {}), settings.get("tool", {}).get("poetry", {})):
            yield str(table.get("name", ""))


def _covers(
    site: Path, subject: Snapshot, roots: list[str], names: set[str]
) -> Iterator[tuple[Path, str]]:
    """Yield what to cover in a folder of packages, each with the text to show in its place."""
    shared = dict(_shared_modules(site, site, subject, roots))
    hidden = set(shared)
    for info in site.glob("*.*-info"):
        named = _plain(info.stem.partition("-")[0]) in names
        if not (named or shared) or re.search(_FROM_THE_WORKSPACE, _text(info / "direct_url.json")):
            continue
        rows = csv.reader(_text(info / "RECORD").splitlines())
        files = {Path(os.path.normpath(site / row[0])) for row in rows if row}
        if named or _is_made_of(site, files, set(shared)):
            hidden.update(_code(site, info, files))
            # The description may hold a changelog, and the list of files says which have changed.
            for name in ("METADATA", "PKG-INFO"):
                headers = _text(info / name).partition("\n\n")[0]
                yield info / name, re.sub(r"(?m)^Description:.*(\n[ \t].*)*\n?", "", f"{headers}\n")
            yield info / "RECORD", ""
    for place in hidden:
        yield place, _REDIRECT.format(f"{WORKSPACE}/{shared[place]}") if place in shared else ""
        if place.suffix == ".py":
            yield from ((each, "") for each in place.parent.glob(f"__pycache__/{place.stem}.*"))


def _shared_modules(
    site: Path, folder: Path, subject: Snapshot, roots: list[str]
) -> Iterator[tuple[Path, str]]:
    """Yield each installed module or package that the subject has too, with its path there."""
    inside = "" if folder == site else f"{folder.relative_to(site)}/"
    for name in os.listdir(folder) if os.access(folder, os.R_OK) else ():
        module = name.removesuffix(".py")
        if not module.isidentifier() or module.startswith("__") or module in NOBODYS_MODULES:
            continue
        ours = [f"{root}{inside}{module}" for root in roots]
        forms = (f"{path}{end}" for path in ours for end in ("/__init__.py", ".py"))
        own = next(filter(subject.__contains__, forms), None)
        if not own and not any(any(subject.below(path)) for path in ours):
            continue
        if _is_namespace(place := folder / name):
            yield from _shared_modules(site, place, subject, roots)
        elif own:
            yield place, own


def _is_namespace(place: Path) -> bool:
    """Say whether other projects may have modules in a folder."""
    start = place / "__init__.py"
    return place.is_dir() and (
        not start.exists() or bool(re.search(r"(extend_path|declare_namespace)\(", _text(start)))
    )


def _is_made_of(site: Path, files: set[Path], shared: set[Path]) -> bool:
    """Say whether a release under another name has no public module that the subject lacks."""

    def is_public(file: Path) -> bool:
        top = file.relative_to(site).parts[0].removesuffix(".py")
        return not top.startswith("_") and top not in NOBODYS_MODULES

    modules = [f for f in files if f.suffix == ".py" and f.is_relative_to(site) and is_public(f)]
    return bool(modules) and all(not shared.isdisjoint((f, *f.parents)) for f in modules)


def _code(site: Path, info: Path, files: set[Path]) -> Iterator[Path]:
    """Yield the fewest places that hold a release's files and no other's. Its commands stay."""
    points = configparser.RawConfigParser(strict=False, delimiters="=")
    with contextlib.suppress(configparser.Error):
        points.read_string(_text(info / "entry_points.txt"))
    commands = {name for s in points.sections() if s.endswith("_scripts") for name in points[s]}
    folders = {folder for file in files for folder in file.parents}

    def is_whole(place: Path) -> bool:
        if place in folders and place.is_dir():
            return all(is_whole(each) for each in place.iterdir() if each.name != "__pycache__")
        return place in files

    whole = {f for f in folders if f.name != "__pycache__" and site in f.parents and is_whole(f)}
    for place in whole | files:
        starts = place.suffix == ".pth" or (
            place.parent.name == "bin" and place.name.lower() in commands
        )
        if not starts and not place.is_relative_to(info) and place.parent not in whole:
            yield place


def _plain(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def _text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""
