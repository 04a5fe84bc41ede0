"""The official recipe of each project's release, read from the `swebench` package."""

import datetime
import itertools
import re
import shlex
import zipfile
from pathlib import Path
from typing import Any

from msgspec import Struct, convert

from traaviis.adapters.swebench.records import Row
from traaviis.sandbox.cache import Cache
from traaviis.toolchains.pypi.index import Index

# The day of the official images. What the specs leave unpinned is taken as it was then.
AS_OF = datetime.date(2024, 11, 15)

# swebench 4.1.0, the last release that holds them.
_WHEEL_HASH = "1243776f720047cc9e20a427f7a52b75c13a07abda6154fb60fe77f82ec8af57"
_MODULE = "swebench/harness/constants/python.py"
_ASSIGNMENT = re.compile(r"(\w+)=(.*)")


class Spec(Struct):
    """How the official image of one release is built and tested."""

    python: str
    test_cmd: str
    install: str = ""
    # `requirements.txt`, `environment.yml`, or conda packages.
    packages: str = ""
    pip_packages: list[str] = []
    pre_install: list[str] = []
    # Where the project may keep the file that `packages` names.
    places: list[str] = []

    @property
    def extras(self) -> list[str]:
        return re.findall(r"[\w-]+", "".join(re.findall(r"\.\[(.*)\]", self.install)))

    @property
    def variables(self) -> dict[str, str]:
        words = map(_ASSIGNMENT.fullmatch, shlex.split(self.test_cmd))
        return {found[1]: found[2] for found in itertools.takewhile(bool, words) if found}

    @property
    def runner(self) -> list[str]:
        return shlex.split(self.test_cmd)[len(self.variables) :]

    @property
    def edits(self) -> list[str]:
        """Return the commands that mend the project's build files. Others fetch or need root."""
        edit = re.compile(r"(sed|grep) .* (setup\.py|setup\.cfg|pyproject\.toml)")
        return list(filter(edit.fullmatch, self.pre_install))


class Specs:
    def __init__(self, cache: Cache) -> None:
        def download(folder: Path) -> None:
            Index().download("swebench", _WHEEL_HASH, folder)

        [wheel] = cache.entry("swebench", _WHEEL_HASH, download).path.iterdir()
        self._tables: dict[str, Any] = {}
        # The module builds its tables and imports nothing. Its hash is pinned.
        exec(zipfile.Path(wheel, _MODULE).read_bytes(), self._tables)

    def of(self, row: Row) -> Spec | None:
        releases = self._tables["MAP_REPO_VERSION_TO_SPECS_PY"].get(row.repo, {})
        if not (stated := releases.get(str(row.version))):
            return None
        kind = "ENV_YML" if stated.get("packages") == "environment.yml" else "REQS"
        places = self._tables[f"MAP_REPO_TO_{kind}_PATHS"].get(row.repo, [])
        return convert({**stated, "places": places}, Spec)
