"""Test plans under real pytest and unittest: baselines, per-test outcomes, and blame."""

import json

import pytest
from support import ANSWER, BROKEN, FIX, FIXED, sh

import traaviis
from traaviis import Agent, Harness

ADD, ZERO = "tests/test_add.py::test_add", "tests/test_zero.py::test_zero"


def test_real_pytest_gives_per_test_outcomes_that_repeat_and_replay(bench, stranger):
    task = bench.pytest_lab().pack()["tasks"]["add"]
    receipt = bench.episode(FIX, "--output", "out")
    assert receipt == bench.episode(FIX)
    detail = bench.evidence(receipt)
    [before], [after] = detail["baseline"], detail["patched"]
    assert (before["exit_code"], before["expected_exit_codes"]) == (1, [1])
    assert (after["exit_code"], after["expected_exit_codes"]) == (0, [0])
    assert before["tests"] == {ADD: "failed", ZERO: "passed"}
    assert after["tests"] == {ADD: "passed", ZERO: "passed"}
    stranger.run("verify-episode", bench / "out" / receipt["episode_id"])

    python = receipt["execution_facts"]["toolchain"]["resolved"]["python"]
    assert python["version"].startswith("Python 3.")
    assert python["executable_digest"] not in json.dumps(bench.object(task))


def test_a_fix_that_breaks_a_passing_test_fails_and_names_it(bench):
    bench.pytest_lab(test=f'fail_to_pass = ["{ADD}"]').pack()
    receipt = bench.episode("echo 'def add(a, b): return 5' > calc.py")
    assert (receipt["reward"], bench.evidence(receipt)["unmet"]) == (0, {ZERO: "failed"})


def test_with_fail_to_pass_other_failures_and_exit_codes_do_not_count(bench):
    always = {
        "repo/tests/test_a.py": "def test_never(): assert 0",
        "repo/tests/test_b.py": "import no",
    }
    bench.pytest_lab(always, test=f'fail_to_pass = ["{ADD}"]', args=["-x"]).pack()
    receipt = bench.episode(FIX)
    [after] = bench.evidence(receipt)["patched"]
    assert (receipt["reward"], after["exit_code"], after["expected_exit_codes"]) == (1, 1, None)


@pytest.mark.parametrize("importer", ["test_new.py", "conftest.py"])
def test_what_the_baseline_cannot_collect_must_all_pass_afterwards(bench, importer):
    tests = "import calc\ndef test_one(): assert calc.double(1) == 2\ndef test_two(): assert calc.double(2) == 4\n"
    files = {"hidden/tests/test_new.py": tests, "repo/calc.py": FIXED}
    files[f"hidden/tests/{importer}"] = "from calc import double\n" + tests * (
        importer != "conftest.py"
    )
    bench.pytest_lab(files).pack()
    rewards = [
        bench.episode(f"echo '{source}' >> calc.py")["reward"]
        for source in (
            "def double(x): return 2 * x",
            "def double(x): return 2",
            "# nothing",
            'import pytest; pytest.skip("", allow_module_level=True)',
        )
    ]
    assert rewards == [1, 0, 0, 0]


@pytest.mark.parametrize(
    ("test", "reason"),
    [
        ("", "the exit code is 1"),
        (f'fail_to_pass = ["{ZERO}"]', "passes already"),
        ('fail_to_pass = ["tests/test_add.py::test_typo"]', "matches no test"),
        (f'baseline = [1]\npass_to_pass = ["{ADD}"]', "does not pass"),
    ],
)
def test_a_baseline_miss_is_an_error_before_any_agent(bench, test, reason):
    receipt = bench.pytest_lab(test=test).packed().episode(FIX, code=2)
    assert (receipt["verification"], receipt["trace_id"]) == ({"tests": "error"}, None)
    assert reason in bench.evidence(receipt)["reason"]


def test_a_malformed_plan_is_an_error(bench):
    task = bench.object(bench.shell_lab().pack()["tasks"]["one"]) | {"test_plan": {"commands": 3}}
    written = bench.run("hash-object", "-wt", "task", "--stdin", stdin=json.dumps(task).encode())
    receipt = bench.run("eval-one", written.out.strip(), *sh(ANSWER), code=2).json
    assert (receipt["status"], receipt["reward"]) == ("error", None)


@pytest.mark.parametrize("runner", ["pytest", "nose"])
def test_a_missing_runner_is_an_error_and_never_a_failing_baseline(bench, runner):
    text = (bench.pytest_lab() / "lab/env.toml").read_text()
    text = text.replace("pytest==8.3.5", "iniconfig").replace('"pytest"', f'"{runner}"')
    bench.write({"lab/env.toml": text})
    [entry] = bench.packed().evaluate(*sh(FIX), code=1)["episodes"]
    assert entry["status"] == "error"
    assert f"No module named {runner}" in entry["error"]


@pytest.mark.parametrize("source", ["while True: pass", "import os; os.abort()"])
def test_patched_tests_that_hang_or_crash_fail_and_keep_no_outcomes(bench, source):
    bench.pytest_lab(test="baseline = [1]\ntimeout = 6").pack()
    receipt = bench.episode(f"{FIX}; echo '{source}' >> calc.py")
    assert (receipt["status"], receipt["reward"]) == ("ok", 0)
    assert "tests" not in bench.evidence(receipt)["patched"][0]


def test_deleting_the_folder_that_tests_run_in_fails(bench):
    bench.shell_lab(files={"sub/answer.txt": "no"})
    bench.write({"lab/env.toml": (bench / "lab/env.toml").read_text() + 'cwd = "sub"'})
    assert bench.packed().episode(f"cd sub; {ANSWER}")["reward"] == 1
    assert bench.episode("rm -r sub")["reward"] == 0


def test_the_baseline_is_judged_once_and_replay_does_not_trust_that(bench, store):
    log = bench / "baselines"
    script = f"grep -q yes answer.txt || {{ echo >> '{log}'; exit 1; }}"
    text = (bench.shell_lab() / "lab/env.toml").read_text()
    bench.write({"lab/env.toml": text.replace("grep -q yes answer.txt", script)})
    unconfined = traaviis.Confinement(trusted_local=True)
    for _ in range(2):
        with Harness(store, unconfined) as harness:
            environment = traaviis.pack(store, bench / "lab")
            index = traaviis.evaluate(harness, environment, Agent(sh(ANSWER)[1:]), repeat=4).index
    assert log.read_text() == "\n"
    [replay] = traaviis.verify_episodes([index["episodes"][0]["episode_id"]], store, unconfined)
    assert (replay.outcome, log.read_text()) == ("closed", "\n\n")


@pytest.mark.parametrize(
    "pins", ['"pytest==7.4.4"', '"pytest>=9"', '"pytest==8.3.5", "pytest-xdist"']
)
def test_other_pytest_releases_and_parallel_runs_give_the_same_outcomes(bench, pins):
    bench.pytest_lab(args=["-n2"] if "xdist" in pins else ["-k", "add or zero"])
    text = (bench / "lab/env.toml").read_text().replace('"pytest==8.3.5"', pins)
    bench.write({"lab/env.toml": text})
    receipt = bench.packed().episode(FIX)
    assert bench.evidence(receipt)["patched"][0]["tests"] == {ADD: "passed", ZERO: "passed"}
    assert receipt["reward"] == 1


def test_a_forgotten_requirement_is_named_and_warned_of_once(bench):
    bench.pytest_lab({"repo/calc.py": f"import left_out\n{BROKEN}"}).pack()
    done = bench.run("eval", "lab", "--repeat", 2, *sh(FIX))
    assert done.err.count("tests cannot import `left_out`") == 1
    receipt = bench.object(done.json["episodes"][0]["episode_id"])
    assert "no module named left_out" in bench.evidence(receipt)["reason"]
