"""The servers: beside the `openreward` SDK's, under the official clients, and with many tasks.

usage: serving.py [SCALE]
"""

import asyncio
import contextlib
import http.client
import json
import os
import re
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import mcp
from common import TRVS, row, run, side_by_side, three_files, unpack_django, workbench, write_lab
from large_history import TASKS, write_labs
from uv import find_uv_bin

PEER = Path(__file__).resolve().with_name("ors_peer.py")
ORS_CLIENT = PEER.parent.parent / "tests/ors_clients.py"
CALLS = 1000
COURIER_TASK = "test-003-hard"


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
            for _ in range(6000):
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.01)
            yield Client(process, port, f"/{name}")
        finally:
            process.terminate()


def ours(name: str) -> contextlib.AbstractContextManager[Client]:
    return started(name, TRVS, "serve", name, "--ors", "--port")


def compared(one: float, other: float) -> str:
    return f"{one / other:.2f}x ({one:.2f} ms against {other:.2f} ms)"


class Laps(list[float]):
    """The wall-clock seconds from each lap to the next."""

    def __init__(self) -> None:
        self._last = time.perf_counter()

    def lap(self) -> None:
        now = time.perf_counter()
        self.append(now - self._last)
        self._last = now


def over_ors(name: str) -> Laps:
    laps = Laps()
    with ours(name) as client:
        client.post("/create_session")
        laps.lap()
        client.post(f"/{name}/tasks", split="all")
        laps.lap()
        client.open()
        laps.lap()
    return laps


def over_mcp(name: str, task: str, steps: list[dict], *, http: bool = False) -> Laps:
    """Time the start, the task list, the start of an episode, and each step."""

    async def converse(target: object) -> None:
        async with mcp.Client(target) as client:
            laps.lap()
            await client.call_tool("list_tasks", {})
            laps.lap()
            handle = (await client.call_tool("start", {"task": task})).structured_content["episode"]
            laps.lap()
            for given in steps:
                assert not (await client.call_tool("step", {"episode": handle, **given})).is_error
                laps.lap()

    laps, argv = Laps(), ["serve", name, "--mcp"]
    if http:
        with started(name, TRVS, *argv, "--port") as server:
            asyncio.run(converse(f"http://127.0.0.1:{server.port}/mcp"))
    else:
        asyncio.run(converse(mcp.StdioServerParameters(command=TRVS, args=argv, env=os.environ)))
    return laps


def over_lines(name: str, task: str, steps: list[dict]) -> Laps:
    laps, pipes = Laps(), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    requests = [{"op": "list"}, {"op": "start", "task": task}, *({"op": "step"} | s for s in steps)]
    with subprocess.Popen(
        [TRVS, "serve", name, "--jsonl"], stderr=subprocess.PIPE, **pipes
    ) as peer:
        assert "serving" in peer.stderr.readline()
        laps.lap()
        for request in requests:
            print(json.dumps(request), file=peer.stdin, flush=True)
            assert json.loads(peer.stdout.readline())["ok"]
            laps.lap()
    return laps


def under_ors_client(client: str, server: Client, steps: list[dict]) -> list[float]:
    argv = (ORS_CLIENT, client, f"http://127.0.0.1:{server.port}", server.prefix[1:])
    calls = json.dumps([["step", step] for step in steps]).encode()
    said = run("peer/bin/python", *argv, stdin=calls, TASK=COURIER_TASK)
    return json.loads(said.splitlines()[-1])["seconds"]


def latencies() -> None:
    """Play a Courier task's solution, and time each step as its client feels it."""

    def shown(times: list[float]) -> str:
        cuts = statistics.quantiles(times, n=100)
        return f"{cuts[49] * 1000:.2f} ms (99th percentile {cuts[98] * 1000:.2f} ms)"

    run(TRVS, "init", "--template", "courier", "courier")
    run(TRVS, "pack", "courier")
    moves = map(
        json.loads, Path(f"courier/solutions/{COURIER_TASK}.jsonl").read_text().splitlines()
    )
    steps = [{"action": move["action"]} for move in moves if "action" in move]
    with ours("courier") as world, started("trivial", "peer/bin/python", PEER) as peer:
        for client in ("openreward", "ors-sdk"):
            step = under_ors_client(client, world, steps)
            trivial = under_ors_client(client, peer, [{}] * len(steps))
            ratio = statistics.median(step) / statistics.median(trivial)
            against = f"{ratio:.2f}x of the SDK server's trivial call, {shown(trivial)}"
            row(f"A Courier step, ORS under `{client}`", shown(step), against)
    row("MCP over HTTP", shown(over_mcp("courier", COURIER_TASK, steps, http=True)[3:]))
    row("MCP on stdio", shown(over_mcp("courier", COURIER_TASK, steps)[3:]))
    row("JSON lines", shown(over_lines("courier", COURIER_TASK, steps)[3:]))


def beginnings(tasks: int) -> None:
    """Time each server's start, task list and first episode on the packed `lab`."""
    for title, laps in (
        ("ORS", over_ors("lab")),
        ("MCP", over_mcp("lab", "task-1", [])),
        ("JSON lines", over_lines("lab", "task-1", [])),
    ):
        times = ", ".join(f"{lap * 1000:.0f} ms" for lap in laps)
        row(f"{title}, {tasks:,} tasks: start, task list, first episode", times)


def main() -> None:
    os.environ["OPENREWARD_DISABLE_UPDATE_CHECK"] = "1"
    with workbench() as folder:
        run(find_uv_bin(), "venv", "--python", sys.executable, "peer")
        run(find_uv_bin(), "pip", "install", "--python", "peer", "openreward", "ors-sdk")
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
        latencies()

    for tasks in (5, round(TASKS * float(sys.argv[1] if sys.argv[1:] else 1))):
        with workbench():
            write_labs(tasks)
            run(TRVS, "pack", "lab")
            beginnings(tasks)


if __name__ == "__main__":
    main()
