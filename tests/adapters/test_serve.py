"""Serving, to the official clients and to rude ones, on loopback."""

import asyncio
import contextlib
import http.client
import json
import os
import re
import runpy
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import mcp
import pytest
from support import ANSWER, ROOT, TRVS, built_once, processes_named, wait_until
from uv import find_uv_bin

SPACES = "  a" + " " * 9000 + "é  \n" * 5000
CLAIMS = [
    {
        "writer_id": 1,
        "sequence": 1,
        "operation": "SetRotor",
        "target": "sp",
        "payload": {"rotor": [0, 256, 0, 0]},
    },
    {"writer_id": 1, "sequence": 2, "operation": "ResetFault", "target": "ob", "payload": {}},
]
SOLUTIONS = {
    "residency-repair": [
        ("write_file", {"path": "notes/my spaces.txt", "content": SPACES}),
        ("read_file", {"path": "notes/my spaces.txt"}),
        (
            "bash",
            {
                "command": "sed -i 's|ordered.middle.|(& + ordered[-middle - 1]) / 2|' averages.py; ls tests"
            },
        ),
        ("submit", {"finding": "It took the upper middle.", "diff": None}),
    ],
    "golden-spinner": [
        ("step", {}),
        ("restart", {}),
        ("step", {"claims": json.dumps(CLAIMS)}),
        *[("step", {"claims": None})] * 3,
        ("finish", {}),
    ],
}


@pytest.fixture(scope="module")
def ors_python(shared_cache):
    """The ORS clients pin libraries that the MCP client cannot live with."""
    home = shared_cache.with_name("ors")
    with built_once(home) as folder:
        if folder:
            subprocess.run([find_uv_bin(), "venv", "-q", "-p", sys.executable, folder], check=True)
            subprocess.run(
                [find_uv_bin(), "pip", "install", "-q", "-p", folder, "openreward", "ors-sdk"],
                check=True,
            )
    return home / "bin/python"


@contextlib.contextmanager
def served(bench, *options, env=None):
    with bench.start("serve", "lab", "--port=0", *options, env=env) as process:
        try:
            process.url = re.search(r"http://[^,]+", process.stderr.readline().decode())[0]
            yield process
        finally:
            process.terminate()
            said = process.communicate(timeout=60)[1]
    assert b"Traceback" not in said, said.decode()


async def solve_over_mcp(target, calls, mode="auto"):
    async with mcp.Client(target, mode=mode) as client:
        [task] = json.loads((await client.read_resource("trvs://tasks")).contents[0].text)
        prompt = await client.get_prompt("solve", {"task": task["name"]})
        assert task["objective"] in prompt.messages[0].content.text
        assert {name for name, _ in calls} < {
            tool.name for tool in (await client.list_tools()).tools
        }
        assert (await client.call_tool("start", {"task": "no such"})).is_error
        handle = (await client.call_tool("start", {"task": task["name"]})).structured_content[
            "episode"
        ]
        results = [
            await client.call_tool(name, {"episode": handle, **given}) for name, given in calls
        ]
    return {
        **results[-1].structured_content,
        "rewards": [result.structured_content["reward"] for result in results],
        "texts": [result.content[0].text for result in results],
    }


@pytest.mark.parametrize("template", SOLUTIONS)
def test_every_client_solves_the_task_and_all_get_one_episode(bench, ors_python, template):
    bench.run("init", "--template", template, "lab")
    bench.pack()
    calls, results = SOLUTIONS[template], []
    with served(bench, "--ors", "--name=ors", env={"TRVS_API_KEY": "test-key"}) as server:
        for client in ("openreward", "ors-sdk"):
            argv = [ors_python, ROOT / "tests/ors_clients.py", client, server.url, "lab"]
            results.append(
                json.loads(
                    subprocess.check_output(
                        argv, input=json.dumps(calls).encode(), timeout=90
                    ).splitlines()[-1]
                )
            )
    with served(bench, "--mcp") as server:
        results += [
            asyncio.run(solve_over_mcp(server.url, calls, mode)) for mode in ("auto", "legacy")
        ]
    stdio = mcp.StdioServerParameters(
        command=TRVS, args=["serve", "lab", "--mcp"], env=os.environ | bench.env
    )
    results.append(asyncio.run(solve_over_mcp(stdio, calls)))
    lines = "\r\n\n".join(json.dumps({"op": name, **given}) for name, given in calls)
    last = json.loads(
        bench.run("serve", "lab", "--jsonl", stdin=lines.encode()).raw.splitlines()[-1]
    )

    assert {(each["episode_id"], each["reward"], each["finished"]) for each in results} == {
        (last["episode_id"], 1, True)
    }
    assert all(each["texts"] == results[0]["texts"] for each in results)
    if template == "residency-repair":
        assert results[0]["texts"][1:3] == [SPACES, "test_averages.py\n"]
        assert [
            event["command"][0]
            for event in bench.object(bench.object(last["episode_id"])["trace_id"])["events"]
        ] == [name for name, _ in calls]
    bench.run("verify-episode", last["episode_id"])
    assert "1.000 over 2/2" in bench.run("log").out
    bench.run("report", "ors", "--output=ors.html")
    assert "remote" in bench.run("show", last["episode_id"]).out


def test_a_world_agent_can_be_piped_to_the_json_lines_server(bench):
    bench.run("init", "--template", "golden-spinner", "lab")
    with bench.packed().start(
        "serve", "lab", "--jsonl", "--name=piped", stdin=subprocess.PIPE
    ) as server:
        subprocess.run(
            [sys.executable, bench / "lab/agent.py"],
            stdin=server.stdout,
            stdout=server.stdin,
            check=True,
        )
    assert bench.object("piped")["totals"]["reward_mean"] == 1


class Client:
    """ORS by hand, so that it can misbehave."""

    def __init__(self, server, task=None):
        self.address, self.sid = server.url.removeprefix("http://"), ""
        if task:
            self.sid = re.search(r"data: (\w+)", self.post("/create_session")[1])[1]
            self.created = self.post("/create", {"task_spec": {"name": task}})[0]

    def send(self, path, body=None, **headers):
        connection = http.client.HTTPConnection(self.address, timeout=100)
        connection.request(
            "POST", path, json.dumps(body or {}), {"X-Session-ID": self.sid, **headers}
        )
        return connection

    def post(self, path, body=None, **headers):
        with contextlib.closing(self.send(path, body, **headers)) as connection:
            response = connection.getresponse()
            return response.status, response.read().decode()

    def call(self, name, task_id=None, **arguments):
        text = self.post("/call", {"name": name, "input": arguments, "task_id": task_id})[1]
        return json.loads("".join(re.findall(r"event: (?:chunk|end)\ndata: (.*)", text)))

    def cut_off(self, name, **arguments):
        """Hang up as soon as the call's id has come, and return it."""
        with (
            contextlib.closing(
                self.send("/call", {"name": name, "input": arguments})
            ) as connection,
            connection.getresponse() as response,
        ):
            return [response.readline() for _ in range(2)][1].decode().split()[1]


def text_of(answer):
    return answer["output"]["blocks"][0]["text"]


def test_a_retried_call_is_never_applied_or_scored_twice(bench):
    with served(bench.shell_lab().packed(), "--ors", "--name=a") as server:
        client, append = (
            Client(server, "one"),
            "sleep 0.2; echo yes >> answer.txt; wc -l < answer.txt",
        )
        assert client.post("/create", {"split": "test", "index": 0})[0] == 200
        assert (
            text_of(client.call("bash", client.cut_off("bash", command=append), command=append))
            == "2\n"
        )
        assert [text_of(client.call("bash", command=append, call_id="k")) for _ in range(2)] == [
            "3\n"
        ] * 2
        client.cut_off("submit")
        assert client.call("submit") == client.call("submit")
        assert client.call("bash", command="true")["reason"] == "episode_finished"
        assert client.post("/ping")[0] == 200
    assert bench.object("a")["totals"]["reward_sum"] == 1


def test_a_client_names_only_our_tasks_and_sees_no_answer(bench):
    bench.shell_lab(extra='hidden = "h"\nsolution = "s"').write(
        {"lab/h/t": "NEEDLE", "lab/s/answer.txt": "NEEDLE"}
    )
    with served(bench.packed(), "--ors", "--split=test") as server:
        assert Client(server, "other").created == 400
        client = Client(server, "one")
        assert client.post("/tasks", {"split": "all"})[0] == 400
        assert json.loads(client.post("/lab/tasks", {"split": "test"})[1])["tasks"][0].keys() == {
            "task_id",
            "name",
            "objective",
        }
        client.call("bash", command=f"ln -s '{bench / 'lab/h/t'}' link")
        for path in ("link", str(bench / "lab/s/answer.txt"), "t"):
            assert "No such file" in text_of(client.call("read_file", path=path))
        assert [client.call(name)["reason"] for name in ("step", "bash")] == [
            "not_found",
            "input_validation",
        ]
        assert client.call("submit", reward=1)["reason"] == "input_validation"
        diff = "--- a/answer.txt\n+++ b/answer.txt\n@@ -1 +1 @@\n-no\n+yes\n"
        assert client.call("submit", diff=diff)["output"]["reward"] == 1
        client.sid = "made-up"
        assert [
            client.post(path, {"split": "test", "index": 0})[0]
            for path in ("/create", "/ping", "/x/task")
        ] == [404, 410, 404]


@pytest.mark.parametrize(("protocol", "path"), [("--ors", "/create_session"), ("--mcp", "/mcp")])
def test_foreign_hosts_origins_and_keys_are_refused(bench, protocol, path):
    bench.shell_lab().packed().refuses(
        "API_KEY_REQUIRED", "serve", "lab", protocol, "--port=0", "--host=0.0.0.0"
    )
    with served(bench, protocol, env={"TRVS_API_KEY": "test-key"}) as server:
        server.url = server.url.removesuffix("/mcp")
        client, key = Client(server), {"X-API-Key": "test-key"}
        refused = [
            {},
            {"X-API-Key": "wrong"},
            {**key, "Host": "evil.test"},
            {**key, "Origin": "http://evil.test"},
        ]
        assert [client.post(path, **headers)[0] for headers in refused] == [401, 401, 421, 403]
        assert client.post(path, **key)[0] not in (401, 403, 421)


def test_a_tampered_package_opens_no_port(bench):
    bench.shell_lab().pack("pkg")
    bench.write({"pkg/subject/answer.txt": "yes"})
    assert (
        "serving"
        not in bench.refuses("REOPEN_SUBJECT_BYTES", "serve", "pkg", "--ors", "--port=0").err
    )


def test_sessions_are_capped_expire_when_idle_and_never_stall_a_ping(bench):
    with served(
        bench.shell_lab().packed(), "--ors", "--max-sessions=2", "--idle-timeout=2"
    ) as server:
        busy, idle = Client(server, "one"), Client(server, "one")
        assert Client(server, "one").created == 503
        busy.cut_off("bash", command="sleep 299.25")
        wait_until(lambda: Client(server, "one").created == 200 or time.sleep(0.2))
        assert (idle.post("/ping")[0], busy.post("/ping")[0]) == (410, 200)
    assert processes_named("299.25") == []


def test_200_sessions_and_a_killed_server_lose_no_finished_episode_and_leak_nothing(bench):
    bench.env["TRVS_CACHE_DIR"] = str(bench / "cache")
    acknowledged, mark = [], f"298.{os.getpid()}"

    def act(number, client):
        client.call("bash", command=f"{ANSWER}; echo {number} > id")
        if number % 4 == 0:
            client.cut_off("bash", command=f"sleep {mark}")
        elif number % 4 > 1:
            retry = client.cut_off("submit") if number % 4 == 2 else None
            acknowledged.append(client.call("submit", retry)["output"]["metadata"]["episode_id"])

    with (
        served(bench.shell_lab().packed(), "--ors", "--name=a") as server,
        ThreadPoolExecutor(200) as pool,
    ):
        clients = list(pool.map(lambda _: Client(server, "one"), range(200)))
        assert {client.created for client in clients} == {200}
        calls = [pool.submit(act, *each) for each in enumerate(clients)]
        wait_until(lambda: len(acknowledged) >= 70)
        server.send_signal(signal.SIGKILL)
    assert sum(call.exception() is None for call in calls) >= 70
    wait_until(lambda: not processes_named(mark), 20)
    kept = [record["episode_id"] for record in bench.run("show", "a", "--json").json["records"]]
    assert set(acknowledged) <= set(kept)
    assert len(kept) == len(set(kept)) <= 100
    bench.run("verify-episode", *kept)
    bench.run("report", "a", "--output=a.csv")
    bench.run("gc")
    bench.run("fsck")
    assert list((bench / "cache/scratch").iterdir()) == []


def test_the_training_example_scores_a_rollout_that_never_submits_as_zero():
    reward = runpy.run_path(ROOT / "examples/train_grpo.py")["episode_reward"]
    rollouts = [(False, None), (True, 1.0), (True, None)]
    assert reward([SimpleNamespace(finished=f, reward=r) for f, r in rollouts]) == [0, 1, None]
