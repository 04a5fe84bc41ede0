"""What the HTTP adapters share: the port, and the guard in front of every route."""

import asyncio
import hmac
import ipaddress
import socket
import urllib.parse
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import uvicorn
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from traaviis.objects.refusal import MachineFault, UsageFault

MAX_BODY_BYTES = 16 << 20


@dataclass(frozen=True)
class Address:
    """Where a server listens, and the key and host names that it accepts."""

    host: str = "127.0.0.1"
    port: int = 8080
    api_key: str | None = None
    # Names, besides this machine's, by which clients reach the server.
    public_names: Sequence[str] = ()

    def listen(self) -> socket.socket:
        if not (self.api_key or _is_loopback(self.host)):
            raise UsageFault(
                "API_KEY_REQUIRED",
                f"{self.host} is not loopback, and clients may run commands",
                "set TRVS_API_KEY, which they must then send",
            )
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            listener = socket.create_server((self.host, self.port), family=family, backlog=2048)
        except OSError as cause:
            where = f"cannot listen on {self.host}:{self.port}: {cause.strerror}"
            raise MachineFault("PORT_UNAVAILABLE", where, "choose another --port") from cause
        # Connections inherit this, and an answer's second part must not wait for an ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener


class Guard:
    """Refuses requests with a wrong key, host or origin."""

    def __init__(self, app: ASGIApp, address: Address) -> None:
        self._app = app
        self._key = (address.api_key or "").encode()
        self._names = {name.lower() for name in (address.host, *address.public_names)}
        self._is_public = not _is_loopback(address.host)
        if self._is_public:
            self._names.add(socket.gethostname().lower())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refused = self._refusal(dict(scope["headers"])) if scope["type"] == "http" else None
        app = JSONResponse({"detail": refused[1]}, refused[0]) if refused else self._app
        await app(scope, receive, send)

    def _refusal(self, headers: dict[bytes, bytes]) -> tuple[int, str] | None:
        host, origin = headers.get(b"host", b"").decode("latin-1"), headers.get(b"origin")
        if not self._is_ours(host):
            return 421, "foreign Host; the server's --public-name allows one"
        if origin is not None and origin.decode("latin-1").partition("://")[2] != host:
            return 403, "foreign Origin"
        key = headers.get(b"x-api-key") or headers.get(b"authorization", b"").removeprefix(
            b"Bearer "
        )
        if self._key and not hmac.compare_digest(key, self._key):
            return 401, "send the server's TRVS_API_KEY as X-API-Key"
        if int(headers.get(b"content-length", 0)) > MAX_BODY_BYTES:
            return 413, f"a body may have {MAX_BODY_BYTES} bytes"
        return None

    def _is_ours(self, host: str) -> bool:
        try:
            name = urllib.parse.urlsplit(f"//{host}").hostname or ""
            # Only a name can be rebound to us, so on a public address any number will do.
            return (
                name in self._names
                or _is_loopback(name)
                or (self._is_public and bool(ipaddress.ip_address(name)))
            )
        except ValueError:
            return False


def run(app: ASGIApp, address: Address, listener: socket.socket, stop: Callable[[], None]) -> None:
    """Serve until SIGINT or SIGTERM. `stop` then ends the calls that are still running."""

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            await asyncio.to_thread(stop)
            await super().shutdown(sockets)

    settings = uvicorn.Config(
        Guard(app, address),
        log_config=None,
        access_log=False,
        proxy_headers=False,
        ws="none",
        # Longer than clients keep a connection, so that none is closed under a request.
        timeout_keep_alive=120,
        timeout_graceful_shutdown=10,
    )
    Server(settings).run([listener])


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
