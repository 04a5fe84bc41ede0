"""One contract for the local pool and for Ray, and what only a cluster can get wrong."""

import json
import os
import signal
from pathlib import Path

import pytest
from formats.test_env_lock import OTHER, only_on, tasks
from loopback_cluster import loopback_cluster
from support import ANSWER, processes_named, sh, wait_until

import traaviis

pytestmark = pytest.mark.xdist_group("ray")


@pytest.fixture(scope="module")
def nodes():
    with loopback_cluster() as cluster:
        cluster.add(), cluster.add()
        yield cluster


@pytest.fixture(params=["local", "ray"])
def pool(request):
    return [] if request.param == "local" else ["--ray", request.getfixturevalue("nodes").address]


def ids_of(evaluation):
    return [(each["name"], each["attempt"], each["episode_id"]) for each in evaluation["episodes"]]


def test_a_pool_checks_evaluates_and_verifies_with_the_same_ids(bench, pool):
    bench.run("init", "lab")
    bench.packed().run("check", "lab", "--repeat=1", *pool)
    agent = ("--repeat=2", "--agent", "python3", "lab/agent.py")
    pooled = bench.evaluate("--name=pooled", "--output=out", *pool, *agent)
    assert pooled["totals"]["reward_mean"] == 1
    assert ids_of(pooled) == ids_of(bench.evaluate("-j1", *agent))
    assert "closed: 1 of 1" in bench.run("verify-eval", "pooled", *pool).out
    bench.run("fsck")


def test_a_pool_ranks_a_batch_of_world_agents(bench, pool):
    bench.run("init", "--template=courier", "--tasks=1", "lab")
    (bench / "idle").write_text("#!/bin/sh\n")
    (bench / "idle").chmod(0o755)
    argvs = {"idle": ["./idle"], "solver": ["python3", "lab/agent.py"]}
    candidates = [{"candidate_key": key, "argv": argv} for key, argv in argvs.items()]
    document = {"candidate_set_version": "traaviis.candidate-set.v1", "candidates": candidates}
    bench.write({"set.json": json.dumps(document)})
    ranked = (
        bench.packed().run("batch", "lab", "all", "--candidates=set.json", "--json", *pool).json
    )
    assert [each["totals"]["reward_mean"] for each in ranked["candidates"]] == [0, 1]


def test_a_pool_keeps_secrets_answers_and_the_network_from_an_agent(bench, pool, nodes):
    look = f"env; cat /proc/*/environ {bench.path}/lab/env.toml; find {nodes.folder} -type f"
    script = f"({look}; ls /sys/class/net; tail -n+3 /proc/net/dev) 2>/dev/null; {ANSWER}"
    given = ("--pass-env=KEY", "--mount", bench.path, "--mount", nodes.folder)
    quoted = script.replace(str(bench.path), f"'{bench.path}'")
    run = (
        bench.shell_lab().packed().evaluate(*pool, *given, *sh(quoted), env={"KEY": "hush-hush-1"})
    )
    printed = bench.printed(bench.object(run["episodes"][0]["episode_id"]))
    assert "KEY=" in printed
    for private in ("hush-hush-1", os.environ["RAY_AUTH_TOKEN"], "RAY_", "[[task]]", "eth0"):
        assert private not in printed
    assert not pool or "/ray/session" not in printed


def test_a_stopped_run_goes_on_in_another_pool_and_leaves_no_process(bench, pool, nodes):
    bench.shell_lab("quick", "slow").packed().write({"gate/shut": ""})
    script = f'[ {{objective}} = slow ] && [ -e "$0/shut" ] && sleep 4242; {ANSWER}'
    agent = ("--name=run", "--mount=gate", "-j2", *sh(script), bench / "gate")
    with bench.start("eval", "lab", *pool, *agent) as driver:
        wait_until(lambda: b"quick" in driver.stderr.readline())
        wait_until(lambda: processes_named("4242"))
        driver.send_signal(signal.SIGKILL)
    wait_until(lambda: not processes_named("4242"))
    (bench / "gate/shut").unlink()
    other = [] if pool else ["--ray", nodes.address]
    resumed = bench.run("eval", "lab", "--resume", *other, *agent)
    assert "1 of them kept" in resumed.err
    assert [each["reward"] for each in resumed.json["episodes"]] == [1, 1]


def test_a_killed_node_costs_nothing_and_one_with_no_sandbox_is_not_used(bench, nodes):
    bench.write({"broken/bwrap": "#!/bin/sh\nexit 1\n", "gate/shut": ""})
    (bench / "broken/bwrap").chmod(0o755)
    unfit = nodes.add(PATH=f"{bench / 'broken'}:{os.environ['PATH']}")
    doomed = nodes.add()
    script = f'while [ -e "$0/shut" ]; do sleep 0.0625; done; {ANSWER}'
    agent = ("--repeat=6", "--mount=gate", *sh(script), bench / "gate")
    bench.shell_lab().packed()
    with bench.start("eval", "lab", "--ray", nodes.address, *agent) as driver:
        wait_until(lambda: len(processes_named("0.0625")) == 3)
        nodes.kill(doomed)
        (bench / "gate/shut").unlink()
        printed, said = driver.communicate(timeout=100)
    nodes.kill(unfit)
    entries = json.loads(printed)["episodes"]
    assert [(each["attempt"], each["reward"]) for each in entries] == [(n + 1, 1) for n in range(6)]
    assert (said.count(b"] 1.000"), said.count(b"is not used: [SANDBOX_UNAVAILABLE]")) == (6, 1)


def test_a_subject_crosses_to_a_node_once(bench, store, nodes):
    bench.shell_lab("a", "b", files={"noise": os.urandom(1 << 20)}).packed()
    with traaviis.RayPool(nodes.address) as pool, traaviis.Harness(store, pool=pool) as harness:
        run = traaviis.evaluate(harness, "lab", traaviis.Agent(["sh", "-c", ANSWER]), repeat=6)
    assert run.index["totals"]["reward_sum"] == 12
    assert {size >> 20 for size in pool.sent.values()} == {1}
    assert all(Path(cache, "objects").is_dir() for cache in nodes.caches[:2])


def test_what_would_give_the_token_away_is_refused(bench):
    run = ("eval", "lab", "--ray=local")
    bench.shell_lab().packed().refuses("SANDBOX_UNAVAILABLE", *run, "--trusted-local", *sh(ANSWER))
    token = {"RAY_AUTH_TOKEN": "x" * 16}
    bench.refuses("AGENT_INVALID", *run, "--pass-env=RAY_AUTH_TOKEN", *sh(ANSWER), env=token)


def test_a_node_runs_a_task_on_its_own_python_with_the_wheels_for_it(bench, nodes):
    keys = f'python = "{OTHER}"\nrequirements = ["blake3"]'
    agent = sh(f"python -c 'import blake3' && {ANSWER}")
    evaluation = (
        tasks(bench, only_on(OTHER), one=keys).packed().evaluate("--ray", nodes.address, *agent)
    )
    assert evaluation["totals"]["reward_mean"] == 1
