"""Whatever a daily command does to a store, a shell script of verbs does too."""

import ast
import json
import os
import re
import subprocess

import pytest
from support import ANSWER, ROOT, TRVS, Bench, read_tree, sh

from traaviis.cli import _SECTIONS

AGENTS = {"fixer": ["sh", "-c", ANSWER], "idle": ["true"]}
EVAL = ROOT / "examples/plumbing.sh"


def script(bench, text):
    verbs = re.findall(r"trvs ([a-z-]+)", text + EVAL.read_text())
    assert set(verbs) - {"eval"} <= _SECTIONS["Plumbing"].keys()
    path = {"PATH": f"{os.environ['PATH']}:{os.path.dirname(TRVS)}", "EVAL": str(EVAL)}
    return subprocess.check_output(
        ["sh", "-ec", text], cwd=bench.path, env=os.environ | bench.env | path
    )


def logged(bench):
    return [{**run, "started": None} for run in bench.run("log", "--json").json]


@pytest.fixture
def twins(tmp_path):
    """The same lab twice: one for the commands, and one for the scripts."""
    return [Bench(tmp_path / name).shell_lab("one", "two") for name in ("porcelain", "plumbing")]


def test_scripts_pack_evaluate_batch_and_compare_with_the_same_ids_refs_and_json(twins):
    ours, theirs = twins
    packed = script(theirs, "trvs write-environment lab --json; trvs checkout-environment lab pkg")
    assert json.loads(packed) == ours.pack("pkg")
    assert read_tree(theirs / "pkg") == read_tree(ours / "pkg")

    evaluated = script(theirs, f"sh \"$EVAL\" lab first sh -c '{ANSWER}'")
    assert json.loads(evaluated) == ours.evaluate("--name", "first", *sh(ANSWER))

    listed = [{"candidate_key": key, "argv": argv} for key, argv in AGENTS.items()]
    candidates = {"candidate_set_version": "traaviis.candidate-set.v1", "candidates": listed}
    ours.write({"set.json": json.dumps(candidates)})
    batch = ours.run("batch", "lab", "--candidates", "set.json", "--name", "round", "--json")
    written = script(
        theirs,
        f"""sh "$EVAL" lab round/fixer sh -c '{ANSWER}' >/dev/null
        sh "$EVAL" lab round/idle true >/dev/null
        trvs write-batch round""",
    )
    assert json.loads(written) == batch.json

    episodes = [each["episode_ids"][0] for each in batch.json["candidates"]]
    for pair in (["round/idle", "first"], episodes):
        compared = script(theirs, f"trvs diff-results {' '.join(pair)}")
        assert json.loads(compared) == ours.run("compare", *pair, "--json").json

    assert theirs.run("show-ref", "--json").json == ours.run("show-ref", "--json").json
    assert logged(theirs) == logged(ours)
    assert "agent" in theirs.run("show", episodes[0], "--json").json["record"]["seconds"]
    assert "fixer over idle" in theirs.run("show", "round").out
    assert theirs.run("report", "round", "--output", "r.html", "--json").json["attempts"] == 4
    theirs.run("verify-eval", "round")


def test_the_other_verbs_grade_rescore_check_and_audit(bench):
    diff = "--- a/answer.txt\n+++ b/answer.txt\n@@ -1 +1 @@\n-no\n+yes\n"
    bench.shell_lab().packed().write({"fix.diff": diff, "half.toml": "tests = 0.5"})
    said = script(
        bench,
        """episode=$(trvs write-attempt "$(trvs open-task one)" fix.diff | trvs score --name graded)
        trvs replay-episode $episode
        trvs replay-episode $(trvs read-attempts graded --reward half.toml | trvs score)
        echo $episode | trvs write-evaluation lab --name again >/dev/null
        trvs list-runs""",
    )
    first, second, *runs = map(json.loads, said.splitlines())
    assert [(each["outcome"], each["reward"]) for each in (first, second)] == [
        ("closed", 1),
        ("closed", 0.5),
    ]
    assert [runs[0]["name"], runs[-1]["name"]] == ["again", "graded"]
    assert (
        bench.run("audit-run", "again").json["evaluations"]["again"]["totals"]["reward_mean"] == 1
    )
    assert bench.run("check-task", "lab", "one", "--repeat", 1).json["status"] == "ok"
    assert bench.run("describe", "again").json == bench.run("show", "again", "--json").json
    assert bench.run("probe-machine").json == bench.run("doctor", "--json").json


def test_episodes_that_do_not_fit_the_plan_are_refused_or_leave_it_unfinished(bench):
    bench.shell_lab("one", "two").packed()
    line = bench.run("eval-one", "one", *sh(ANSWER)).json["episode_id"].encode() + b"\r\n"
    bench.refuses("TASK_MISMATCH", "write-evaluation", "lab", stdin=2 * line)
    bench.refuses("NAME_UNKNOWN", "write-evaluation", "lab", stdin=b"nonsense")
    assert bench.run("write-evaluation", "lab", "--name", "b/x", stdin=line).json["unfinished"] == 1
    bench.refuses("TASK_MISMATCH", "write-batch", "b")
    bench.refuses("TASK_MISMATCH", "write-batch", "nothing")


def test_each_file_of_plumbing_is_a_verb_in_the_help(bench):
    files = {file.stem for file in (ROOT / "traaviis/plumbing").glob("*.py")} - {"__init__"}
    listed = re.findall(r"(?m)^  ([a-z-]+)  ", bench.run("--help").out)
    assert files <= {name.replace("-", "_") for name in listed}


def test_porcelain_only_passes_its_store_and_its_harness_on():
    """`import-linter` lets it name these two types, and cannot see what it does with them."""
    used = {
        ast.unparse(node)
        for file in (ROOT / "traaviis/porcelain").rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Attribute) and re.match(r"(store|harness)\.", ast.unparse(node))
    }
    assert used == {"harness.store"}
