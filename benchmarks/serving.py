"""The ORS server beside the `openreward` SDK's. Run it with `scripts/bench serving`."""

import contextlib
import http.client
import json
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from common import TRVS, row, run, side_by_side, three_files, unpack_django, workbench, write_lab
from uv import find_uv_bin

PEER = Path(__file__).resolve().with_name("ors_peer.py")
CALLS = 1000


class Client:
    def __init__(self, process: subprocess.Popen, port: int, prefix: str) -> None:
        self.process, self.port, self.prefix, self.sid = process, port, prefix, ""
        self.connection = http.client.HTTPConnection("127.0.0.1", port)

    def post(self, path: str, **body: object) -> str:
        headers = {"X-Session-ID": self.sid, "Content-Type": "application/json"}
        self.connection.request("POST", path, json.dumps(body), headers)
        response = self.connection.getresponse()
        text = response.read().decode()
        assert response.status == 200, text
        return text

    def open(self) -> None:
        self.sid = re.search(r"data: (\S+)", self.post("/create_session"))[1]
        self.post("/create", split="all" if self.prefix != "/trivial" else "test", index=0)

    def cpu_per_step(self) -> float:
        self.connection.close()  # It may have idled past the server's patience.
        self.open()
        before = self._cpu()
        for _ in range(CALLS):
            assert '"ok":true' in self.post(f"{self.prefix}/call", name="step", input={})
        return (self._cpu() - before) / CALLS * 1000

    def seconds_to_open(self) -> float:
        began = time.perf_counter()
        for _ in range(200):
            self.open()
            self.post("/delete")
        return (time.perf_counter() - began) / 200 * 1000

    def _cpu(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@contextlib.contextmanager
def started(name: str, *argv: object) -> Iterator[Client]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*map(str, argv), str(port)], **quiet) as process:
        try:
            for _ in range(600):
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            yield Client(process, port, f"/{name}")
        finally:
            process.terminate()


def ours(name: str) -> contextlib.AbstractContextManager[Client]:
    return started(name, TRVS, "serve", name, "--ors", "--port")


def compared(one: float, other: float) -> str:
    return f"{one / other:.2f}x ({one:.2f} ms against {other:.2f} ms)"


def main() -> None:
    os.environ["OPENREWARD_DISABLE_UPDATE_CHECK"] = "1"
    with workbench() as folder:
        run(find_uv_bin(), "venv", "--python", sys.executable, "peer")
        run(find_uv_bin(), "pip", "install", "--python", "peer", "openreward")
        run(TRVS, "init", "--template", "golden-spinner", "spin")
        settings = Path("spin/env.toml")
        settings.write_text(settings.read_text().replace("epochs = 12", f"epochs = {CALLS}"))
        small, django = three_files(folder / "small"), unpack_django(folder / "django")
        for lab in ("spin", write_lab("small", small), write_lab("django", django)):
            run(TRVS, "pack", lab)

        with ours("spin") as world, started("trivial", "peer/bin/python", PEER) as peer:
            cpu = side_by_side(3, ours=world.cpu_per_step, theirs=peer.cpu_per_step)
        shown = compared(cpu["ours"], cpu["theirs"])
        row("Server CPU for a world step over the SDK's for a trivial call", shown, "at most 0.33x")

        with ours("small") as few, ours("django") as many:
            for client in (few, many):
                client.open()  # The first one checks the subject out, and judges the baseline.
            took = side_by_side(5, few=few.seconds_to_open, many=many.seconds_to_open)
        shown = compared(took["many"], took["few"])
        row("Opening and closing a session, Django over 3 files", shown, "at most 1.3x")


if __name__ == "__main__":
    main()
