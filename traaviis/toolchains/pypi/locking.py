"""Resolving requirements into a lock: versions and hashes, and no index address."""

import contextlib
import os
import re
import subprocess
import tarfile
import tomllib
import zipfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name, parse_sdist_filename

from traaviis.objects import ids
from traaviis.objects.documents import LockedPackage
from traaviis.objects.refusal import UsageFault
from traaviis.toolchains.pypi.index import toolchain_unavailable
from traaviis.toolchains.pypi.wheels import Wheelhouse, only_file
from traaviis.toolchains.pythons import minor

_MAX_BUILD_DEPTH = 5
_MAX_SOURCE_PACKAGES = 100
_DEFAULT_BUILD = ["setuptools>=40.8.0", "wheel"]

_NEEDS_BUILDING = re.compile(r"Wheels are required for `([^`]+)`")


def resolve(wheelhouse: Wheelhouse, wanted: Sequence[str], depth: int = 0) -> list[LockedPackage]:
    """Return the packages that meet requirements on the wheelhouse's Python, on any platform."""
    if depth > _MAX_BUILD_DEPTH:
        raise toolchain_unavailable(f"build requirements nest too deep at {wanted[0]}")
    requirements = [_checked(text) for text in wanted]
    release = wheelhouse.interpreter.release
    # Some packages shun the first few releases of a Python, so ours is tried next.
    tries = [[f"--python-version={python}"] for python in (minor(release), release)]
    if wheelhouse.index.pooled:
        tries += [[*options, "--index-strategy=unsafe-first-match"] for options in tries]
    from_source: dict[tuple[str, str], LockedPackage] = {}
    with wheelhouse.sandbox.folder(on_disk=True) as built:
        # uv is forbidden to build. Each package that it then misses is built in the sandbox.
        while (done := _compile(wheelhouse, requirements, tries[0], built)).returncode:
            complaint = " ".join(done.stderr.split())
            missing = _NEEDS_BUILDING.search(complaint)
            if missing and len(from_source) < _MAX_SOURCE_PACKAGES:
                package = _source_package(wheelhouse, missing[1], complaint, depth)
                if from_source.setdefault((package.name, package.version), package) is package:
                    wheel = only_file(wheelhouse.wheel(package).path)
                    (built / wheel.name).symlink_to(wheel)
                    continue
            del tries[0]
            if not tries:
                raise toolchain_unavailable(
                    f"cannot lock {', '.join(wanted)} for Python {release}: {complaint}"
                )

    def complete(package: LockedPackage) -> LockedPackage:
        if source := from_source.get((package.name, package.version)):
            package.hashes, package.build = source.hashes, source.build
            return package
        # Of a release's wheels in a folder, uv hashes only one, whichever Python it is for.
        beside = set(_hashes_in(wheelhouse.index.folders, package))
        if not beside.isdisjoint(package.hashes):
            package.hashes = sorted(beside.union(package.hashes))
        if wheelhouse.interpreter.needs(package):
            file = only_file(wheelhouse.download(package).path)
            if file.suffix != ".whl":
                package.build = resolve(wheelhouse, _build_requirements(file), depth + 1)
        return package

    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(complete, _parse(done.stdout)))


def _hashes_in(folders: Sequence[str], package: LockedPackage) -> Iterator[str]:
    for folder in folders:
        for file in Path(folder).glob(f"*-{package.version}-*.whl"):
            if canonicalize_name(file.name.partition("-")[0]) == package.name:
                yield ids.file_id(file)


def _checked(text: str) -> str:
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        requirement = None
    if requirement is None or requirement.url:
        raise UsageFault(
            "REQUIREMENT_INVALID",
            f"{text!r} is not a package name with an optional version",
            "write it as `pytest==8.3.5`; for local files, set UV_FIND_LINKS to their folder",
        )
    return str(requirement)


def _compile(
    wheelhouse: Wheelhouse, requirements: list[str], options: list[str], built: Path
) -> subprocess.CompletedProcess[str]:
    command = [wheelhouse.uv, "pip", "compile", "-", "--no-build", "--no-config", "--no-sources"]
    command += ["--universal", "--generate-hashes", "--no-header", "--no-annotate"]
    command += ["--color=never", f"--python={wheelhouse.interpreter.program.path}"]
    command += [*options, f"--find-links={built}"]
    command += wheelhouse.index.uv_options()
    # The index is given above; uv's other settings could change what a requirement means.
    kept = (
        "UV_CACHE_DIR",
        "UV_NATIVE_TLS",
        "UV_SYSTEM_CERTS",
        "UV_HTTP_TIMEOUT",
        "UV_HTTP_RETRIES",
        "UV_EXCLUDE_NEWER",
    )
    environment = {k: v for k, v in os.environ.items() if not k.startswith("UV_") or k in kept}
    environment.setdefault("UV_CACHE_DIR", str(wheelhouse.sandbox.cache.root / "uv"))
    return subprocess.run(
        command,
        input="\n".join(requirements),
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        cwd=built,
        env=environment,
        check=False,
    )


def _parse(pinned: str) -> list[LockedPackage]:
    packages = []
    for line in filter(str.strip, pinned.replace("\\\n", " ").splitlines()):
        text, *hashes = (part.strip() for part in line.split("--hash="))
        requirement = Requirement(text)
        if requirement.url or not hashes:
            raise toolchain_unavailable(f"{requirement.name} cannot be locked by version and hash")
        version = next(iter(requirement.specifier)).version
        marker = str(requirement.marker) if requirement.marker else None
        packages.append(LockedPackage(requirement.name, version, sorted(hashes), marker))
    return packages


def _source_package(wheelhouse: Wheelhouse, name: str, complaint: str, depth: int) -> LockedPackage:
    """Lock the newest source distribution among the versions that uv could not use."""
    versions = re.search(rf"\b{re.escape(name)}([<>=!~]\S+) ha(?:s|ve) no usable", complaint)
    with wheelhouse.sandbox.folder(on_disk=True) as folder:
        wanted = name + (versions[1] if versions else "")
        wheelhouse.index.download(wanted, wheelhouse.interpreter.version, None, folder)
        file = only_file(folder)
        try:
            version = parse_sdist_filename(file.name)[1]
        except ValueError as cause:
            raise toolchain_unavailable(f"cannot build {file.name}") from cause
        hashes = [ids.file_id(file)]
        build = resolve(wheelhouse, _build_requirements(file), depth + 1)
    return LockedPackage(canonicalize_name(name), str(version), hashes, build=build)


def _build_requirements(sdist: Path) -> list[str]:
    def is_settings(name: str) -> bool:
        return name.partition("/")[2] == "pyproject.toml"

    try:
        with contextlib.ExitStack() as stack:
            if sdist.suffix == ".zip":
                zipped = stack.enter_context(zipfile.ZipFile(sdist))
                name = next(filter(is_settings, zipped.namelist()), None)
                file = zipped.open(name) if name else None
            else:
                tar = stack.enter_context(tarfile.open(sdist))
                name = next(filter(is_settings, tar.getnames()), None)
                file = tar.extractfile(name) if name else None
            settings = tomllib.loads(file.read(1 << 20).decode()) if file else {}
        return list(map(str, settings.get("build-system", {}).get("requires", _DEFAULT_BUILD)))
    except (ValueError, tarfile.TarError, zipfile.BadZipFile) as cause:
        raise toolchain_unavailable(f"cannot read {sdist.name}: {cause}") from cause
