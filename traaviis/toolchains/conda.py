"""Interpreters and other programs from conda-forge. No code of a package runs here."""

import asyncio
import contextlib
import datetime
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import rattler
import yaml

from traaviis.objects import files
from traaviis.objects.documents import CondaPackage
from traaviis.objects.refusal import Refusal, UsageFault
from traaviis.sandbox.sandbox import Sandbox
from traaviis.toolchains.provider import TOOLCHAIN, Provider, toolchain_unavailable

_FORGE = "https://conda.anaconda.org"
# Fixed, so that a lock does not depend on the machine that solves it.
_SYSTEM = {"__glibc": "2.28", "__linux": "4.18", "__unix": "0"}
# Install records name the mirror, and the rest is large and of no use to a test.
_UNWANTED = (
    "conda-meta",
    "CACHEDIR.TAG",
    "man",
    "share/doc",
    "share/info",
    "share/man",
    "lib/**/libpython*.a",
)


class CondaForge(Provider[list[CondaPackage]]):
    def __init__(self, sandbox: Sandbox, as_of: datetime.date | None = None) -> None:
        self._sandbox = sandbox
        self._until = (
            datetime.datetime.combine(as_of, datetime.time.max, datetime.UTC) if as_of else None
        )
        self._channel = f"{_channel_alias().rstrip('/')}/conda-forge"
        self._client = rattler.Client.default_client()
        listings = sandbox.cache.root / "conda"
        self._gateway = rattler.Gateway(listings, client=self._client)

    def lock(self, requirements: Sequence[str]) -> list[CondaPackage]:
        system = [
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
            )
            for name, version in _SYSTEM.items()
        ]
        with self._refusing(f"cannot lock {', '.join(requirements)}"):
            solving = rattler.solve(
                [self._channel],
                requirements,
                self._gateway,
                virtual_packages=system,
                exclude_newer=self._until,
            )
            solved = asyncio.run(solving)
        locked = (
            CondaPackage(f"{each.subdir}/{each.file_name}", f"sha256:{(each.sha256 or b'').hex()}")
            for each in solved
        )
        return sorted(locked, key=lambda package: package.file)

    def install(self, locked: list[CondaPackage], folder: Path) -> None:
        with self._sandbox.folder(on_disk=True) as unpacked, self._refusing("cannot install"):
            installing = rattler.install(
                list(map(self._record, locked)),
                folder,
                cache_dir=unpacked,
                client=self._client,
                execute_link_scripts=False,
                show_progress=False,
                alternative_target_prefix=TOOLCHAIN,
            )
            asyncio.run(installing)
        for unwanted in [place for pattern in _UNWANTED for place in folder.glob(pattern)]:
            files.remove(unwanted)

    def _record(self, package: CondaPackage) -> rattler.RepoDataRecord:
        subdir, file = package.file.split("/")
        if subdir not in ("noarch", here := str(rattler.Subdir.current())):
            raise toolchain_unavailable(f"the lock is for {subdir}, and this is {here}; --relock")
        name, version, build = re.sub(r"\.(conda|tar\.bz2)\Z", "", file).rsplit("-", 2)
        digest = bytes.fromhex(package.hash[-64:])
        record = rattler.PackageRecord(
            name, version, rattler.BuildString(build), 0, subdir, sha256=digest
        )
        return rattler.RepoDataRecord(
            record, file, f"{self._channel}/{package.file}", self._channel
        )

    @contextlib.contextmanager
    def _refusing(self, what: str) -> Iterator[None]:
        try:
            yield
        except Refusal:
            raise
        except Exception as cause:  # Its exceptions share no base.
            said = " ".join(str(cause).replace(self._channel, "conda-forge").split())
            raise toolchain_unavailable(f"{what} from conda-forge: {said[:1000]}") from cause


def _channel_alias() -> str:
    """Return the server that the user's settings for conda put in place of the usual one."""
    if named := os.environ.get("CONDA_CHANNEL_ALIAS"):
        return named
    for name in (os.environ.get("CONDARC", ""), "~/.condarc", "~/.mambarc", "/etc/conda/.condarc"):
        if os.path.isfile(file := os.path.expanduser(name)):
            try:
                settings = yaml.safe_load(Path(file).read_bytes()) or {}
                if alias := settings.get("channel_alias"):
                    return str(alias)
            except (yaml.YAMLError, AttributeError) as cause:
                hint = "mend it; it may name a private mirror, so none is asked until then"
                raise UsageFault("SETTING_INVALID", f"cannot read {file}", hint) from cause
    return _FORGE
