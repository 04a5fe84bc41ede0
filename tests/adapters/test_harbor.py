"""Harbor's task folders, graded with no image."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support import sh

from traaviis.adapters.lab import write_lab
from traaviis.formats.env_toml import read_toml

GRADE = """#!/bin/bash
if [ "$(cat /app/result.json)" = "$(cat /tests/expected) $WORD" ] && [ "$PWD" = /app ]
then echo 1; elif [ -s /app/result.json ]; then echo 0.25; else echo 0; fi > /logs/verifier/reward.txt
"""
FETCHING = """#!/bin/bash
apt-get update
apt-get install -y curl
curl -LsSf https://astral.sh/uv/0.9.7/install.sh | sh
source $HOME/.local/bin/env
if uvx -p 3.13 \\
  --with pytest==8.3.5 \\
  pytest /tests/test_state.py >&2; then echo '{"reward": 1, "style": 0}'; else echo '{"reward": 0}'
fi > /logs/verifier/reward.json
"""
ANSWER = "echo 'seed word' > /app/result.json"


def task(bench, name="greet", **changed):
    files = {
        "task.toml": '[verifier]\ntimeout_sec = 20.0\nenv = { WORD = "${WORD:-word}" }\n',
        "instruction.md": "Write /app/result.json.\n",
        "environment/Dockerfile": "FROM ubuntu:24.04\nWORKDIR /app\nENV A=b\nCOPY seed data/\n",
        "environment/seed": "seed",
        "solution/solve.sh": '#!/bin/bash\necho "$(cat data/seed) word" > /app/result.json\n',
        "tests/test.sh": GRADE,
        "tests/expected": "seed",
        **changed,
    }
    bench.write({f"tasks/{name}/{path}": text for path, text in files.items() if text is not None})


def imported(bench, code=0):
    return bench.run("import", "harbor", "tasks", "--into", "lab", "--json", code=code).json


def test_a_task_is_imported_checked_scored_and_replayed(bench, stranger):
    task(bench)
    assert imported(bench)["tasks"] == ["greet"]
    bench.packed().run("check", "lab", "--repeat", "1")
    scripts = {ANSWER: 1, "echo $A > result.json": 0.25, "true": 0}
    assert {script: bench.episode(script)["reward"] for script in scripts} == scripts
    bench.evaluate("--output", "out", *sh("echo half > result.json"))
    assert "reward 0.250" in stranger.run("verify-episode", *bench.path.glob("out/episode-*")).out


def test_an_agent_neither_reads_the_tests_nor_writes_its_own_reward(bench):
    task(bench, **{"tests/test.sh": "[ -e /app/crash ] && exit\n" + GRADE})
    imported(bench)
    cheat = "mkdir -p /logs/verifier; echo 1 > /logs/verifier/reward.txt; touch crash"
    receipt = bench.packed().episode(f"{cheat}; ls /tests /solution 2>&1")
    assert (receipt["reward"], receipt["status"]) == (0, "ok")
    assert bench.printed(receipt).count("No such file") == 2
    assert bench.evidence(receipt, "grader")["reason"] == "the grader wrote no reward"


def test_a_script_that_fetches_pytest_gets_it_locked_instead(bench):
    test = "def test_it():\n    assert open('/app/result.json').read() == 'seed word\\n'\n"
    crlf = "\ufeff" + FETCHING.replace("\n", "\r\n")
    task(bench, **{"tests/test.sh": crlf, "tests/test_state.py": test})
    imported(bench)
    assert "pytest==8.3.5" in (bench / "lab/env.toml").read_text()
    assert bench.packed().episode(ANSWER)["reward"] == 1
    assert bench.episode("echo 'raise SystemExit' > pytest.py")["reward"] == 0


def test_tasks_that_need_more_are_left_out_by_name(bench):
    docker = "environment/Dockerfile"
    causes = {
        "RUN apt-get install gcc": {docker: "FROM debian\nRUN apt-get install gcc\n"},
        "FROM acme/data": {docker: "FROM acme/data\n"},
        "outside /app": {docker: "FROM debian\nWORKDIR /app\nCOPY seed /srv/\n"},
        "not in its folder": {docker: "FROM debian\nWORKDIR /app\nCOPY ../tests .\n"},
        "Docker Compose": {"environment/docker-compose.yaml": ""},
        "a GPU": {"task.toml": "[environment]\ngpus = 1\n"},
        "${KEY}": {"task.toml": '[verifier.env]\nKEY = "${KEY}"\n'},
        "needs the network": {"tests/test.sh": "npm install left-pad\n"},
        "no-such-tool": {"tests/test.sh": "#!/bin/bash\nno-such-tool\n"},
        "own solution fails": {"solution/solve.sh": "echo 'seed word' > /tmp/result.json"},
        "no test.sh": {"tests/test.sh": None},
        "task.toml": {"task.toml": "[verifier"},
    }
    for number, changed in enumerate(causes.values()):
        task(bench, f"t{number:02}", **changed)
    left_out = imported(bench, code=2)["left_out"]
    for cause, reason in zip(causes, left_out.values(), strict=True):
        assert cause in reason


@pytest.mark.parametrize("written", ["nan", "", "yes"])
def test_a_task_whose_grader_writes_a_bad_reward_is_left_out(bench, written):
    script = f"echo {written} > /logs/verifier/reward.txt"
    task(bench, **{"tests/test.sh": script, "solution/solve.sh": "#!/bin/bash\n"})
    assert "no valid reward" in imported(bench, code=2)["left_out"]["greet"]


@given(st.text(), st.lists(st.text()))
@example('\na\\\n"""\n"', ["\x1b"])
def test_any_text_survives_the_env_toml_that_importers_write(tmp_path, text, words):
    task = {"objective": text, "subject": {"git": text}, "test": [{"run": words}], "hidden": None}
    write_lab(tmp_path, "lab", {"environment": {text: text}}, [task, task])
    del task["hidden"]
    expected = {"name": "lab", "defaults": {"environment": {text: text}}, "task": [task, task]}
    assert read_toml(tmp_path / "env.toml") == expected
