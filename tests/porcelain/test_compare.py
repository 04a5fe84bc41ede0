"""The laws of `compare`, and `rescore`, `log` and `show`."""

import json
import re
import subprocess

import pytest
from substrates.test_cheats import EVERYTHING
from support import ANSWER, FIX, VECTORS, edit_json, read_tree, sh

from traaviis.runs import comparison
from traaviis.runs.records import read_records


def only(*names):
    return sh(
        f"grep -qE '\"({'|'.join(names)})\"' $TRVS_TASK && {ANSWER}; echo 1 > $TRVS_NOTES/n; touch seen"
    )


@pytest.fixture
def pair(bench):
    bench.shell_lab().pack()
    made = [bench.episode(script, "--output=out") for script in ("echo maybe > answer.txt", ANSWER)]
    return [f"out/{receipt['episode_id']}" for receipt in made]


def test_the_comparison_document_is_the_references():
    expected = json.loads((VECTORS / "v1/comparison.json").read_text())
    folders = (VECTORS / "v1/episodes" / expected[side]["episode_id"] for side in ("left", "right"))
    receipts = [json.loads((folder / "receipt.json").read_text()) for folder in folders]
    assert comparison.of_episodes(*receipts, expected["runtime_context"]) == expected


def test_the_difference_is_right_minus_left_and_the_report_is_stable(bench, pair):
    before = read_tree(bench / "out")
    forward, backward = (bench.run("compare", *sides, "--json") for sides in (pair, pair[::-1]))
    assert forward.json["relation"] == {
        "reward": "right_higher",
        "right_minus_left": 1,
        "same_episode": False,
        "same_trace": False,
    }
    assert (backward.json["relation"]["reward"], backward.json["relation"]["right_minus_left"]) == (
        "left_higher",
        -1,
    )
    assert forward.json["runtime_context"]["verifiers_available"] == ["tests"]
    said = bench.run("compare", *(name[4:24] for name in pair), "--output", "report.json").out
    assert "tests: fail -> pass" in said
    assert (bench / "report.json").read_bytes() == forward.raw
    assert not re.search(r"/tmp|20\d\d-\d\d-|comparison_id", forward.out)
    assert read_tree(bench / "out") == before


def test_both_sides_must_close_or_nothing_is_written(bench, pair):
    bench.refuses("EPISODE_UNAVAILABLE", "compare", pair[0], "lab", "--output=r.json")
    edit_json(bench / pair[0] / "receipt.json", lambda receipt: receipt.update(reward=1.0))
    bench.refuses("EPISODE_EVIDENCE_MISMATCH", "compare", *pair, "--output=r.json", code=1)
    assert not (bench / "r.json").exists()


def test_both_sides_answer_one_task(bench):
    index = bench.shell_lab("a", "b").packed().evaluate("--name=run", *sh(ANSWER))
    one, other = (entry["episode_id"] for entry in index["episodes"])
    bench.refuses("TASK_MISMATCH", "compare", one, other)
    bench.refuses("KIND_MISMATCH", "compare", one, "run")


def test_a_null_reward_is_incomparable_and_equal_rewards_still_show_differing_traces(bench):
    quiet, loud = (
        bench.shell_lab().packed().episode(ANSWER + more)["episode_id"] for more in ("", "; echo")
    )
    relation = bench.run("compare", quiet, loud, "--json").json["relation"]
    assert (relation["reward"], relation["same_trace"]) == ("equal", False)
    broken = (
        bench.shell_lab(files={"answer.txt": "yes"}).packed().episode(ANSWER, code=2)["episode_id"]
    )
    relation = bench.run("compare", broken, broken, "--json").json["relation"]
    assert (relation["reward"], relation["right_minus_left"]) == ("incomparable", None)


def test_evaluations_are_paired_by_task(bench, stranger):
    bench.shell_lab(*"abcd").packed().evaluate("--name=old", "--output=old-out", *only("a", "b"))
    bench.shell_lab(*"abcde").packed().evaluate(
        "--name=new", "--output=new-out", "--repeat=2", *only(*"acde")
    )
    report = bench.run("compare", "old", "new", "--json").json
    assert [
        report["paired"][key] for key in ("wins", "losses", "ties", "mean_difference", "p_value")
    ] == [2, 1, 1, 0.25, 1]
    assert sorted((row["name"], row["difference"]) for row in report["flipped"]) == [
        ("b", -1),
        ("c", 1),
        ("d", 1),
    ]
    assert [(row["name"], row["reason"]) for row in report["unmatched"]] == [
        ("e", "absent on the left")
    ]
    assert report["replayed"] is False
    assert (
        stranger.run("compare", bench / "old-out", bench / "new-out/evaluation.json", "--json").json
        == report
    )
    assert "do not show that either is better" in bench.run("compare", "old", "new").out


def test_rescoring_moves_the_episode_and_not_the_trace_and_equals_a_fresh_run(bench, store):
    old = bench.shell_lab("a", "b").packed().evaluate("--name=old", *only("a"))
    bench.write({"reward.toml": "\ufefftests = 0.75\r\npatch = 0.25\r\n"})
    new = bench.run("rescore", "old", "--reward=reward.toml", "--name=new").json
    assert sorted(entry["reward"] for entry in new["episodes"]) == [0.25, 1]
    assert "new: 2 to run, 2 of them kept" in (
        bench.run("rescore", "old", "--reward=reward.toml", "--resume").err
    )
    for entry in new["episodes"]:
        [earlier] = (each for each in old["episodes"] if each["name"] == entry["name"])
        assert entry["rescored_from"] == {
            "episode_id": earlier["episode_id"],
            "task_ids": [earlier["task_id"]],
        }
        assert entry["episode_id"] != earlier["episode_id"]
        assert (
            bench.object(entry["episode_id"])["trace_id"]
            == bench.object(earlier["episode_id"])["trace_id"]
        )
        bench.run("verify-episode", entry["episode_id"], earlier["episode_id"])
    assert bench.object("evals/old") == old
    assert all("agent/n" in record.files for record in read_records(store, "evals/new"))
    fresh = (
        bench.shell_lab("a", "b", extra="reward = { tests = 0.75, patch = 0.25 }")
        .packed()
        .evaluate(*only("a"))
    )
    assert fresh["env_id"] == new["env_id"]
    assert [e["episode_id"] for e in fresh["episodes"]] == [
        e["episode_id"] for e in new["episodes"]
    ]


def test_corrected_tests_rescore_one_side_and_compare_asks_for_the_other(bench):
    bench.shell_lab("a", "b").pack()
    for name, script in (("exact", ANSWER), ("sloppy", "echo yesno > answer.txt")):
        bench.evaluate(f"--name={name}", *sh(script))
    bench.edit_lab("grep -q", "grep -qx")
    assert (
        bench.packed()
        .run("rescore", "sloppy", "--env=lab", "--name=sloppy2")
        .json["totals"]["reward_mean"]
        == 0
    )
    assert "trvs rescore exact" in bench.refuses("TASK_MISMATCH", "compare", "exact", "sloppy2").err
    bench.run("rescore", "exact", "--env=lab", "--name=exact2")
    assert bench.run("compare", "exact2", "sloppy2", "--json").json["paired"]["losses"] == 2
    bench.shell_lab("a", "b", files={"more": ""}).packed().refuses(
        "TASK_MISMATCH", "rescore", "exact", "--env=lab"
    )


def test_one_exported_episode_can_be_rescored_elsewhere(bench, pair, stranger):
    stranger.write({"reward.json": '{"signals": {"patch": {"weight": 2}}}'})
    [entry] = stranger.run("rescore", bench / pair[0], "--reward=reward.json").json["episodes"]
    assert entry["reward"] == 2


def test_log_lists_the_newest_first_with_denominators(bench):
    bench.shell_lab("a", "b").pack()
    for name in ("first", "second", "third"):
        bench.evaluate(f"--name={name}", *only("a"))
    assert [run["name"] for run in bench.run("log", "-n2", "--json").json] == ["third", "second"]
    assert "0.500 over 2/2, 0 errors" in bench.run("log").out
    assert "mean 0.500 over 2 of 2" in bench.run("show", "first").out
    assert "splits: all (2), test (2)" in bench.run("show", "lab").out
    assert "grep -q yes answer.txt" in bench.run("show", "lab/a").out
    bench.refuses("NAME_UNKNOWN", "show", "fourth")


def test_show_explains_a_failure_and_nothing_in_it_drives_the_terminal(bench, stranger):
    script = r"printf '\033]0;x\007' | tee noise; echo 'import os' > conftest.py; sed -i 's/a - b/a * b/' calc.py"
    receipt = bench.pytest_lab().packed().episode(script, "--output=out")
    said = bench.run("show", receipt["episode_id"][:20]).out
    for part in (
        "tests fail",
        "failed  tests/test_add.py::test_add",
        "assert 6 == 5",
        "+    return a * b",
        r"\x1b]0;x",
    ):
        assert part in said
    assert re.search("set aside +conftest.py", said)
    assert "\x1b" not in said
    assert "+    return a * b" in stranger.run("show", bench / "out" / receipt["episode_id"]).out


@pytest.mark.parametrize("options", [[], ["--diff"]])
def test_git_applies_the_diff_that_show_prints(bench, options):
    files = {
        "calc.py": "a - b",
        "old name.txt": "é\r\n",
        "logo.bin": b"\0",
        "dos": "a\r\nb\r\n",
        "d/e": "",
        "f": "1\n",
    }
    more = "; sed -i s/a/c/ dos; rm -r d f; echo 2 > d; ln -s d f; touch empty; printf 'x\\033' > 'q\"\\n'"
    receipt = bench.shell_lab(files=files).packed().episode(EVERYTHING + more)
    bench.run("checkout-snapshot", receipt["subject"]["snapshot_id"], "applied")
    diff = bench.run("show", receipt["episode_id"], *options).raw
    subprocess.run(["git", "apply"], input=diff, cwd=bench / "applied", check=True)
    subprocess.run(
        ["sh", "-c", f"git init -q; git add -A; {EVERYTHING}{more}; rm -rf .git"],
        cwd=bench / "lab/repo",
        check=True,
    )
    assert read_tree(bench / "applied") == read_tree(bench / "lab/repo")


def test_a_mismatch_names_the_tests_and_the_facts_that_differ(bench):
    limit = "import resource\ndef test_room(): assert resource.getrlimit(resource.RLIMIT_FSIZE)[0] > 2**30"
    bench.pytest_lab({"hidden/tests/test_room.py": limit}).pack()
    said = bench.run("verify-episode", "--disk=100M", bench.episode(FIX)["episode_id"], code=1).out
    assert 'tests/test_room.py::test_room: recorded "passed", here "failed"' in said
    assert (
        "execution_facts.verifier_runner.limits.disk: recorded 2147483648, here 104857600" in said
    )
