"""The user's indexes as a sandbox sees them: one server on loopback, with no password to learn."""

import contextlib
import datetime
import html
import http.server
import re
import secrets
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self
from urllib.parse import quote

from unearth import Link

from traaviis.objects import ids
from traaviis.objects.once import Once
from traaviis.objects.refusal import Refusal
from traaviis.toolchains.pypi.index import Index, stated_sha256


class Relay(http.server.ThreadingHTTPServer):
    """It passes on projects' listings, and the files that they list. Nothing else can be asked."""

    request_queue_size = 128

    def __init__(self, folder: Callable[[], Path]) -> None:
        """`folder` gives the place for downloads."""
        super().__init__(("127.0.0.1", 0), _Request)
        self.index = Index()
        self.address = f"127.0.0.1:{self.server_port}"
        # Other users of this machine can reach the port.
        self.token = secrets.token_hex(16)
        # Why an index could not be asked, by the name of the project.
        self.failures: dict[str, str] = {}
        self.listed: dict[str, Link] = {}
        self._folder = folder
        self._files: Once[Path] = Once()

    def url(self, as_of: datetime.date | None, *, pool: bool) -> str:
        return f"http://{self.address}/{self.token}/{as_of or 'now'}/{'all' if pool else 'first'}/"

    def file(self, link: Link) -> Path:
        def download() -> Path:
            self.index.save(link, file := self._folder() / _key(link))
            return file

        return (
            link.file_path if link.is_file else self._files.get(_key(link), download, Path.exists)
        )

    def page(self, links: list[Link]) -> bytes:
        def anchor(link: Link) -> str:
            self.listed[_key(link)] = link
            fragment = f"#sha256={digest}" if (digest := stated_sha256(link)) else ""
            attributes = {
                "href": f"/{self.token}/file/{_key(link)}/{quote(link.filename)}{fragment}",
                "data-requires-python": link.requires_python,
                "data-yanked": "" if link.is_yanked else None,
            }
            spelled = (f'{k}="{html.escape(v)}"' for k, v in attributes.items() if v is not None)
            return f"<a {' '.join(spelled)}>{html.escape(link.filename)}</a>\n"

        return f"<!DOCTYPE html>\n{''.join(map(anchor, links))}".encode()

    @contextlib.contextmanager
    def serving(self) -> Iterator[Self]:
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        with self:
            try:
                yield self
            finally:
                self.shutdown()

    def handle_error(self, request: object, client_address: object) -> None:
        """uv hangs up once it has read a wheel's metadata."""


class _Request(http.server.BaseHTTPRequestHandler):
    server: Relay

    def do_GET(self) -> None:
        relay, name = self.server, self.path.rstrip("/").rpartition("/")[2]
        try:
            match self.path.strip("/").split("/"):
                case [relay.token, "file", key, _] if key in relay.listed:
                    file = relay.file(relay.listed[key])
                    self._begin(200, "application/octet-stream", file.stat().st_size)
                    with file.open("rb") as opened:
                        self.connection.sendfile(opened)
                case [relay.token, day, which, _] if re.fullmatch(r"\w[\w.-]*", name):
                    as_of = None if day == "now" else datetime.date.fromisoformat(day)
                    links = relay.index.files(name, as_of, pool=which == "all")
                    page = relay.page(links)
                    self._begin(200 if links else 404, "text/html", len(page))
                    self.wfile.write(page)
                case _:
                    self.send_error(404)
        except Refusal as refusal:
            relay.failures[name] = refusal.cause
            self.send_error(400)  # Any 5xx would be tried again, which has been done.

    def do_HEAD(self) -> None:
        """uv asks whether it may read a part of a wheel. It may not."""
        self._begin(200, "application/octet-stream", 0)

    def log_message(self, format: str, *args: object) -> None:
        """The library never prints."""

    def _begin(self, status: int, kind: str, size: int) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(size))
        self.send_header("Cache-Control", "max-age=86400")
        self.end_headers()


def _key(link: Link) -> str:
    return ids.object_id(link.url.encode())[-32:]
