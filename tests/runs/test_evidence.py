"""What an evaluation tells a reader follows from its episodes, and what a trace names is kept."""

import json

import pytest
from msgspec import structs
from porcelain.test_batch import BATCH, prepare
from support import ANSWER, Bench, sh

from traaviis import Store
from traaviis.objects import ids
from traaviis.porcelain.verify_eval import verify_eval
from traaviis.runs.finding import read_index, require_run
from traaviis.runs.keeping import OpenEvaluation, seal_run
from traaviis.runs.records import Rerun, read_records


@pytest.fixture(scope="module")
def honest(tmp_path_factory):
    bench = Bench(tmp_path_factory.mktemp("honest")).shell_lab().packed()
    bench.write({"bin/scripted.sh": ANSWER})
    bench.evaluate("--name=run", "--repeat=2", "--agent", "/bin/sh", "bin/scripted.sh", "/etc/x")
    return bench


def retell(store, source, name, edit):
    """Keep an edited copy of an evaluation, whose index, header and records agree."""
    kept = require_run(store, source)
    records = read_records(store, kept.ref)
    edit(kept.header, records)
    with OpenEvaluation.begin(store, kept.header, name) as run:
        for record in records:
            run.keep(store.batch(), record)
        run.seal(None)


def in_header(**changes):
    return lambda header, _: [setattr(header, key, value) for key, value in changes.items()]


def in_agent(**changes):
    return lambda header, _: header.agent.update(changes)


def in_record(**changes):
    return lambda _, records: records.append(structs.replace(records.pop(), **changes))


def invent_a_rerun(header, records):
    first = records[0]
    header.reruns = [Rerun(first.task_id, "one", 1, first.episode_id, "error", None, None)]


EDITS = {
    "the agent's command": in_agent(command=["/bin/sh", "clever.sh", "/etc/x"]),
    "['/bin/sh', 'clever/scripted.sh'": in_agent(command=["/bin/sh", "clever/scripted.sh", "x"]),
    "['predictions', 'a-model']": in_agent(command=["predictions", "a-model"]),
    "the agent's access": in_agent(sandbox={"filesystem": "isolated", "network": "allowlist"}),
    "the agent's sandbox": in_header(runner={"profile": "residency.trusted-local.v1"}),
    "the substrate": in_header(substrate_profile="trvm.world.v1"),
    "the subject": in_header(subject={"snapshot_id": "snap-" + "0" * 64}),
    "`served`": in_header(served=True),
    "does not describe these attempts": in_header(planned=1),
    "whether it was rescored": in_header(rescored_from="other"),
    "two names": in_record(name="harder"),
    "an error for an attempt that has a reward": in_record(error="the machine failed"),
    "an earlier attempt at one": invent_a_rerun,
}


@pytest.mark.parametrize("said", EDITS)
def test_a_header_that_its_episodes_contradict_does_not_verify(honest, said):
    name = f"edit-{list(EDITS).index(said)}"
    with Store(honest / ".trvs") as store:
        retell(store, "run", name, EDITS[said])
        audit = verify_eval(name, store)
    assert audit.outcome == "mismatch"
    assert said in "\n".join(audit.faults)


def test_an_honest_run_closes_and_its_receipts_name_the_agent(honest):
    with Store(honest / ".trvs") as store:
        retell(store, "run", "nameless", in_header(agent=None))
    told = honest.run("verify-eval", "run", "--json").json["evaluations"]["run"]
    assert told["agents"] == [["sh", "scripted.sh", "x"]]
    assert (told["reruns"], told["retries"], told["rescored"]) == ([], [], None)
    assert "agent: sh scripted.sh x\n" in honest.run("verify-eval", "nameless").out


def test_the_agent_of_a_world_cannot_be_renamed_either(bench):
    bench.run("init", "--template=golden-spinner", "lab")
    bench.packed().evaluate("--name=run", "--agent", "true")
    with Store(bench / ".trvs") as store:
        retell(store, "run", "renamed", in_agent(command=["clever"]))
    assert "has ['true']" in bench.run("verify-eval", "renamed", code=1).out


def test_a_batchs_header_is_held_against_its_evaluations(bench):
    prepare(bench, idle=["true"])
    bench.packed().run(*BATCH, "--name=b")
    with Store(bench / ".trvs") as store, store.batch() as batch:
        kept = require_run(store, "b")
        kept.header.agent["command"] = [["clever"]]
        seal_run(batch, kept.ref, kept.header, read_index(store, kept))
    assert "header does not agree" in bench.run("verify-eval", "b", code=1).out


def as_told_to(stranger, bench, name):
    bench.run("archive", name, stranger / "it.trvs", "--no-notes")
    told = stranger.run("verify-eval", "it.trvs", "--json").json["evaluations"][name]
    return told, stranger.run("verify-eval", "it.trvs").out


def test_a_stranger_is_told_of_reruns_even_after_rescoring(bench, stranger):
    bench.shell_lab().packed().write({"service/state": "down", "r.toml": "patch = 1"})
    agent = ["--mount=service", *sh(f"grep -q up '{bench.path}/service/state' && {ANSWER}")]
    [crashed] = bench.evaluate("--name=run", *agent)["episodes"]
    bench.write({"service/state": "up"})
    assert bench.evaluate("--name=run", "--rerun=crashes", *agent)["totals"]["reward_mean"] == 1
    bench.run("gc", "--forget-moves")
    bench.run("rescore", "run", "--reward=r.toml", "--name=again")
    told, text = as_told_to(stranger, bench, "again")
    assert [(r["episode_id"], r["ending"], r["reward"]) for r in told["reruns"]] == [
        (crashed["episode_id"], "crashed", 0)
    ]
    assert told["rescored"] == {"from": "run", "under_other_tasks": 1}
    assert "rescored from run: 1 attempt under other tests or rewards" in text
    assert f"one #1: reward 0.000, ok, crashed, {crashed['episode_id']}" in text
    assert "1 earlier attempt replaced by --rerun" in bench.run("show", "run").out
    bench.run("verify-eval", "run")


def test_a_stranger_is_told_of_faults_of_the_machine(honest, stranger):
    with Store(honest / ".trvs") as store:
        retell(store, "run", "shaken", in_record(retries=["the disk was full"]))
    told, text = as_told_to(stranger, honest, "shaken")
    assert [(r["attempt"], r["faults"]) for r in told["retries"]] == [(2, ["the disk was full"])]
    assert "one #2: the disk was full" in text


DRAFT = ids.object_id(b"a first draft")


@pytest.fixture
def served(bench):
    calls = [
        *({"op": "write_file", "path": "answer.txt", "content": c} for c in ("a first draft", "yes")),
        {"op": "submit"},
    ]  # fmt: skip
    lines = "".join(json.dumps(call) + "\n" for call in calls).encode()
    bench.shell_lab().packed().run("serve", "lab", "--jsonl", "--name=run", stdin=lines)
    return bench


def test_what_a_client_wrote_outlives_gc_and_travels(served, tmp_path):
    served.run("gc")
    served.run("archive", "run", tmp_path / "run.trvs")
    served.run("push", tmp_path / "remote", "run")
    for line in (["unpack-objects", tmp_path / "run.trvs"], ["pull", tmp_path / "remote"]):
        other = Bench(tmp_path / line[0])
        other.run(*line)
        assert other.run("cat-object", DRAFT).out == "a first draft"


def test_what_an_earlier_release_wrote_without_those_blobs_is_whole(served, stranger, tmp_path):
    whole = served.run("pack-objects", "run").raw
    with Store(served / ".trvs") as store:
        store.database.write(lambda tables: tables.delete("objects", ids.to_key(DRAFT)))
    for line in (["fsck"], ["gc"], ["push", tmp_path / "remote", "run"]):
        served.run(*line)
    served.run("archive", "run", stranger / "run.trvs")
    served.run("rescore", "run", "--output", stranger / "out")
    stranger.run("pull", tmp_path / "remote")
    stranger.run("verify-eval", "run.trvs")
    # A store that has the blob takes a pack that lacks it.
    stranger.run("unpack-objects", stdin=whole)
    stranger.run("unpack-objects", "run.trvs")
    stranger.run("rescore", next((stranger / "out").glob("episode-*")))
