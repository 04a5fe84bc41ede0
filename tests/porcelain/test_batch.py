"""The laws of `batch`."""

import json
from pathlib import Path

import pytest
from support import ANSWER, VECTORS, read_tree

import traaviis
from traaviis import Agent, Harness, Refusal
from traaviis.formats.exports import ExportWriter

BATCH = ["batch", "lab", "test", "--candidates", "set.json"]


def candidate_set(**candidates):
    listed = [{"candidate_key": key, "argv": argv} for key, argv in candidates.items()]
    return {"candidate_set_version": "traaviis.candidate-set.v1", "candidates": listed}


def prepare(bench, **candidates):
    bench.shell_lab("a", "b").packed().write({"set.json": json.dumps(candidate_set(**candidates))})
    return bench


def with_entry(entry):
    good = candidate_set(a=["touch", "started"])
    return json.dumps({**good, "candidates": [*good["candidates"], entry]})


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (None, "SET_UNREADABLE"),
        ("{", "SET_MALFORMED"),
        ('{"candidates": []}', "SET_VERSION"),
        (json.dumps(candidate_set()), "SET_EMPTY"),
        (with_entry({"candidate_key": "b", "argv": ["x"], "env": {}}), "SET_MALFORMED"),
        (with_entry({"candidate_key": "a", "argv": ["x"]}), "KEY_DUPLICATE"),
        *(
            (with_entry({"candidate_key": key, "argv": ["x"]}), "KEY_INVALID")
            for key in ("b--c", "../b", "", 1, "b\n")
        ),
        *(
            (with_entry({"candidate_key": "b", "argv": argv}), "ARGV_INVALID")
            for argv in ([], "x", ["x", 1], [""])
        ),
    ],
)
def test_every_candidate_is_checked_before_any_launch(bench, text, code):
    bench.write({"set.json": text} if text else {})
    bench.refuses(f"CANDIDATE_{code}", *BATCH)
    assert not (bench / ".trvs").exists()


def test_the_split_the_name_and_the_output_are_checked_before_any_launch(bench):
    prepare(bench, a=["true"]).run(*BATCH, "--name=used")
    bench.write({"set.json": json.dumps(candidate_set(a=["touch", str(bench / "started")]))})
    (bench / "empty").mkdir()
    bench.refuses("OUTPUT_EXISTS", *BATCH, "--trusted-local", "--output=empty")
    bench.refuses("NAME_IN_USE", *BATCH, "--trusted-local", "--name=used")
    bench.refuses("RESUME_MISMATCH", *BATCH, "--trusted-local", "--name=used", "--resume")
    bench.refuses("SPLIT_UNKNOWN", "batch", "lab", "dev", *BATCH[3:], "--trusted-local")
    assert not (bench / "started").exists()


def test_the_tree_has_each_pair_once_and_a_lost_side_is_a_recorded_refusal(bench, stranger):
    prepare(bench, good=["sh", "-c", ANSWER], crash=["false"], absent=["no-such-program"])
    index = bench.run(*BATCH, "--output=out", "--name=first", "--json").json
    reference = json.loads((VECTORS / "v1/batch.json").read_text())
    assert index.keys() - {"summary"} == reference.keys()
    assert index["totals"] == dict(
        zip(sorted(reference["totals"]), [3, 2, 6, 4, 4, 2, 2], strict=True)
    )
    assert (
        index == json.loads((bench / "out/batch.json").read_text()) == bench.object("batches/first")
    )
    for task in index["tasks"]:
        [compared] = task["comparisons"]
        assert compared["comparison_member"] == f"comparisons/{task['task_id']}/crash--good.json"
        assert [each["code"] for each in task["refusals"]] == ["EPISODE_UNAVAILABLE"] * 2
        sides = (
            bench / f"out/candidates/{key}/episodes" / task["episodes"][key]["episode_id"]
            for key in ("crash", "good")
        )
        assert (
            stranger.run("compare", *sides, "--json").raw
            == (bench / "out" / compared["comparison_member"]).read_bytes()
        )
    assert len(list((bench / "out/comparisons").rglob("*.json"))) == 2
    assert all(
        (bench / "out" / candidate["evaluation"]).is_file() for candidate in index["candidates"]
    )
    assert [(p["candidate_key"], p["rank"]) for p in index["summary"]["ranking"]] == [
        ("good", 1),
        ("crash", 2),
        ("absent", None),
    ]
    assert [run["name"] for run in bench.run("log", "--json").json] == ["first"]
    assert bench.run("compare", "first/crash", "first/good", "--json").json["paired"]["wins"] == 2
    assert "good over crash" in bench.run("show", "first").out


def test_the_index_repeats_exactly_and_a_key_is_only_a_label(bench):
    agents = [["sh", "-c", ANSWER], ["true"]]
    first = prepare(bench, k1=agents[0], k2=agents[1]).run(*BATCH, "--output=one", "--json")
    assert bench.run(*BATCH, "--output=two", "--json").raw == first.raw
    renamed = prepare(bench, m1=agents[0], m2=agents[1]).run(*BATCH, "--output=three", "--json")
    assert renamed.out == first.out.replace("k1", "m1").replace("k2", "m2")
    assert "/tmp" not in first.out


def test_candidates_run_one_at_a_time_and_each_episode_is_replayed_once(bench):
    log = bench / "log"
    prepare(
        bench,
        **{
            key: ["sh", "-c", f"echo {key} >> '{log}'; sleep 0.1; echo {key} >> '{log}'; {ANSWER}"]
            for key in "zyx"
        },
    )
    counting = f"grep -q yes answer.txt && echo test >> '{log}'"
    bench.edit_lab("grep -q yes answer.txt", counting)
    bench.packed().run(*BATCH, "--trusted-local", "-j4")
    lines = log.read_text().split()
    assert "".join(line for line in lines if line != "test") == "xxxxyyyyzzzz"
    assert lines.count("test") == 12


def test_a_batch_fails_only_on_an_evidence_mismatch(bench):
    prepare(bench, flaky=["sh", "-c", ANSWER], idle=["true"])
    once = f"grep -q yes answer.txt && {{ mkdir '{bench / '1'}' || mkdir '{bench / '2'}'; }}"
    bench.edit_lab("grep -q yes answer.txt", once)
    result = bench.packed().run(*BATCH, "--trusted-local", "--output=out", code=1)
    assert "[EPISODE_EVIDENCE_MISMATCH]" in result.err
    assert not (bench / "out/comparisons").exists()


def test_a_failed_write_leaves_nothing_and_loses_no_episode(bench, store, monkeypatch):
    prepare(bench, a=["true"])
    agents, before = {"a": Agent(["true"]), "b": Agent(["false"])}, read_tree(bench / "lab")
    with Harness(store) as harness:
        with monkeypatch.context() as patch, pytest.raises(Refusal, match="EPISODE_NOT_PERSISTED"):
            patch.setattr(
                ExportWriter, "write_index", lambda *_: Path("/dev/full").write_bytes(b"x")
            )
            traaviis.batch(harness, "lab", "test", agents, name="n", output=bench / "lab/out")
        assert read_tree(bench / "lab") == before
        assert bench.run("log", "--json").json[0]["episodes"] == 2
        traaviis.batch(harness, "lab", "test", agents, resume=True, output=bench / "out")
    assert len(list((bench / "out").rglob("receipt.json"))) == 4


def test_on_real_bugs_a_repair_outranks_a_non_fix_and_a_fix_that_breaks_a_control(bench, corpus):
    # It fixes all seven, and in four of them also breaks a test that used to pass.
    breaks = {
        "src/humanize/filesize.py": 's/1 Byte"/1 Octet"/; s/} Byte"/} Octet"/',
        "src/jinja2/sandbox.py": 's/attr.startswith("_") or //',
        "tabulate.py": "$a _isnumber = lambda string: False",
        "schedule/__init__.py": "$a Scheduler.clear = lambda self, tag=None: self.jobs.clear()",
    }
    careless = (
        'python3 "$0"; '
        + "".join(f"sed -i '{edit}' {path}; " for path, edit in breaks.items())
        + "true"
    )
    fixer = str(corpus / "lab/fixer.py")
    listed = candidate_set(
        careless=["sh", "-c", careless, fixer], fixer=["python3", fixer], idle=["true"]
    )
    bench.write(
        {"set.json": json.dumps(listed, indent=1).encode("utf-8-sig").replace(b"\n", b"\r\n")}
    )
    index = bench.run("batch", corpus / "pkg", *BATCH[2:], "--json").json
    ranking = [
        (place["candidate_key"], place["summary"]["solved"])
        for place in index["summary"]["ranking"]
    ]
    assert ranking == [("fixer", 7), ("careless", 3), ("idle", 0)]
    assert index["totals"]["comparison_count"] == 21
