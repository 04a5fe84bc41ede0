"""`--allow-host`: the sandbox keeps its empty network, and the host answers a few ports in it."""

import contextlib
import dataclasses
import http.server
import os
import selectors
import socket
import sys
import threading
import urllib.parse
from collections.abc import Iterator, Sequence
from pathlib import Path

from traaviis.objects.refusal import UsageFault
from traaviis.sandbox.launch import Launch, LaunchFailed, Mount
from traaviis.sandbox.programs import find_program

type Address = tuple[str, int]

# Not 127.0.0.1, so that it takes no port that the agent or an allowed local server wants.
_PROXY = ("127.0.0.2", 3128)
_LOCAL_NAMES = ("localhost", "127.0.0.1")
_MAX_CONNECTIONS = 256
_SCRIPT = Mount(str(Path(__file__).with_name("inside") / "listen.py"), "/run/trvs/listen.py")


def allowed_addresses(hosts: Sequence[str]) -> set[Address]:
    """Read `HOST[:PORT]` entries. With no port, those of HTTPS and HTTP are meant."""
    allowed = set()
    for text in hosts:
        try:
            parts = urllib.parse.urlsplit(f"//{text}")
            if parts.netloc != text or not parts.hostname or set(text) & set("@* ,"):
                raise ValueError(text)
            ports = (443, 80) if parts.port is None else (parts.port,)
        except ValueError as cause:
            raise UsageFault(
                "HOST_INVALID",
                f"--allow-host {text!r} is not HOST or HOST:PORT",
                "name one host, such as api.example.com, with no scheme, path or wildcard",
            ) from cause
        allowed |= {(parts.hostname, port) for port in ports}
    return allowed


@contextlib.contextmanager
def proxied(launch: Launch) -> Iterator[Launch]:
    """Return the launch with a proxy to its allowed hosts, which lasts as long as the block."""
    allowed = allowed_addresses(launch.allowed_hosts)
    # Most clients bypass a proxy for loopback, so those ports are carried through directly.
    direct = {port: host for host, port in sorted(allowed) if host in _LOCAL_NAMES and port >= 1024}
    addresses = [_PROXY, *(("127.0.0.1", port) for port in direct)]
    python = find_program(os.path.realpath(sys.executable))
    url = "http://{}:{}".format(*_PROXY)
    variables = {f"{scheme}_proxy": url for scheme in ("http", "https")}
    variables |= {name.upper(): url for name in variables} | {"NODE_USE_ENV_PROXY": "1"}
    if not any(host in _LOCAL_NAMES and port < 1024 for host, port in allowed):
        variables |= dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(_LOCAL_NAMES))

    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    gateway = _Gateway(ours, allowed, [None, *((host, port) for port, host in direct.items())])
    gateway.start()
    prelude = [python.path, "-I", "-S", _SCRIPT.target, str(theirs.fileno())]
    prelude.append(",".join(f"{host}:{port}" for host, port in addresses))
    try:
        yield dataclasses.replace(
            launch,
            argv=[*prelude, *launch.argv],
            environment={**launch.environment, **variables},
            mounts=[*launch.mounts, *python.all_mounts, _SCRIPT],
            descriptors=[*launch.descriptors, theirs.fileno()],
        )
    finally:
        theirs.close()
        gateway.join(30)
        ours.close()
    if gateway.failure:
        raise LaunchFailed.of(launch.argv[0], gateway.failure)


class _Gateway(threading.Thread):
    """Accepts on the sandbox's listeners until the channel to it closes."""

    def __init__(
        self, channel: socket.socket, allowed: set[Address], routes: list[Address | None]
    ) -> None:
        super().__init__(daemon=True)
        self.allowed = allowed
        self.channel = channel
        self.failure = ""
        self._routes = routes
        self._room = threading.Semaphore(_MAX_CONNECTIONS)

    def run(self) -> None:
        with contextlib.ExitStack() as stack:
            selector = stack.enter_context(selectors.DefaultSelector())
            selector.register(self.channel, selectors.EVENT_READ)
            while True:
                for key, _ in selector.select():
                    if key.data:
                        self._accept(*key.data)
                        continue
                    message, listeners, _, _ = socket.recv_fds(self.channel, 999, len(self._routes))
                    if not listeners:
                        self.failure = message.decode(errors="replace")
                        return
                    for descriptor, route in zip(listeners, self._routes, strict=True):
                        listener = stack.enter_context(socket.socket(fileno=descriptor))
                        listener.setblocking(False)
                        selector.register(listener, selectors.EVENT_READ, (listener, route))

    def _accept(self, listener: socket.socket, route: Address | None) -> None:
        with contextlib.suppress(OSError):
            client, _ = listener.accept()
            if self._room.acquire(blocking=False):
                threading.Thread(target=self._serve, args=(client, route), daemon=True).start()
            else:
                client.close()

    def _serve(self, client: socket.socket, route: Address | None) -> None:
        try:
            with client, contextlib.suppress(OSError):
                if route is None:
                    _ProxyRequest(client, _PROXY, self)  # type: ignore[arg-type]
                else:
                    with socket.create_connection(route, timeout=30) as upstream:
                        _relay(client, upstream, self.channel)
        finally:
            self._room.release()


class _ProxyRequest(http.server.BaseHTTPRequestHandler):
    """Reads one request's head. All that follows goes to that one host, unread."""

    server: _Gateway  # type: ignore[assignment]
    rbufsize = 0
    timeout = 600

    def forward(self) -> None:
        tunnel = self.command == "CONNECT"
        try:
            url = urllib.parse.urlsplit(f"//{self.path}" if tunnel else self.path)
            address = (url.hostname or "", url.port or 80)
        except ValueError:
            self.send_error(400)
            return
        if address not in self.server.allowed:
            self.send_error(403, "Host not named by --allow-host")
            return
        try:
            upstream = socket.create_connection(address, timeout=30)
        except OSError:
            self.send_error(502)
            return
        with upstream:
            if tunnel:
                self.wfile.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            else:
                upstream.sendall(self._head_for_origin(url))
            _relay(self.connection, upstream, self.server.channel)

    do_CONNECT = do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = forward

    def log_message(self, format: str, *args: object) -> None:
        """The library never prints."""

    def _head_for_origin(self, url: urllib.parse.SplitResult) -> bytes:
        target = urllib.parse.urlunsplit(("", "", url.path or "/", url.query, ""))
        dropped = ("host", "connection", "proxy-connection", "proxy-authorization")
        lines = [f"{self.command} {target} {self.request_version}", f"Host: {url.netloc}"]
        lines += [f"{k}: {v}" for k, v in self.headers.items() if k.lower() not in dropped]
        return "\r\n".join([*lines, "Connection: close", "", ""]).encode("latin-1")


def _relay(client: socket.socket, upstream: socket.socket, channel: socket.socket) -> None:
    """Carry bytes both ways until both sides are done, or the sandbox is."""
    other = {client: upstream, upstream: client}
    with selectors.PollSelector() as selector:
        for end in (client, upstream):
            end.settimeout(600)
            selector.register(end, selectors.EVENT_READ, end)
        with contextlib.suppress(ValueError):
            selector.register(channel, selectors.EVENT_READ)
        while len(selector.get_map()) > 1:
            for key, _ in selector.select():
                if key.data is None:
                    return
                if data := key.data.recv(1 << 16):
                    other[key.data].sendall(data)
                else:
                    selector.unregister(key.data)
                    other[key.data].shutdown(socket.SHUT_WR)
