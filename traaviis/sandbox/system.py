"""What a sandbox sees of the host's system: its programs, and an `/etc` that holds no secret."""

import glob
import os
import re
import shutil
import stat
from pathlib import Path

from traaviis.sandbox.cache import Cache, CacheEntry
from traaviis.sandbox.launch import HOME, Mount

USER_ID = 1000

_PROGRAM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")

_COPIED = (
    "alternatives", "ca-certificates", "crypto-policies", "fonts", "java*", "ld.so.*",
    "ld-musl-*", "mime.types", "os-release", "perl", "php", "pki/ca-trust/extracted",
    "pki/tls/cert.pem", "pki/tls/certs", "pki/tls/openssl.cnf", "protocols", "python3*", "R",
    "services", "ssl/cert.pem", "ssl/certs", "ssl/openssl.cnf",
)  # fmt: skip

_WRITTEN = {
    "passwd": f"agent:x:{USER_ID}:{USER_ID}::{HOME}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
    "group": f"agent:x:{USER_ID}:\nnogroup:x:65534:\n",
    "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
    "resolv.conf": "",
}

# The folders that hold the system's programs. Anything else in /usr is somebody's own.
_SYSTEMS_OWN = re.compile(
    r"/nix/store|(/usr(/local)?)?/(s?bin|lib(32|64|x32|exec)?|include|share|etc|[^/]+-linux-[^/]+)"
)
_PROJECT_MARKS = (".git", ".trvs", "env.toml", "TRAAVIIS_BUNDLE.json")

# Shared by all sandboxes of the process. One that has no need of an item only mounts a bit more.
_withheld: set[str] = set()


def is_visible(path: str) -> bool:
    """Say whether every sandbox sees a host path where the host has it."""
    shown = (*(f"{folder}/" for folder in _PROGRAM_FOLDERS), "/etc/alternatives/")
    return path.startswith(shown) and _withheld.isdisjoint([path, *map(str, Path(path).parents)])


def withhold_project(place: str) -> str | None:
    """Return the project around a place, if it lies in a folder that every sandbox is shown.

    From then on it does not count as visible, so programs in it are mounted like any others.
    """
    if not place.startswith(tuple(f"{folder}/" for folder in _PROGRAM_FOLDERS)):
        return None
    among_programs = False
    for folder in map(str, (*reversed(Path(place).parents), place)):
        if _SYSTEMS_OWN.fullmatch(folder):
            among_programs = True
        elif folder in ("/", "/nix", "/usr", "/usr/local") or not os.path.isdir(folder):
            continue
        elif not among_programs or any(os.path.lexists(f"{folder}/{m}") for m in _PROJECT_MARKS):
            _withheld.add(folder)
            return folder
    return None


def program_mounts() -> list[Mount]:
    return [
        Mount(os.readlink(folder), folder, link=True)
        if os.path.islink(folder)
        else Mount(folder, folder)
        for folder in _PROGRAM_FOLDERS
        if os.path.exists(folder)
    ]


def network_mounts() -> list[Mount]:
    names = ("/etc/resolv.conf", "/etc/hosts")
    return [Mount(os.path.realpath(name), name) for name in names if os.path.exists(name)]


def etc(cache: Cache) -> CacheEntry:
    """Return the sandboxes' `/etc`. It is a copy because one mount is quicker than twenty."""
    sources = sorted(path for pattern in _COPIED for path in glob.glob(f"/etc/{pattern}"))

    def build(root: Path) -> None:
        for source in sources:
            place = root / source.removeprefix("/etc/")
            place.parent.mkdir(parents=True, exist_ok=True)
            _copy_public(source, place)
        for name, text in _WRITTEN.items():
            (root / name).write_text(text)

    versions = [(source, os.lstat(source).st_mtime_ns) for source in sources]
    return cache.entry("etc", [versions, _WRITTEN], build)


def _copy_public(source: str, place: Path) -> None:
    """Copy what any user may read."""
    mode = os.lstat(source).st_mode
    if not mode & stat.S_IROTH:
        return
    if stat.S_ISDIR(mode):
        place.mkdir()
        for name in os.listdir(source):
            _copy_public(f"{source}/{name}", place / name)
    elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
        shutil.copy(source, place, follow_symlinks=False)
