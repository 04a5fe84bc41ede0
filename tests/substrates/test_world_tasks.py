"""World tasks, through the same commands and kernel as repositories."""

import json
import shlex

import pytest
from porcelain.test_batch import candidate_set
from porcelain.test_eval import forge
from porcelain.test_pack import replace
from support import sh

import traaviis
from traaviis import Harness, Refusal

SOLVER = ["--agent", "python3", "lab/agent.py"]
CHECKS = dict.fromkeys(["reference", "native", "oracle"], "pass")


def claim(sequence, rotor):
    return {
        "writer_id": 1,
        "sequence": sequence,
        "operation": "SetRotor",
        "target": "sp",
        "payload": {"rotor": rotor},
    }


@pytest.fixture
def lab(bench):
    bench.run("init", "--template", "golden-spinner", "lab")
    bench.moves = "printf %s " + shlex.quote(
        (bench / "lab/solution.jsonl").read_text().replace('{"op": "finish"}\n', "")
    )
    return bench.packed()


def test_a_world_is_evaluated_exported_replayed_and_explained_like_any_task(lab, stranger):
    lab.pack("pkg")
    lab.run("verify-bundle", "pkg")
    [entry] = stranger.run(
        "eval", lab / "pkg", "--output=out", "--agent", "python3", lab / "lab/agent.py"
    ).json["episodes"]
    receipt = lab.run("eval-one", "lab", *SOLVER).json
    assert (receipt["episode_id"], receipt["reward"]) == (entry["episode_id"], 1)
    assert (receipt["verification"], receipt["replayability"]) == (
        {"goal": "pass", **CHECKS},
        "exact",
    )
    assert (
        receipt["subject"]["semantic_artifact_id"] == lab.run("id", "lab/spinner.wrl").out.strip()
    )
    assert receipt["verifier_versions"]["native"]["implementation"].endswith("@traaviis.engine.v1")
    lab.run("verify-episode", stranger / "out" / entry["episode_id"])
    assert "SetRotor" in lab.run("show", entry["episode_id"]).out
    assert "256" in lab.run("show", "half-turn").out
    attempt = lab.run("run-agent", "lab", *SOLVER).raw
    assert lab.run("score", stdin=attempt).out.strip() == entry["episode_id"]


def test_batch_compare_report_rescore_and_archive_work_on_worlds(lab, stranger):
    lab.write(
        {
            "set.json": json.dumps(candidate_set(solver=SOLVER[1:], idle=["true"])),
            "r.toml": "goal = 3",
        }
    )
    assert (
        "solver over idle"
        in lab.run("batch", "lab", "test", "--candidates=set.json", "--name=b", "--output=out").out
    )
    assert lab.run("compare", "b/idle", "b/solver", "--json").json["paired"]["wins"] == 1
    lab.run("report", "b", "--output=b.html")
    assert "half-turn" in (lab / "b.html").read_text()
    assert lab.run("rescore", "b/solver", "--reward=r.toml").json["totals"]["reward_mean"] == 3
    lab.run("archive", "b", stranger / "b.trvs")
    stranger.run("verify-eval", "b.trvs")
    lab.run("fsck")


def test_the_sealed_film_is_the_one_that_the_world_commands_give(lab):
    film = lab.object(lab.run("eval-one", "lab", *SOLVER).json["trace_id"])
    epochs = [
        {"epoch": t, "label": "", "claims": claims}
        for t, claims in enumerate(film["epoch_batches"], 1)
    ]
    scenario = {
        "scenario_version": "scenario.v1",
        "world_semantic_id": film["semantic_artifact_id"],
    }
    lab.write(
        {
            "s.json": json.dumps(
                scenario | {"initial_runtime": film["initial_runtime"], "epochs": epochs}
            )
        }
    )
    run = lab.run("run", "lab/spinner.wrl", "--scenario=s.json", "--json").json
    assert (run["scenario_digest"], [row["film"] for row in run["epochs"]]) == (
        film["scenario_digest"],
        film["films"],
    )


@pytest.mark.parametrize(
    ("afterwards", "reward"),
    [
        ("true", 1),
        ("kill -9 $$", 1),
        ("sleep 60", 1),
        (
            'echo hello; echo \'[1]\'; echo \'{"op": "step", "claims": [1]}\'; echo \'{"op": []}\'; head -c 9M /dev/zero',
            1,
        ),
        ('echo \'{"op": "finish"}\'; cat > /dev/null; echo \'{"op": "reset"}\'', 1),
        ('printf \'{"op": "reset"}\'', 0),
        ('yes \'{"op": "reset"}\'', 0),
    ],
)
def test_an_agent_that_quits_or_talks_nonsense_is_scored_on_where_the_world_stands(
    lab, afterwards, reward
):
    replace("max_epochs", "timeout = 2\nmax_epochs")(lab / "lab")
    receipt = lab.packed().episode(f"{lab.moves}; {afterwards}")
    assert (receipt["status"], receipt["reward"]) == ("ok", reward)
    lab.run("verify-episode", receipt["episode_id"])


def test_a_secret_cannot_reach_the_film(lab):
    line = json.dumps({"op": "step", "claims": [claim(1, [1, 0, 0, 0]) | {"target": "@"}]})
    receipt = lab.episode(
        f"echo '{line}' | sed s/@/$KEY/", "--pass-env=KEY", env={"KEY": "sk-0123456789"}
    )
    assert lab.object(receipt["trace_id"])["epoch_batches"][0][0]["target"] == "[secret]"


def test_the_kernel_observes_steps_resets_and_seals(lab, store):
    task = traaviis.rev_parse(store, "half-turn")
    with Harness(store) as harness:
        kernel = harness.kernel([task])
        fresh, used = kernel.start(task), kernel.start(task)
        start = kernel.observe(fresh)
        for sequence in range(7):
            seen = kernel.step(used, {"claims": [claim(sequence, [256, 0, 0, 0])]})
        assert (seen["capacity_fault"], seen["claims_left"], seen["epochs_left"]) == (1, 0, 5)
        for bad in ({"claims": [claim(99, [])]}, {"claim": []}):
            with pytest.raises(Refusal):
                kernel.step(used, bad)
        assert kernel.observe(used) == seen
        assert kernel.reset(used) == start == kernel.observe(fresh)
        for session in (fresh, used):
            for _ in range(12):
                kernel.step(session, {})
        with pytest.raises(Refusal, match="EPOCHS_EXHAUSTED"):
            kernel.step(used, {})
        one, other = (
            kernel.finalize(session, None, store.batch()).receipt for session in (fresh, used)
        )
        assert (one, one["trace_id"][:5], one["verification"]) == (
            other,
            "film-",
            {"goal": "fail", **CHECKS},
        )
        with pytest.raises(Refusal, match="KERNEL_SESSION_STATE"):
            kernel.step(used, {})


@pytest.mark.parametrize(
    "alter",
    [
        lambda film: film["epoch_batches"][0].pop(),
        lambda film: film["films"].__setitem__(0, "0" * 64),
        lambda film: film["initial_runtime"].update(numeric_faults=[]),
        lambda film: film.update(epoch_batches=3),
    ],
)
def test_an_altered_film_is_a_mismatch(lab, store, alter):
    receipt = lab.run("eval-one", "lab", *SOLVER).json
    alter(film := store.document(receipt["trace_id"]))
    with store.batch() as batch:
        altered = batch.put_document("film", film)
    lab.run("verify-episode", forge(store, receipt, trace_id=altered), code=1)


def test_layout_moves_no_task_and_a_rotor_does(lab):
    before, file = lab.pack()["env_id"], lab / "lab/spinner.wrl"
    file.write_bytes(
        b"\xef\xbb\xbf" + "\r\n\r\n".join(["; é", *file.read_text().splitlines()[::-1]]).encode()
    )
    assert lab.pack()["env_id"] == before
    file.write_bytes(file.read_bytes().replace(b"quarter_turn_z", b"identity"))
    assert lab.pack()["env_id"] != before


def test_mistakes_in_a_world_task_are_named(lab):
    replace("[0, 256, 0, 0] }", "[0, 0, 256, 0] }")(lab / "lab")
    assert "poses.ob is [0, 256, 0, 0]" in lab.packed().run("check", "lab", code=1).out
    replace("{ ob = 0 }", "{ orb = 0 }")(lab / "lab")
    assert "faults.orb" in lab.refuses("ENV_MALFORMED", "pack", "lab").err
    lab.write({"lab/spinner.wrl": "[orb:ob]\n[what:x]"})
    assert "spinner.wrl: line 2" in lab.refuses("WRL_UNSUPPORTED_FEATURE", "pack", "lab").err


def test_without_its_engine_a_task_that_needs_one_runs_no_agent(lab):
    result = lab.run("eval-one", "lab", *sh("true"), env={"TRVS_FORGE_DIR": "absent"}, code=1)
    assert "ENGINE_UNAVAILABLE" in result.err
    assert (result.json["verification"], result.json["trace_id"]) == (
        {"reference": "not_applicable"},
        None,
    )
