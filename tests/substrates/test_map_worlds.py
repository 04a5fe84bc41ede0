"""The laws that hold in every world with a map, and process rewards."""

import asyncio
import json
import math
import subprocess
from collections import Counter
from types import SimpleNamespace

import pytest
from adapters.test_serve import ors_python, served, solve_over_mcp  # noqa: F401
from hypothesis import given, settings
from hypothesis import strategies as st
from porcelain.test_eval import forge
from support import ROOT, Bench

import traaviis
from traaviis.engine.profiles import lower_any
from traaviis.kernel.protocol import Task
from traaviis.substrates.world.dialogue import act

SOLVER = ("--agent", "python3", "lab/agent.py")
MOVES = ["north", "south", "east", "west", "wait", " NORTH "]


@pytest.fixture(scope="module", params=["courier", "wallrider"])
def world(request, tmp_path_factory):
    bench = Bench(tmp_path_factory.mktemp(request.param))
    bench.run("init", "--template", request.param, "--tasks=3", "lab")
    tasks = bench.pack()["tasks"]
    with traaviis.Store(bench / ".trvs") as store, traaviis.Harness(store) as harness:
        kernel = harness.kernel(tasks.values())
        yield SimpleNamespace(bench=bench, store=store, kernel=kernel, tasks=tasks)


def solution(bench, name):
    lines = (bench / f"lab/solutions/{name}.jsonl").read_text().splitlines()
    return [json.loads(line)["action"] for line in lines]


def vocabulary(grid):
    if not grid.of_role("rider"):
        return st.sampled_from([*MOVES, "take", "drop", "use"])
    names, governed = (
        list(grid.nodes),
        [target for kind, _, target in grid.edges if kind == "governs"],
    )
    name = st.sampled_from(governed * 3 + names + ["nobody"])
    return st.one_of(
        st.sampled_from([*MOVES, "ride"]),
        st.builds(
            "tag [surface:{}](kind={})".format, name, st.sampled_from(["water", "road", "ramp"])
        ),
        st.builds("TAG  [{}] --route--> [stop:{}]".format, name, name),
        st.builds("tag [{}]--holds-->[{}]".format, st.just(grid.of_role("rider")[0].name), name),
        st.from_regex(r'\Atag [!-~][ "\\a\[]{0,5}\Z'),
    )


def play(world, data):
    """Draw a task and actions: its solution, with detours and repeats, so that much happens."""
    name = data.draw(st.sampled_from(sorted(world.tasks)))
    grid = lower_any(Task.load(world.store, world.tasks[name]).spec.world.source)
    actions = solution(world.bench, name)
    for at in sorted(data.draw(st.lists(st.integers(0, len(actions)), max_size=4)), reverse=True):
        actions[at:at] = data.draw(st.lists(vocabulary(grid), max_size=6)) * data.draw(
            st.integers(1, 3)
        )
    limit = Task.load(world.store, world.tasks[name]).spec.world.max_epochs
    return world.tasks[name], grid, actions[:limit]


@given(data=st.data())
def test_the_oracle_agrees_and_no_milestone_repeats(world, data):
    _, grid, actions = play(world, data)
    steps = list(map(grid.profile.start(grid).step, actions))
    assert [step.film for step in steps] == list(grid.profile.oracle(grid.document, actions))
    happened = Counter(event for step in steps for event in step.events)
    assert happened.keys() <= set(grid.profile.events)
    assert all(happened[event] <= most for event, most in grid.profile.milestones(grid).items())


@settings(max_examples=20)
@given(data=st.data())
def test_a_reset_is_a_fresh_start_and_no_loop_farms_reward(world, data):
    kernel, (task, _, actions) = world.kernel, play(world, data)
    used, fresh, paid = kernel.start(task), kernel.start(task), []
    for cut in data.draw(st.lists(st.integers(0, len(actions)), min_size=1, max_size=3)):
        paid += [act(kernel, used, "step", {"action": each})["reward"] for each in actions[:cut]]
        paid.append(act(kernel, used, "reset", {})["reward"])
    assert math.isclose(math.fsum(paid), 0, abs_tol=1e-12)
    assert kernel.observe(used) == kernel.observe(fresh)
    for action in actions:
        seen = kernel.step(used, {"action": action})
        assert seen == kernel.step(fresh, {"action": action})
        paid.append(seen["reward"])
    first, second = (kernel.finalize(each, None, world.store.batch()) for each in (used, fresh))
    assert (first.id, first.receipt["verification"]["oracle"]) == (second.id, "pass")
    goal = 0.4 * (first.receipt["verification"]["goal"] == "pass")
    assert first.receipt["reward"] == pytest.approx(math.fsum(paid) + goal)
    assert first.receipt["reward"] <= 1


def test_the_baselines_are_ordered(world):
    def mean(*policy):
        return world.bench.evaluate(*SOLVER, *policy)["summary"]["mean"]

    assert mean("--idle") == 0
    assert abs(mean("--random")) < 0.12 < mean("--greedy") < mean() == 1


def test_splits_are_disjoint_whatever_the_seed(world, bench):
    bench.run("init", "--template", world.bench.path.name[:-1], "--tasks=3", "--seed=1", "lab")
    files = [*bench.path.glob("lab/worlds/*"), *world.bench.path.glob("lab/worlds/*")]
    ids = {traaviis.world_id(file): file.name.partition("-")[0] for file in files}
    assert len(ids) == 18
    assert len({(int(each[-8:], 16) % 3, split) for each, split in ids.items()}) == 3


def test_an_altered_action_or_step_reward_does_not_verify(world):
    bench, store = world.bench, world.store
    receipt = bench.run("eval-one", "lab/test-001-easy", *SOLVER).json
    bench.run("verify-episode", receipt["episode_id"])
    film, evidence = store.document(receipt["trace_id"]), receipt["verification_evidence"]
    film["actions"][0] = "wait" if film["actions"][0] != "wait" else "north"
    steps = store.document(evidence["process"]["digest"])
    steps["detail"]["steps"][0][1] += 0.1
    with store.batch() as batch:
        other_film = batch.put_document("film", film)
        evidence = evidence | {"process": evidence["process"] | {"digest": batch.put_json(steps)}}
    bench.run("verify-episode", forge(store, receipt, trace_id=other_film), code=1)
    altered = forge(store, receipt, verification_evidence=evidence)
    assert "process.steps[0][1]: recorded" in bench.run("verify-episode", altered, code=1).out


def test_another_rubric_moves_the_episode_and_not_the_film(world):
    bench, grid = world.bench, lower_any((world.bench / "lab/worlds/test-001-easy.wrl").read_text())
    [(event, times), *_] = grid.profile.milestones(grid).items()
    old = bench.run("eval-one", "lab/test-001-easy", *SOLVER).json
    bench.write({"rubric.toml": f'transitions = [{{ event = "{event}", reward = 0.2 }}]'})
    [entry] = bench.run("rescore", old["episode_id"], "--reward=rubric.toml").json["episodes"]
    new = bench.object(entry["episode_id"])
    assert (new["trace_id"], new["reward"]) == (old["trace_id"], round(0.2 * times, 9))
    bench.run("verify-episode", entry["episode_id"])


@pytest.mark.parametrize(
    ("template", "event", "said"),
    [
        ("courier", "moved", "farm"),
        ("courier", "delivred", "no event"),
        ("golden-spinner", "x", "map"),
    ],
)
def test_a_rubric_that_could_be_farmed_or_never_paid_is_refused(bench, template, event, said):
    bench.run("init", "--template", template, "--tasks=1", "lab")
    rubric = f'reward = {{ transitions = [{{ event = "{event}", reward = 0.1 }}] }}\nmax_epochs'
    bench.edit_lab("max_epochs", rubric)
    assert said in bench.refuses("REWARD_INVALID", "pack", "lab").err


def test_each_protocol_returns_the_step_rewards_of_a_long_episode(world, ors_python):  # noqa: F811
    bench, actions = world.bench, solution(world.bench, "test-003-hard")
    actions += ["wait"] * (200 - len(actions))
    calls = [*(("step", {"action": action}) for action in actions), ("finish", {})]
    with served(bench, "--ors", "--split=test-hard") as server:
        argv = [ors_python, ROOT / "tests/ors_clients.py", "openreward", server.url]
        said = subprocess.check_output(
            ["env", "SPLIT=test-hard", *argv, "lab"], input=json.dumps(calls).encode(), timeout=90
        )
    ors = json.loads(said.splitlines()[-1])
    with served(bench, "--mcp", "--split=test-hard") as server:
        mcp = asyncio.run(solve_over_mcp(server.url, calls))
    lines = "\n".join(json.dumps({"op": name, **given}) for name, given in calls).encode()
    answers = bench.run(
        "serve", "lab", "--jsonl", "--split=test-hard", stdin=lines
    ).raw.splitlines()
    assert ors["rewards"] == mcp["rewards"] == [json.loads(a)["reward"] for a in answers[1:]]
    assert (math.fsum(ors["rewards"][:-1]), ors["reward"]) == (pytest.approx(0.6), 1)
    assert ors["episode_id"] == mcp["episode_id"]
