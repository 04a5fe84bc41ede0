"""Where the user's settings for uv and pip say that packages come from."""

import configparser
import os
import re
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

import msgspec
from msgspec import Struct

from traaviis.objects.refusal import Refusal, UsageFault

_PYPI = "https://pypi.org/simple"


class _Named(Struct):
    url: str
    name: str = ""
    default: bool = False
    # Only for the packages that a project assigns to it.
    explicit: bool = False

    @property
    def signed_in(self) -> str:
        """Return its address with the user and the password that uv's variables give it."""
        prefix = f"UV_INDEX_{re.sub(r'\W', '_', self.name).upper()}_"
        given = [quote(os.environ.get(prefix + key, ""), "") for key in ("USERNAME", "PASSWORD")]
        return self.url.replace("://", f"://{':'.join(given)}@", 1) if any(given) else self.url


class _Settings(Struct, rename="kebab"):
    """What one source says, with the keys of uv.toml."""

    index_url: str | None = None
    index: list[_Named] = []
    extra_index_url: list[str] = []
    find_links: list[str] = []
    no_index: bool | None = None
    pip: _Settings | None = None

    def main(self) -> str | None:
        return next((each.signed_in for each in self.index if each.default), self.index_url)

    def others(self) -> list[str]:
        return [each.signed_in for each in self.index if not (each.default or each.explicit)]


class Places(NamedTuple):
    """Where packages may come from."""

    # In the order to ask them.
    indexes: list[str]
    # Folders or pages of files.
    links: list[str]
    # Whether a later index may supply a version that an earlier one lacks, as with pip's extras.
    pooled: bool


def places() -> Places:
    sources = [_variables(), *_uv_files(), pip := _pip_files()]
    named = [url for source in sources for url in source.others()]
    extra = next(filter(None, (source.extra_index_url for source in sources)), [])
    main = next(filter(None, (source.main() for source in sources)), None)
    # An extra index is, by its name, one besides the usual. Any other replaces it.
    urls = [*named, *extra, *([main] if main else [] if named else [_PYPI])]
    for source in sources:
        if source.no_index is not None or source.main() or source.others():
            urls = [] if source.no_index else urls
            break
    # The first index that has a name supplies it, so no stranger's package can stand in.
    urls.sort(key=lambda url: "://pypi.org/" in url)
    # A folder in pip.conf is a machine's stock of wheels, and must not hide newer releases.
    urls.sort(key=lambda url: url in pip.extra_index_url and url.startswith(("file:", "/")))
    of_pip = [*pip.extra_index_url, *os.environ.get("PIP_EXTRA_INDEX_URL", "").split()]
    served = {url for url in urls if url.startswith("http")}
    links = [place for source in sources for place in source.find_links]
    return Places(_usable(urls), _usable(links), not served.isdisjoint(of_pip))


def _usable(places: list[str]) -> list[str]:
    """Keep addresses and the folders that exist."""
    found = []
    for place in places:
        local = unquote(urlsplit(place).path) if place.startswith("file:") else place
        if "://" in local:
            found.append(place)
        elif os.path.isdir(local := os.path.expanduser(local)):
            found.append(os.path.abspath(local))
    return list(dict.fromkeys(found))


def _variables() -> _Settings:
    def words(*names: str) -> list[str]:
        return next(filter(None, map(os.environ.get, names)), "").split()

    def named(word: str, *, default: bool = False) -> _Named:
        """uv lets an index have a name: `company=https://...`."""
        name, url = re.findall(r"(?:([\w.-]+)=)?(.+)", word)[0]
        return _Named(url, name, default)

    offline = words("UV_OFFLINE") + words("PIP_NO_INDEX")
    return _Settings(
        next(iter(words("UV_INDEX_URL", "PIP_INDEX_URL", "PIP_PYPI_URL")), None),
        [
            *(named(w, default=True) for w in words("UV_DEFAULT_INDEX")),
            *map(named, words("UV_INDEX")),
        ],
        words("UV_EXTRA_INDEX_URL", "PIP_EXTRA_INDEX_URL"),
        os.environ.get("UV_FIND_LINKS", "").split(",") + words("PIP_FIND_LINKS"),
        any(map(_is_true, offline)) if offline else None,
    )


def _uv_files() -> Iterator[_Settings]:
    if named := os.environ.get("UV_CONFIG_FILE"):
        groups = [[Path(named)]]
    elif _is_true(os.environ.get("UV_NO_CONFIG", "")):
        groups = []
    else:
        above = (Path.cwd(), *Path.cwd().parents)
        user, *system = _config_folders()
        groups = [
            [folder / name for folder in above for name in ("uv.toml", "pyproject.toml")],
            [user / "uv/uv.toml"],
            [folder / "uv/uv.toml" for folder in (*system, Path("/etc"))],
        ]
    for group in groups:
        if settings := next(filter(None, map(_uv_file, filter(os.path.isfile, group))), None):
            yield from filter(None, (settings.pip, settings))


def _uv_file(file: Path) -> _Settings | None:
    try:
        table = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        table = table.get("tool", {}).get("uv") if file.name == "pyproject.toml" else table
        settings: _Settings | None = msgspec.convert(table, _Settings | None)
    except (ValueError, AttributeError) as cause:
        raise _unreadable(file, cause) from cause

    def placed(place: str) -> str:
        return place if "://" in place else str(file.parent / os.path.expanduser(place))

    for each in filter(None, (settings, settings and settings.pip)):
        each.find_links = list(map(placed, each.find_links))
        for index in each.index:
            index.url = placed(index.url)
    return settings


def _pip_files() -> _Settings:
    user, *system = _config_folders()
    named = os.environ.get("PIP_CONFIG_FILE", "")
    files = [*(folder / "pip/pip.conf" for folder in system), Path("/etc/pip.conf")]
    if not os.path.exists(named):
        files += [Path(os.path.expanduser("~/.pip/pip.conf")), user / "pip/pip.conf"]
    files += [Path(os.environ.get("VIRTUAL_ENV") or sys.prefix, "pip.conf"), Path(named)]
    parser = configparser.RawConfigParser()
    parser.optionxform = lambda optionstr: optionstr.lower().replace("_", "-").lstrip("-")  # type: ignore[method-assign]
    for file in () if named == os.devnull else files:
        try:
            parser.read(file, encoding="utf-8-sig")
        except (ValueError, configparser.Error) as cause:
            # Its message would quote the line, which may hold a password.
            raise _unreadable(file, type(cause).__name__) from cause

    def words(key: str) -> list[str]:
        sections = ("install", "download", "global")
        return next(filter(None, (parser.get(s, key, fallback="").split() for s in sections)), [])

    return _Settings(
        index_url=next(iter(words("index-url")), None),
        extra_index_url=words("extra-index-url"),
        find_links=words("find-links"),
        no_index=any(map(_is_true, words("no-index"))) or None,
    )


def _config_folders() -> list[Path]:
    user = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return list(map(Path, (user, *(os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"))))


def _is_true(word: str) -> bool:
    return word.lower() not in ("", "0", "false", "no", "off", "n", "f")


def _unreadable(file: Path, cause: object) -> Refusal:
    return UsageFault(
        "SETTING_INVALID",
        f"cannot read {file}: {cause}",
        "mend it; it may name a private index, so none is asked until then",
    )
