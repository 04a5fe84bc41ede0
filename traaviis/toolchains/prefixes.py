"""Layers laid out as the folder that a sandbox sees as `TOOLCHAIN`.

Every file is a hard link to one copy in the cache, which all toolchains share.
"""

import contextlib
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from blake3 import blake3

from traaviis.objects import files, trees
from traaviis.objects.documents import load
from traaviis.objects.store import Objects
from traaviis.objects.trees import Snapshot, require_room
from traaviis.sandbox import inside
from traaviis.sandbox.cache import SHARED_FILES, CacheEntry
from traaviis.sandbox.checkouts import FROZEN_TIME
from traaviis.sandbox.launch import Launch, Mount
from traaviis.sandbox.programs import Program
from traaviis.sandbox.sandbox import Sandbox
from traaviis.toolchains.provider import TOOLCHAIN

# Where a launch has this folder, the toolchain's Python reads it as a folder of packages.
SITE_HOOK = "/run/trvs/site"

_HOOK = f"import os, site; os.path.isdir('{SITE_HOOK}') and site.addsitedir('{SITE_HOOK}')\n"
_PYTHON = re.compile(r"bin/python(3\.\d+)")
_INSTALLED = re.compile(r"lib/python[\d.]+/site-packages/(?:([^/-]+)-[^/]*-info/|([^/]+)/)")
_COMPILER = str(Path(inside.__file__).with_name("compile.py"))
# Libraries' own tests are a large part of their modules, and nobody imports them.
_UNCOMPILED = r"/(tests|idlelib|python3\.\d+/test)/"


class BuildPython(NamedTuple):
    """A Python that builds can run."""

    # Such as `3.14`.
    version: str
    path: str
    mounts: Sequence[Mount]
    # The cache entry that the mounts show, held for as long as this is.
    entry: CacheEntry | None = None


class Prefix(NamedTuple):
    """A toolchain's folder in the cache."""

    entry: CacheEntry
    layers: list[str]
    # The host's Python, if the packages have none of their own.
    host_python: Program | None = None


def lay_out(
    sandbox: Sandbox,
    objects: Objects,
    layers: list[str],
    host: tuple[str, Program] | None,
    *,
    compiled: bool = True,
    trusted: bool = True,
) -> Prefix:
    """`host` is the version and the program of the Python to use, if the layers hold none."""
    identity = host and [host[1].path, os.stat(host[1].path).st_ctime_ns]

    def build(root: Path) -> None:
        tree = _merged([load(objects, layer, Snapshot) for layer in layers])
        tree.check("the toolchain")
        require_room(objects, tree.files.values())
        shared = _SharedFiles(sandbox.cache.root / SHARED_FILES)
        for folder in sorted(tree.folders()):
            os.mkdir(f"{root}/{folder}")
        names = {path: blob[-64:] + tree.file_modes[path] for path, blob in tree.files.items()}
        absent = [path for path, name in names.items() if not shared.link(name, f"{root}/{path}")]
        for path, pieces in zip(
            absent, objects.streams(tree.files[p] for p in absent), strict=True
        ):
            # An equal file may have been written a moment ago.
            if not shared.link(names[path], place := f"{root}/{path}"):
                trees.write_file(place, pieces, tree.file_modes[path], FROZEN_TIME)
                shared.take(names[path], place)
        own = next(filter(None, map(_PYTHON.fullmatch, tree.files)), None)
        if version := own[1] if own else host and host[0]:
            _add_python(root, version, None if own or not host else host[1])
        # Last, since nothing may be written through a link.
        for path, target in tree.symlinks.items():
            with contextlib.suppress(FileExistsError):
                os.symlink(target, f"{root}/{path}")
        if version and compiled:
            # Bytecode is shared only among toolchains that cannot have tampered with it.
            compiler = [tree.files[own[0]] if own else identity, trusted or layers]
            _compile(sandbox, root, tree, version, host[1] if host else None, shared, compiler)

    entry = sandbox.cache.shared("toolchain", [_HOOK, layers, identity, compiled], build)
    return Prefix(entry, layers, host[1] if host else None)


def _merged(layers: list[Snapshot]) -> Snapshot:
    """A Python package in a later layer replaces the whole of one in an earlier layer."""

    def package_of(path: str) -> str | None:
        found = _INSTALLED.match(path)
        return found and (found[2] or f"{found[1].lower().replace('.', '_')}-info")

    whole = Snapshot({}, {}, {})
    for layer in layers:
        starts = (
            p
            for p in layer.files
            if p.count("/") == 4 and p.endswith(("/__init__.py", "/METADATA"))
        )
        replaced = set(map(package_of, starts)) - {None}
        for table in (whole.files, whole.file_modes, whole.symlinks):
            for path in [p for p in table if p in layer or package_of(p) in replaced]:
                del table[path]
        whole.files |= layer.files
        whole.file_modes |= layer.file_modes
        whole.symlinks |= layer.symlinks
    return whole


def _add_python(root: Path, version: str, host: Program | None) -> None:
    """Without a Python of its own, the folder becomes a virtual environment of the host's."""
    site = root / f"lib/python{version}/site-packages"
    site.mkdir(parents=True, exist_ok=True)
    made = {site / "zz-trvs.pth": _HOOK}
    if host:
        made[root / "pyvenv.cfg"] = (
            f"home = {os.path.dirname(host.path)}\ninclude-system-site-packages = false\n"
        )
        (root / "bin").mkdir(exist_ok=True)
        for name in ("python", "python3", f"python{version}"):
            (root / "bin" / name).unlink(missing_ok=True)
            (root / "bin" / name).symlink_to(host.path)
    for file, text in made.items():
        file.unlink(missing_ok=True)  # It may be a link to a shared file.
        file.write_text(text)


def _compile(
    sandbox: Sandbox,
    root: Path,
    tree: Snapshot,
    version: str,
    host: Program | None,
    shared: _SharedFiles,
    compiler: object,
) -> None:
    """Add bytecode, which a read-only toolchain could never write for itself."""
    tag, salt, uncompiled = (
        f"cpython-{version.replace('.', '')}",
        repr(compiler),
        re.compile(_UNCOMPILED),
    )
    wanted = {}
    for path, blob in tree.files.items():
        if path.endswith(".py") and path.startswith("lib/") and not uncompiled.search(path):
            folder, _, name = path.rpartition("/")
            if f"{folder}/__pycache__" not in tree:
                os.makedirs(f"{root}/{folder}/__pycache__", exist_ok=True)
                place = f"{root}/{folder}/__pycache__/{name[:-3]}.{tag}.pyc"
                key = blake3(f"{salt}{path}{blob}".encode()).hexdigest()
                if not os.path.lexists(place) and not shared.link(key, place):
                    wanted[path] = key, place
    mounts = [
        Mount(str(root), TOOLCHAIN),
        Mount(_COMPILER, "/run/trvs/compile.py"),
        *(host.all_mounts if host else ()),
    ]
    with sandbox.folder(on_disk=True) as output:
        argv = [
            f"{TOOLCHAIN}/bin/python{version}",
            "-I",
            "-S",
            "-B",
            "/run/trvs/compile.py",
            TOOLCHAIN,
            "/run/trvs/out",
        ]
        mounts.append(Mount(str(output), "/run/trvs/out", writable=True))
        sandbox.run(Launch(argv, 3600, mounts=mounts, stdin=json.dumps([*wanted]).encode()))
        for number, (key, place) in enumerate(wanted.values()):
            # A file that is no valid Python has none.
            with contextlib.suppress(FileNotFoundError, ValueError):
                data = files.read_regular(output, str(number), 1 << 28)
                trees.write_file(place, [data], "0644", FROZEN_TIME)
                shared.take(key, place)


class _SharedFiles:
    """One copy of each file, by a name that says what it holds."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(exist_ok=True)

    def link(self, name: str, place: str) -> bool:
        """Say whether it worked. The copy may be absent, edited, or at its limit of links."""
        with contextlib.suppress(OSError):
            if os.stat(f"{self._folder}/{name}").st_mtime == FROZEN_TIME:
                os.link(f"{self._folder}/{name}", place)
                return True
        return False

    def take(self, name: str, place: str) -> None:
        """The first copy stays, since other toolchains are linking to it."""
        with contextlib.suppress(OSError):
            os.link(place, f"{self._folder}/{name}")
