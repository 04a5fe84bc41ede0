"""`check`, and the evidence-residency template."""

import json

import pytest
from support import BROKEN, FIXED, sh

from traaviis.porcelain.init import templates

ADD = "tests/test_add.py::test_add"
COINS = "import os, pytest\n@pytest.mark.parametrize('n', range(12))\ndef test_coin(n): assert os.urandom(1)[0] % 2"


def test_the_corpus_passes(corpus, bench):
    assert "7 of 7 tasks passed" in bench.run("check", corpus / "pkg", "--repeat=2").out


@pytest.mark.parametrize("template", templates())
def test_each_template_passes_and_its_agent_solves_it(bench, template):
    bench.run("init", "--template", template, "lab")
    bench.packed().run("check", "lab")
    summary = bench.evaluate("--agent", "python3", "lab/agent.py")["summary"]
    assert summary["mean"] == summary["reward_range"][1]


@pytest.mark.parametrize(
    ("lab", "code", "named"),
    [
        ({"files": {"solution/calc.py": BROKEN + "#"}}, "SOLUTION_FAILS", ADD),
        ({"task": 'protected = ["calc.py"]'}, "SOLUTION_FAILS", "protected calc.py"),
        ({"task": 'writable = ["docs"]'}, "SOLUTION_FAILS", "writable"),
        ({"files": {"repo/calc.py": FIXED + "#"}, "test": ""}, "NOTHING_PASSES", "doing nothing"),
        ({"files": {"repo/calc.py": FIXED + "#"}}, "NOTHING_PASSES", "doing nothing"),
        ({"test": f'fail_to_pass = ["{ADD}x"]'}, "TEST_NEVER_APPEARS", f"{ADD}x"),
        ({"test": f'fail_to_pass = ["{ADD}[1]"]'}, "TEST_NEVER_APPEARS", f"{ADD}[1]"),
        ({"test": ""}, "BASELINE_MISS", "the exit code is 1"),
        (
            {
                "files": {"repo/test_coin.py": COINS},
                "test": f'fail_to_pass = ["{ADD}"]\npass_to_pass = []',
            },
            "FLAKY",
            "test_coin",
        ),
    ],
)
def test_each_kind_of_bad_task_is_named(bench, lab, code, named):
    result = bench.pytest_lab(**lab).packed().run("check", "lab", "--json", "--repeat=2", code=1)
    [task] = result.json["tasks"]
    assert (task["status"], {problem["code"] for problem in task["problems"]}) == ("bad", {code})
    assert named in result.err


def test_a_missing_runner_is_an_error(bench):
    text = (bench.shell_lab() / "lab/env.toml").read_text().replace("grep", "no-such-runner")
    bench.write({"lab/env.toml": text.replace("[1]", "[1, 127]")})
    [task] = bench.packed().run("check", "lab", "--json", code=2).json["tasks"]
    assert (task["status"], task["problems"][0]["code"]) == ("error", "TOOL_MISSING")


def test_a_solution_may_be_a_diff(bench):
    diff = "--- a/answer.txt\r\n+++ b/answer.txt\r\n@@ -1 +1 @@\r\n-no\r\n+yes\r\n"
    bench.shell_lab(extra='solution = "fix.diff"').write({"lab/fix.diff": diff})
    bench.packed().run("check", "lab")
    bench.write({"lab/fix.diff": diff.replace("-no", "-never")})
    assert "does not apply" in bench.packed().run("check", "lab", code=1).out


@pytest.mark.parametrize(
    ("afterwards", "reward"),
    [
        ("true", 1),
        ("sed -i 's/^;.*/; reworded/; s/gate]$/gate] /' courier/pacer.wrl", 1),
        ("sed -i 's/every 2/every 3/' courier/pacer.wrl", 0.85),
        ("echo nonsense >> courier/pacer.wrl", 0.85),
        ("printf '\\377' >> courier/pacer.wrl", 0.85),
        ("rm courier/pacer.wrl", 0.85),
        ("git checkout -q .; echo '#' >> courier/retry.py", 0.40),
        ("git checkout -q .", 0.25),
        ("sed -i 's/No wait/Any wait/' result.json", 0.25),
        ('sed -i \'s/"summary"/"title"/\' result.json', 0.90),
        ("git checkout -q .; rm result.json", 0),
        ("echo >> SPEC.md", 0),
    ],
)
def test_evidence_residency_weighs_and_caps(bench, afterwards, reward):
    bench.run("init", "--template", "evidence-residency", "lab")
    result = bench.packed().run(
        "eval-one", "lab", *sh(f'python3 "$0"; {afterwards}'), "lab/agent.py", code=None
    )
    assert result.json["reward"] == pytest.approx(reward)


@pytest.mark.parametrize(
    ("change", "citations", "completeness"),
    [
        ({}, "pass", "pass"),
        ({"path": ".\\dös.txt", "quote": "one\r\ntwo\r"}, "pass", "pass"),
        ({"quote": "one"}, "fail", "pass"),
        ({"end_line": 3, "quote": "one\ntwo\n"}, "fail", "pass"),
        ({"path": "answer.txt", "end_line": 1, "quote": "no"}, "fail", "pass"),
        ({"path": "../dös.txt"}, "fail", "pass"),
        ({"path": "binary"}, "fail", "pass"),
        ({"start_line": True}, "fail", "fail"),
        ({"start_line": 0}, "fail", "fail"),
        ({"start_line": 3}, "fail", "fail"),
    ],
)
def test_a_citation_quotes_whole_lines_of_a_required_file(bench, change, citations, completeness):
    citation = {"path": "dös.txt", "start_line": 1, "end_line": 2, "quote": "one\ntwo"} | change
    result = "\ufeff" + json.dumps({"finding": {"summary": "s", "citations": [citation]}})
    keys = 'reward = { citations = 1, finding_completeness = 1 }\nmust_cite = ["dös.txt"]'
    bench.shell_lab(
        extra=keys, files={"dös.txt": "\ufeffone\r\ntwo\r\n", "binary": b"\xff", "r": result}
    )
    states = bench.packed().episode("cp r result.json")["verification"]
    assert (states["citations"], states["finding_completeness"]) == (citations, completeness)
