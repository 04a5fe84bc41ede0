"""A fault of the machine or the task is overcome or is an error. It is never kept as a 0."""

import contextlib
import http.server
import json
import os
import shutil
import threading

import pytest
from support import ANSWER, BROKEN, FIX, FIXED, processes_named, sh, wait_until

import traaviis
from traaviis import Agent, Harness

GRADED = '[[task]]\nname = "add"\nobjective = "Add."\nsubject = "repo"\nhidden = "hidden"\n{keys}\n[task.grader]\nscript = "test.sh"\n'


def unittest_lab(bench, body, keys=""):
    """`body` is a second test, which runs after the one that flips."""
    tests = f"import os, time, unittest\nfrom calc import add\nclass T(unittest.TestCase):\n    def test_add(self): self.assertEqual(add(2, 3), 5)\n    def test_more(self):\n        {body}\n"
    plan = f'[[task.test]]\nrun = ["python3", "-m", "unittest", "check"]\nfail_to_pass = ["check.T.test_add"]\n{keys}'
    task = (
        f'[[task]]\nname = "add"\nobjective = "Add."\nsubject = "repo"\nhidden = "hidden"\n{plan}'
    )
    bench.write({"lab/env.toml": task, "lab/repo/calc.py": BROKEN, "lab/hidden/check.py": tests})
    return bench


def grader_lab(bench, script, keys=""):
    bench.write(
        {
            "lab/env.toml": GRADED.format(keys=keys),
            "lab/repo/calc.py": BROKEN,
            "lab/hidden/test.sh": script,
        }
    )
    return bench


def records(bench, name):
    return bench.run("show", name, "--json").json["records"]


@contextlib.contextmanager
def paused(bench, word, *arguments):
    """Start an evaluation, and yield while it runs `sleep WORD`."""
    with bench.start("eval", "lab", "--name=hit", *arguments) as run:
        wait_until(lambda: processes_named(word))
        yield
        run.communicate()


def test_a_cache_deleted_during_the_tests_is_overcome(bench):
    word, bench.env["TRVS_CACHE_DIR"] = f"0.71{os.getpid()}", str(bench / "cache")
    unittest_lab(bench, f"add(1, 1) and os.system('sleep {word}'); open('table').close()")
    bench.write({"lab/repo/table": ""})
    with paused(bench.packed(), word, *sh(FIX)):
        shutil.rmtree(bench / "cache", ignore_errors=True)
    assert [each["reward"] for each in records(bench, "hit")] == [1]


def test_an_agent_that_fails_while_its_workspace_is_deleted_gets_no_score(bench):
    word, bench.env["TRVS_CACHE_DIR"] = f"0.72{os.getpid()}", str(bench / "cache")
    with paused(unittest_lab(bench, "pass").packed(), word, *sh(f"sleep {word}; {FIX}")):
        shutil.rmtree(bench / "cache", ignore_errors=True)
    assert [each["status"] for each in records(bench, "hit")] == ["error"]


def test_far_more_jobs_than_cores_give_no_zero(bench):
    unittest_lab(
        bench, "while add(1, 1) and time.process_time() < 0.3: pass", "timeout = 1.5"
    ).pack()
    bench.prefix = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    entries = bench.evaluate("-j8", "--repeat=8", *sh(FIX), code=None)["episodes"]
    assert {each["reward"] for each in entries} - {None} == {1}


def test_a_changed_machine_is_an_error_and_the_kept_change_is_scored_later(bench, store):
    """Both tests need a service of the host, which fails once the agent has run."""
    service, calls = bench / "service", bench / "calls"
    service.touch()
    unittest_lab(bench, f"open({str(service)!r}).close()")
    bench.write(
        {"lab/repo/calc.py": BROKEN.replace("return", f"open({str(service)!r}).close(); return")}
    )
    agent = Agent(sh(f"echo >> '{calls}'; rm '{service}'; {FIX}")[1:])
    environment = traaviis.pack(store, bench / "lab")

    def evaluate(**options):
        with Harness(store, traaviis.Confinement(trusted_local=True)) as harness:
            return traaviis.evaluate(harness, environment, agent, name="run", retries=1, **options)

    [entry] = evaluate().index["episodes"]
    assert (entry["reward"], entry["error"][:19]) == (None, "[MACHINE_DISTURBED]")
    bench.run("verify-episode", entry["episode_id"], code=2)
    service.touch()
    [entry] = evaluate(rerun=["errors"]).index["episodes"]
    assert (entry["reward"], calls.read_text()) == (1, "\n")
    assert len(records(bench, "run")[0]["retries"]) == 1


def test_a_test_that_flips_by_itself_is_not_required(bench):
    """It passes on the baseline and on the first control, and at no other time."""
    count = bench / "count"
    body = f"open({str(count)!r}, 'a').write('x'); assert os.path.getsize({str(count)!r}) in (1, 5)"
    assert unittest_lab(bench, body).packed().episode(FIX, "--trusted-local")["reward"] == 1


def test_a_change_cannot_pass_its_failure_off_as_the_machines(bench):
    unittest_lab(bench, "pass").pack()
    noise = "import os; print('No space left on device', flush=True); os.kill(os.getpid(), 9)"
    receipt = bench.episode(f'{FIX}; echo "{noise}" >> calc.py')
    assert (receipt["reward"], receipt["status"]) == (0, "ok")


def test_an_agent_is_not_run_again_for_what_it_prints(bench):
    calls = []

    class Model(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            calls.append(self.path)
            self.send_response(204)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        host = f"localhost:{server.server_port}"
        agent = f"import urllib.request as r; r.urlopen('http://{host}/'); exit('Invalid cross-device link')"
        bench.shell_lab().packed().evaluate("--allow-host", host, "--agent", "python3", "-c", agent)
        server.shutdown()
    assert calls == ["/"]


def test_tasks_that_differ_only_in_their_variables_have_their_own_baselines(bench):
    grader_lab(bench, "echo $FLOOR > /logs/verifier/reward.txt")
    tasks = (
        GRADED.format(keys=f'environment = {{ FLOOR = "{n}" }}').replace('"add"', f'"t{n}"')
        for n in (0, 0.5)
    )
    bench.write({"lab/env.toml": "".join(tasks)})
    entries = bench.packed().evaluate("--agent", "true")["episodes"]
    assert {each["name"]: each["reward"] for each in entries} == {"t0": 0, "t0.5": 0.5}


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("(absent-checker && echo 1 || echo 0) > /logs/verifier/reward.txt", "absent-checker"),
        ("#!/usr/bin/env absent-shell", "absent-shell"),
        ("if then", "wrote no reward"),
        ("echo 100 > /logs/verifier/reward.txt", "from 0 to 1"),
        ("echo 1 > /logs/verifier/reward.txt", "nothing to fix"),
    ],
)
def test_a_grader_that_cannot_judge_the_unchanged_subject_is_the_tasks_fault(bench, script, cause):
    [entry] = grader_lab(bench, script).packed().evaluate(*sh(FIX), code=1)["episodes"]
    assert entry["reward"] is None and cause in entry["error"]


def test_a_grader_may_say_no_by_stopping(bench):
    grader_lab(bench, "set -e; grep 'a + b' calc.py; echo 1 > /logs/verifier/reward.txt").pack()
    assert [bench.episode(script)["reward"] for script in (FIX, "echo >> calc.py")] == [1, 0]


def test_a_task_with_nothing_to_fix_is_refused_before_any_agent(bench):
    receipt = bench.pytest_lab({"repo/calc.py": FIXED}, test="").packed().episode("touch x", code=2)
    assert receipt["trace_id"] is None and "nothing to fix" in bench.evidence(receipt)["reason"]
    bench.run("verify-episode", receipt["episode_id"])


def test_where_tests_never_import_the_solution_is_the_control(bench):
    test = "import forgotten\ndef test_add(): pass\n"
    [entry] = (
        bench.pytest_lab({"hidden/tests/test_add.py": test})
        .packed()
        .evaluate(*sh(FIX), code=1)["episodes"]
    )
    assert entry["reward"] is None and "own solution" in entry["error"]
    bench.write({"lab/solution/forgotten.py": ""})
    assert bench.packed().episode(FIX)["reward"] == 0


@pytest.mark.parametrize("answer", ["true", "git add x; git diff HEAD > candidate.patch"])
def test_an_episode_whose_change_is_not_its_traces_does_not_close(bench, answer):
    receipt, other = (
        bench.shell_lab().packed().episode(f"{ANSWER}; echo {n} > x; {answer}") for n in (1, 2)
    )
    receipt["outputs"]["patch_id"] = other["outputs"]["patch_id"]
    del receipt["episode_id"]
    forged = bench.run(
        "hash-object", "-wt", "episode", "--stdin", stdin=json.dumps(receipt).encode()
    )
    assert "the trace" in bench.run("verify-episode", forged.out.strip(), code=1).out
