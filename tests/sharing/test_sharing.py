"""Pack files, archives of environments and of results, and the reference's packages."""

import io
import json
import shutil

import pytest
from msgspec import structs
from porcelain.test_batch import BATCH, prepare
from porcelain.test_pack import TAMPERINGS
from support import ANSWER, VECTORS, sh, write
from toolchains.test_toolchains import indexed  # noqa: F401

import traaviis
from traaviis import Refusal, Store
from traaviis.objects import ids, refs
from traaviis.runs.finding import require_run
from traaviis.runs.keeping import OpenEvaluation
from traaviis.runs.records import Record, read_records

HALF = sh(f"grep -q '\"a\"' $TRVS_TASK && {ANSWER}; echo chat > $TRVS_NOTES/t; touch seen")


@pytest.fixture
def evaluated(bench):
    bench.shell_lab("a", "b", extra='solution = "s"').write(
        {"lab/s/answer.txt": "yes, the solution"}
    )
    held_out = '[[task]]\nname = "c"\nobjective = "c"\nhidden = "h"\nreward = { patch = 1 }'
    bench.write(
        {"lab/env.toml": (bench / "lab/env.toml").read_text() + held_out, "lab/h/t": "held out"}
    )
    bench.packed().evaluate("--name=run", "--split=test", "--repeat=2", *HALF)
    return bench


def test_a_pack_is_deterministic_and_carries_refs_and_notes(evaluated, stranger):
    packed = evaluated.run("pack-objects", "run", "lab").raw
    assert evaluated.run("pack-objects", stdin=b"lab\r\n\r\nevals/run\r\n").raw == packed
    stranger.run("unpack-objects", stdin=packed)
    assert stranger.run("show-ref").out == evaluated.run("show-ref").out
    assert stranger.run("pack-objects", "run", "lab").raw == packed
    episode = evaluated.object("run")["episodes"][0]["episode_id"]
    assert "agent/t" in stranger.run("show", episode).out
    stranger.run("fsck")
    with Store(stranger / ".trvs") as store:
        assert not refs.notes(store, "envs/lab", "local/"), "this machine's paths stay here"


def test_a_name_that_means_something_else_is_not_replaced_unasked(evaluated, stranger):
    stranger.shell_lab("other").pack()
    before, packed = stranger.run("show-ref").out, evaluated.run("pack-objects", "lab").raw
    stranger.refuses("REF_CONFLICT", "unpack-objects", stdin=packed)
    assert stranger.run("show-ref").out == before
    stranger.run("unpack-objects", "--force", stdin=packed)
    assert list(stranger.run("show-ref", "tasks/", "--json").json) == [
        f"tasks/lab/{name}" for name in "abc"
    ]


def test_a_stranger_derives_the_totals_from_one_file_that_gives_no_answer_away(evaluated, stranger):
    evaluated.run("archive", "run", stranger / "run.trvs")
    audit = stranger.run("verify-eval", "run.trvs", "--json").json
    assert audit["evaluations"]["run"]["totals"] == evaluated.object("run")["totals"]
    assert (audit["outcome"], audit["replayed"]) == ("closed", 2)
    assert "mean 0.500 over 4 of 4" in evaluated.run("verify-eval", "run").out
    assert not (stranger / ".trvs").exists()
    evaluated.run("archive", "run", stranger / "bare.trvs", "--no-notes")
    stranger.run("unpack-objects", "bare.trvs")
    stranger.run("verify-eval", "run")
    stranger.run("fsck")
    for secret in (b"yes, the solution", b"held out", b"chat\n"):
        evaluated.run("cat-object", ids.object_id(secret))
        stranger.refuses("OBJECT_MISSING", "cat-object", ids.object_id(secret))
    stranger.write({"r.toml": "patch = 1"})
    assert stranger.run("rescore", "run", "--reward=r.toml").json["totals"]["reward_mean"] == 1


def test_every_changed_byte_of_an_archive_is_caught(evaluated, stranger):
    evaluated.run("archive", "run", "run.trvs")
    data = (evaluated / "run.trvs").read_bytes()
    flips = (
        data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :] for at in range(len(data))
    )
    with Store(stranger / ".trvs", create=True) as store:
        for damaged in (*flips, *(data[:at] for at in range(0, len(data), 37)), data + b"\0"):
            with pytest.raises(Refusal, match="PACK_"):
                traaviis.unpack_objects(store, io.BytesIO(damaged))
        assert traaviis.fsck(store).objects == 0
    stranger.write({"bad.trvs": data[:-1] + b"?" * (data[-1:] != b"?")})
    assert "PACK_CORRUPT" in stranger.run("verify-eval", "bad.trvs", code=1).out


def drop_the_failures(records):
    return [record for record in records if record.reward]


def call_failures_errors(records):
    return [r if r.reward else Record(**r.slot._asdict(), error="could not start") for r in records]


def raise_the_score(records):
    for record in records:
        record.reward, record.solved = 1.0, True
    return records


def borrow_a_pass(records):
    best = max(records, key=lambda record: record.reward)
    return [structs.replace(best, **record.slot._asdict()) for record in records]


@pytest.mark.parametrize(
    ("forge", "said"),
    [
        (drop_the_failures, "has no entry"),
        (call_failures_errors, "has no episode"),
        (raise_the_score, "lists reward 1.0; its receipt gives 0.0"),
        (borrow_a_pass, "the episode of another task"),
    ],
)
def test_a_forged_evaluation_fails_though_all_its_hashes_and_totals_agree(
    evaluated, store, stranger, forge, said
):
    kept = require_run(store, "run")
    records = forge(read_records(store, kept.ref))
    kept.header.planned = len(records)
    with OpenEvaluation.begin(store, kept.header, "forged") as run:
        for record in records:
            run.keep(store.batch(), record)
        index = run.seal(None)
    assert index["totals"]["reward_mean"] == 1
    evaluated.run("archive", "forged", stranger / "forged.trvs")
    assert said in stranger.run("verify-eval", "forged.trvs", code=1).out


def test_edited_totals_fail(evaluated):
    index = evaluated.object("run")
    index["totals"]["reward_mean"] = 0.9
    edited = evaluated.run(
        "hash-object", "-w", "--stdin", stdin=json.dumps(index).encode()
    ).out.strip()
    evaluated.run("update-ref", "evals/run", edited)
    assert "`totals` does not follow" in evaluated.run("verify-eval", "run", code=1).out


def test_a_batch_travels_whole_and_equal_baselines_run_once(bench, stranger):
    prepare(bench, good=["sh", "-c", ANSWER], idle=["true"])
    counting = f"grep -q yes answer.txt || ! echo >> '{bench / 'baselines'}'"
    bench.edit_lab("grep -q yes answer.txt", counting)
    bench.packed().run(*BATCH, "--name=b", "--trusted-local")
    bench.run("archive", "b", stranger / "b.trvs")
    (bench / "baselines").unlink()
    audit = stranger.run("verify-eval", "b.trvs", "--json", "--trusted-local").json
    assert {key: each["totals"]["reward_mean"] for key, each in audit["evaluations"].items()} == {
        "good": 1,
        "idle": 0,
    }
    assert (bench / "baselines").read_text() == "\n"


def test_an_archive_carries_its_layers_and_verifies_with_no_index(indexed, stranger):  # noqa: F811
    indexed.packed().evaluate("--name=run", *sh(ANSWER))
    indexed.run("archive", "run", stranger / "with.trvs")
    indexed.run("archive", "run", stranger / "without.trvs", "--no-wheels")
    stranger.env |= {"PIP_NO_INDEX": "1", "TRVS_CACHE_DIR": str(stranger / "cache")}
    assert "TOOLCHAIN_UNAVAILABLE" in stranger.run("verify-eval", "without.trvs", code=2).err
    stranger.run("verify-eval", "with.trvs")


def test_the_archive_form_moves_no_id_and_solutions_can_be_left_out(evaluated, stranger):
    packed = evaluated.pack("pkg")
    both = {key: packed[key] for key in ("env_id", "bundle_id")}
    assert evaluated.run("archive-bundle", "lab", "a.trvs", "--json").json == both
    stranger.run("archive-bundle", evaluated / "pkg", "b.trvs")
    assert (stranger / "b.trvs").read_bytes() == (evaluated / "a.trvs").read_bytes()
    for form in ("lab", "pkg", "a.trvs"):
        assert both.items() <= evaluated.run("verify-bundle", form, "--json").json.items()
    shutil.rmtree(stranger / ".trvs")
    bare = evaluated.run(
        "archive-bundle", "lab", stranger / "c.trvs", "--no-solutions", "--json"
    ).json
    assert (bare["env_id"] == both["env_id"], bare["bundle_id"] == both["bundle_id"]) == (
        True,
        False,
    )
    again = stranger.run("eval", "c.trvs", "--split=test", "--repeat=2", *HALF).json
    assert again == evaluated.object("run")
    stranger.refuses("OBJECT_MISSING", "cat-object", ids.object_id(b"yes, the solution"))


@pytest.mark.parametrize(("tamper", "code"), TAMPERINGS, ids=[code for _, code in TAMPERINGS])
def test_verify_bundle_rejects_missing_extra_and_altered_files(bench, tamper, code):
    bench.shell_lab("one", "two", extra='hidden = "h"').write(
        {"lab/h/t": "", "lab/README.md": "Docs."}
    )
    bench.pack("pkg")
    tamper(bench / "pkg")
    said = bench.refuses(code, "verify-bundle", "pkg", code=1).err
    assert "BUNDLE_MEMBER_" in said or "is a link" in said


def test_the_references_package_opens_with_its_own_ids_and_evaluates(bench, stranger):
    package = VECTORS / "v1/package"
    bundle = json.loads((package / "TRAAVIIS_BUNDLE.json").read_text())
    assert bench.run("verify-bundle", package).out.split() == [
        "closed",
        bundle["env_id"],
        bundle["bundle_id"],
    ]
    for mode, rewards in (
        ("careful", [1, 1, 0.9]),
        ("hasty", [0.4, 0.4, 0.9]),
        ("quitter", [0, 0, 0]),
    ):
        index = bench.run(
            "eval",
            package,
            f"--name={mode}",
            "--agent",
            "python3",
            package / "agents/agent.py",
            mode,
        ).json
        assert [entry["reward"] for entry in index["episodes"]] == pytest.approx(rewards)
        assert [entry["name"] for entry in index["episodes"]] == ["seconds", "dial", "manual"]
    bench.run("archive", "careful", stranger / "careful.trvs")
    stranger.run("verify-eval", "careful.trvs")
    bench.run("archive-bundle", "kitchen-timer", stranger / "timer.trvs")
    assert bundle["bundle_id"] in stranger.run("verify-bundle", "timer.trvs").out


@pytest.mark.parametrize(
    "folder", sorted((VECTORS / "v1/episodes").iterdir()), ids=lambda folder: folder.name[:14]
)
def test_the_references_episodes_are_whole_close_and_rescore(bench, folder):
    theirs = json.loads((folder / "receipt.json").read_text())
    bench.run("verify-closure", folder)
    assert "impl.v1" in bench.run("verify-episode", folder).out
    [entry] = bench.run("rescore", folder).json["episodes"]
    ours = bench.object(entry["episode_id"])
    assert [ours[key] for key in ("reward", "trace_id", "outputs")] == [
        theirs[key] for key in ("reward", "trace_id", "outputs")
    ]
    bench.run("verify-closure", theirs["episode_id"])
    bench.run("verify-episode", entry["episode_id"])
    bench.run(
        "rescore", theirs["episode_id"], "--reward", VECTORS / "v1/package/reward-repair.json"
    )
    write(shutil.copytree(folder, bench / "copy"), {"subject/NOTES.md": "drifted"})
    bench.run("verify-closure", "copy", code=1)
