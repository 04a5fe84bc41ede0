"""SWE-bench rows become tasks, and predictions become episodes."""

import json
import subprocess
import tomllib

import pyarrow
import pytest
from pyarrow import parquet
from support import BROKEN, FIXED, Bench, built_once, read_tree, sh, write

from traaviis.adapters.swebench.importing import import_swebench
from traaviis.adapters.swebench.records import read_predictions, read_rows
from traaviis.objects.refusal import Refusal

DOUBLE = "def double(a):\n    return 2 * a\n"
TESTS = """\
import pytest
from calc import add, double
@pytest.mark.parametrize("words", ["one and two", "one or two"])
def test_add(words): assert add(1, 2) == 3
def test_negative(): assert add(-1, -2) == -3
def test_double(): assert double(2) == 4
def test_unlisted(): assert False
@pytest.mark.xfail
def test_known(): assert False
@pytest.mark.skip
def test_later(): pass
"""
FILE = "tests/test_calc.py"


def git(clone, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    return subprocess.check_output(["git", "-C", clone, *identity, *arguments], text=True)


def new_clone(clone, files):
    write(clone, files)
    for step in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "base"]):
        git(clone, *step)
    return clone


def diff_to(clone, files):
    write(clone, files)
    git(clone, "add", "-A")
    diff = git(clone, "diff", "--cached", "--binary")
    git(clone, "reset", "-q", "--hard")
    return diff


def fix(clone, old="", new=""):
    return diff_to(clone, {"src/calc.py": (FIXED + DOUBLE).replace(old, new)})


def row_of(clone, name="calc-1", **keys):
    kept = [f"{FILE}::test_{name}" for name in ("double", "known", "later")]
    return {
        "instance_id": name,
        "repo": "acme/calc",
        "base_commit": git(clone, "rev-parse", "HEAD").strip(),
        "problem_statement": f"add() subtracts, café ({name}).",
        "hints_text": "",
        "patch": fix(clone),
        "test_patch": diff_to(clone, {FILE: TESTS}),
        "FAIL_TO_PASS": json.dumps([f"{FILE}::test_add[one", f"{FILE}::test_negative"]),
        "PASS_TO_PASS": json.dumps([*kept, "[100%]"]),
        **keys,
    }


def as_lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def predict(bench, diffs):
    records = [{"instance_id": name, "model_patch": diff} for name, diff in diffs]
    bench.write({"p.jsonl": as_lines(records)})
    return "--predictions", "p.jsonl"


def imported(folder, clone, rows, **options):
    write(folder, {"rows.json": json.dumps(rows)})
    result = import_swebench(folder / "rows.json", {"acme/calc": clone}, folder / "lab", **options)
    return result, tomllib.loads((folder / "lab/env.toml").read_text())["task"]


@pytest.fixture
def clone(bench):
    return new_clone(bench / "my clone", {"src/calc.py": BROKEN + DOUBLE})


@pytest.fixture(scope="session")
def graded(shared_cache):
    """A bench in which one bug was imported under several names, each with its own prediction."""
    with built_once(shared_cache.with_name("swebench")) as folder:
        if folder:
            bench = Bench(folder)
            clone = new_clone(bench / "clone", {"src/calc.py": BROKEN + DOUBLE})
            diffs = {
                "gold": fix(clone),
                "partial": fix(clone, "a + b", "abs(a + b)"),
                "xfails": fix(clone, "2 * a", "__import__('pytest').xfail()"),
                "stale": fix(clone).replace("a - b", "a * b"),
                "empty": None,
            }
            rows = [row_of(clone, name) for name in (*diffs, "absent")]
            bench.write({"rows.jsonl": as_lines(rows)})
            options = ["--repo=acme/calc=clone", "--into=lab", "--requirement=pytest==8.3.5"]
            bench.run("import", "swebench", "rows.jsonl", *options)
            bench.pack()
            given = predict(bench, [("gold", "overruled"), *diffs.items(), ("stray", "")])
            options = ["--name=first", "--summary=summary.json", "--output=out"]
            bench.write({"said": bench.run("grade", "lab", *given, *options).err})
    return Bench(shared_cache.with_name("swebench"))


def test_only_the_whole_fix_is_resolved_and_the_summary_says_how_each_ended(graded):
    index = json.loads((graded / "out/evaluation.json").read_text())
    rewards = {entry["name"]: entry["reward"] for entry in index["episodes"]}
    assert rewards == {"gold": 1, "partial": 0, "xfails": 0, "stale": 0, "empty": 0, "absent": 0}
    summary = json.loads((graded / "summary.json").read_text())
    assert (summary["total_instances"], summary["submitted_instances"]) == (6, 5)
    assert [summary[f"{key}_ids"] for key in ("resolved", "unresolved", "error")] == [
        ["gold"],
        ["partial", "xfails"],
        ["stale"],
    ]
    assert (summary["empty_patch_ids"], summary["incomplete_ids"]) == (["empty"], ["absent"])
    for warning in ("(stray) named no task", "(gold) had several", "(absent) had no prediction"):
        assert warning in (graded / "said").read_text()


def test_graded_episodes_verify_and_go_out_as_predictions_that_grade_alike(graded, stranger):
    assert graded.run("verify-eval", "first", "--json").json["outcome"] == "closed"
    index = json.loads((graded / "out/evaluation.json").read_text())
    [gold] = [entry["episode_id"] for entry in index["episodes"] if entry["name"] == "gold"]
    assert "closed" in stranger.run("verify-episode", graded / "out" / gold).out
    graded.run("report", "first", "--output", stranger / "all.jsonl")
    written = {each.instance_id: each for each in read_predictions(stranger / "all.jsonl")}
    assert (len(written), written["empty"].diff) == (6, b"")
    given = predict(stranger, [("gold", written["gold"].model_patch)])
    again = graded.run("grade", "lab", given[0], stranger / given[1], "--only-submitted").json
    assert ([entry["episode_id"] for entry in again["episodes"]], again["env_id"]) == ([gold], None)


def test_an_agents_edits_go_out_as_a_prediction_and_a_run_resumes_only_with_the_same(bench):
    edits = r"echo yes > answer.txt; printf '\377\0' > 'new file'"
    bench.shell_lab().packed().evaluate("--name=agent", "--repeat=2", *sh(edits))
    bench.run("report", "agent", "--output=p.jsonl", "--attempt=2")
    grade = ("grade", "lab", "--predictions=p.jsonl", "--name=again")
    assert bench.run(*grade).json["totals"]["reward_sum"] == 1
    assert bench.run(*grade, "--resume").json["totals"]["reward_sum"] == 1
    bench.refuses("ATTEMPT_UNKNOWN", "report", "agent", "--output=p.jsonl", "--attempt=3")
    predict(bench, [("one", "other")])
    bench.refuses("RESUME_MISMATCH", *grade, "--resume")
    predict(bench, [("two", "")])
    bench.refuses("TASK_MISMATCH", *grade)


def test_untidy_lists_are_fitted_to_what_the_rows_own_patch_does(bench, clone):
    tests = (
        TESTS + "@pytest.mark.parametrize('n', ['a 1', 'a 2'])\ndef test_cut(n): assert '1' in n\n"
    )
    listed = {
        "FAIL_TO_PASS": [f"{FILE}::test_{name}" for name in ("negative", "double")],
        "PASS_TO_PASS": [f"{FILE}::test_{name}" for name in ("add[one", "cut[a", "typo", "known")],
    }
    row = row_of(clone, test_patch=diff_to(clone, {FILE: tests}), **listed)
    _, [task] = imported(bench.path, clone, [row], requirements=["pytest==8.3.5"])
    lists = {
        k: [t.partition("_calc.py::test_")[2] for t in v]
        for k, v in task["test"][0].items()
        if "_" in k
    }
    assert lists == {
        "fail_to_pass": ["negative", "add[one"],
        "pass_to_pass": ["double", "cut[a 1]", "known"],
        "left_out": ["cut[a 2]", "typo"],
    }
    bench.packed().run("check", "lab", "--repeat=1")
    graded = bench.run("grade", "lab", *predict(bench, [("calc-1", row["patch"])])).json
    assert (graded["totals"]["reward_mean"], graded["summary"]["trimmed_tasks"]) == (1, 1)


def test_an_id_that_matches_no_test_is_named_before_any_agent_runs(bench, clone):
    # That another module cannot be imported yet is no excuse.
    test_patch = diff_to(clone, {FILE: TESTS, "tests/test_new.py": "from calc import triple\n"})
    listed = [f"{FILE}::test_typo", "tests/test_new.py::test_triple"]
    row = row_of(clone, test_patch=test_patch, PASS_TO_PASS=listed, patch=None)
    imported(bench.path, clone, [row], requirements=["pytest==8.3.5"])
    [entry] = bench.packed().evaluate(*sh("true"), code=1)["episodes"]
    assert entry["error"].endswith(f"matches no test: {FILE}::test_typo")
    assert bench.object(entry["episode_id"])["trace_id"] is None


def test_a_task_whose_tests_cannot_run_with_its_own_patch_has_no_score(bench, clone):
    row = row_of(clone, test_patch=diff_to(clone, {FILE: f"import not_installed\n{TESTS}"}))
    imported(bench.path, clone, [row], requirements=["pytest==8.3.5"])
    said = (
        bench.packed().run("grade", "lab", *predict(bench, [("calc-1", row["patch"])]), code=1).err
    )
    assert "[SOLUTION_FAILS]" in said and "not_installed" in said


def test_unusable_rows_are_left_out_with_the_reason_and_the_clone_is_only_read(bench, clone):
    faults = {
        "add --repo other/project=PATH": {"repo": "other/project"},
        "has no commit": {"base_commit": "f" * 40},
        "FAIL_TO_PASS is empty": {"FAIL_TO_PASS": "[]"},
        "its patch does not apply": {"patch": "not a diff"},
        "its test_patch does not apply": {
            "test_patch": "--- /dev/null\n+++ b/../../out\n@@ -0,0 +1 @@\n+x\n"
        },
        "give a test command": {"test_patch": ""},
    }
    good = row_of(clone, "../up", test_patch=diff_to(clone, {FILE: TESTS, "tests/é.bin": b"\0\1"}))
    rows = [good, *(good | {"instance_id": key} | keys for key, keys in faults.items())]
    before = read_tree(clone)
    result, [task] = imported(bench.path, clone, rows)
    assert read_tree(clone) == before
    assert [key for key in faults if key not in result.left_out[key]] == []
    assert read_tree(bench / "lab/hidden/up") == {
        FILE: (TESTS.encode(), False),
        "tests/é.bin": (b"\0\1", False),
    }
    assert task["test"][0]["run"] == ["python", "-m", "pytest", FILE]


def test_django_and_sympy_rows_get_their_own_runners(bench):
    sources = ["tests/runtests.py", "django/test/runner.py", "tests/auth/test_forms.py"]
    clone = new_clone(bench / "django", dict.fromkeys(sources, "\n"))
    keys = {
        "patch": diff_to(clone, {"django/test/runner.py": "fixed\n"}),
        "test_patch": diff_to(
            clone, {"tests/urls/tests.py": "new\n", "tests/urls/models.py": "x\n"}
        ),
        "FAIL_TO_PASS": ["A docstring.", "test_a (auth.test_forms.Forms.test_a)"],
    }
    _, [task] = imported(bench / "one", clone, [row_of(clone, **keys)])
    assert task["test"][0]["run"][1::2] == ["tests/runtests.py", "auth.test_forms"]
    assert task["test"][0]["run"][-1] == "urls.tests"
    assert task["protected"] == ["!django/test/runner.py"]

    clone = new_clone(bench / "sympy", dict.fromkeys(["bin/test", "sympy/__init__.py"], "\n"))
    row = row_of(clone, test_patch=diff_to(clone, {"sympy/core/tests/test_add.py": "new\n"}))
    _, [task] = imported(bench / "two", clone, [row])
    assert task["test"][0]["run"][1::4] == ["bin/test", "sympy/core/tests/test_add.py"]
    _, [task] = imported(bench / "three", clone, [row], test_command=["./bin/test", "core"])
    assert task["test"][0]["run"] == ["python", "./bin/test", "core"]
    with pytest.raises(Refusal, match="no outcome for each"):
        imported(bench / "four", clone, [row], test_command=["make", "test"])


SAVED = {
    "array": lambda records: json.dumps(records, indent=2).encode(),
    "by id": lambda records: json.dumps({r["instance_id"]: r for r in records}).encode(),
    "BOM, CRLF and blank lines": lambda records: f"\n{as_lines(records)}".replace(
        "\n", "\r\n \r\n"
    ).encode("utf-8-sig"),
    "UTF-16": lambda records: as_lines(records).encode("utf-16"),
    "Parquet": lambda records: as_parquet(records),
}


def as_parquet(records):
    parquet.write_table(pyarrow.Table.from_pylist(records), sink := pyarrow.BufferOutputStream())
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize("form", SAVED)
def test_files_as_people_save_them_read_the_same(tmp_path, form):
    keys = dict.fromkeys(["repo", "base_commit", "problem_statement", "test_patch"], "é\u2028\r\n")
    keys |= {"FAIL_TO_PASS": '["a b"]', "PASS_TO_PASS": ["c"], "model_patch": "é\r\n"}
    write(tmp_path, {"saved": SAVED[form]([{"instance_id": name, **keys} for name in "xy"])})
    rows, predictions = read_rows(tmp_path / "saved"), read_predictions(tmp_path / "saved")
    assert [(r.instance_id, r.test_patch, r.fail_to_pass, r.pass_to_pass) for r in rows] == [
        (name, "é\u2028\r\n", ["a b"], ["c"]) for name in "xy"
    ]
    assert [(p.instance_id, p.diff) for p in predictions] == [(n, "é\r\n".encode()) for n in "xy"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no record"),
        ('{"instance_id": "a", "model_patch": ""}\n{oops', "line 2"),
        ('[{"instance_id": "a", "patch": "x"}]', "record 1.*`model_patch`"),
        (b'["\xe9"]', "not UTF-8"),
        (b"PAR1 and no more", "Parquet"),
        ("[" * 100_000, "recursion|Stack overflow"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, cause):
    write(tmp_path, {"bad": content})
    with pytest.raises(Refusal, match=f"PREDICTIONS_MALFORMED.*{cause}"):
        read_predictions(tmp_path / "bad")
