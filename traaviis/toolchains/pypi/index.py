"""The user's package indexes, read as one. Downloading runs none of a package's code."""

import contextlib
import datetime
import os
import time
from collections.abc import Callable
from pathlib import Path

import httpx2
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version
from unearth import Link
from unearth.auth import MultiDomainBasicAuth
from unearth.collector import IndexPage, parse_html_page, parse_json_response
from unearth.fetchers import PyPIClient

from traaviis.objects import files, ids
from traaviis.objects.once import Once
from traaviis.toolchains.provider import toolchain_unavailable
from traaviis.toolchains.pypi.index_settings import places

_JSON = "application/vnd.pypi.simple.v1+json"


class Index:
    """Threads may share it."""

    def __init__(self) -> None:
        self.urls, self._folders, self.pooled = places()
        self._session = PyPIClient(timeout=120, follow_redirects=True)
        self._session.auth = MultiDomainBasicAuth(prompting=False, index_urls=self.urls)
        self._pages: Once[list[Link]] = Once()

    def files(
        self, name: str, as_of: datetime.date | None = None, *, pool: bool = False
    ) -> list[Link]:
        """Return a project's files on the first index that has any, or with `pool` on them all."""
        name, found = canonicalize_name(name), []
        for url in self.urls:
            found += self._links(f"{url.rstrip('/')}/{name}/")
            if found and not pool:
                break
        found += (link for place in self._folders for link in self._links(place))
        return [
            link
            for link in found
            if (release := release_of(link)) and release[0] == name
            if not (as_of and link.upload_time and link.upload_time.date() > as_of)
        ]

    def save(self, link: Link, file: Path) -> None:
        def write(response: httpx2.Response) -> None:
            response.raise_for_status()
            with files.new_file(file) as opened:
                opened.writelines(response.iter_bytes())

        self._get(link, write)

    def download(self, name: str, sha256: str, folder: Path) -> None:
        """Save the file of a project that has this hash."""
        for link in self.files(name, pool=True):
            if stated_sha256(link) == sha256:
                self.save(link, folder / link.filename)
                if ids.file_id(folder / link.filename).endswith(sha256):
                    return
        raise toolchain_unavailable(f"no index has a file of {name} with the hash {sha256}")

    def _links(self, place: str) -> list[Link]:
        def parse(response: httpx2.Response) -> list[Link]:
            # Any other failure must not pass a private name on to the next index.
            if response.status_code == 404:
                return []
            kind = response.raise_for_status().headers.get("Content-Type", "")
            page = IndexPage(Link(str(response.url)), response.read(), response.encoding, kind)
            return list((parse_json_response if kind.startswith(_JSON) else parse_html_page)(page))

        def read() -> list[Link]:
            if "://" in place:
                return self._get(Link(place), parse)
            if (page := Path(place, "index.html")).is_file():
                return self._get(Link(page.as_uri()), parse)
            return [Link(file.as_uri()) for file in sorted(Path(place).glob("*"))]

        return self._pages.get(place, read)

    def _get[Result](self, link: Link, use: Callable[[httpx2.Response], Result]) -> Result:
        retries = os.environ.get("UV_HTTP_RETRIES") or os.environ.get("PIP_RETRIES", "")
        accepted = {"Accept": f"{_JSON}, text/html;q=0.1, */*;q=0.01"}
        for number in range(1 + (int(retries) if retries.isdecimal() else 3)):
            time.sleep(0.2 * (2**number - 1))
            try:
                with self._session.get_stream(link.url_without_fragment, headers=accepted) as got:
                    return use(got)
            except httpx2.HTTPStatusError as failure:
                said = f"it answers {(status := failure.response.status_code)}"
                if status < 500 and status not in (408, 429):
                    break
            except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as failure:
                said = f"{type(failure).__name__}: {failure}"
        raise toolchain_unavailable(f"cannot get {link.redacted}: {said}")


def release_of(link: Link) -> tuple[str, Version] | None:
    """Return the project and the version of a wheel or a source distribution."""
    name = link.filename
    with contextlib.suppress(ValueError):
        if "/" not in name:
            return (parse_wheel_filename if name.endswith(".whl") else parse_sdist_filename)(name)[
                :2
            ]
    return None


def stated_sha256(link: Link) -> str | None:
    return next(iter((link.hash_option or {}).get("sha256", ())), None)
