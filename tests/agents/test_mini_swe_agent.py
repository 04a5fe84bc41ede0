"""The real mini-swe-agent, from its own virtual environment, on a real bug."""

import json
import os
import subprocess
import sys

import pytest
from model_server import chat_that_runs, serving
from support import built_once
from uv import find_uv_bin

from traaviis.runs.records import read_records

TASK = "repairs/humanize-4.12.0-4.12.1"
MEND = """sed -i '/else/s/{bytes_}/{int(bytes_)}/g' src/humanize/filesize.py"""
SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


@pytest.fixture
def with_mini(bench, corpus, shared_cache):
    home = shared_cache.with_name("mini")
    with built_once(home) as folder:
        if folder:
            uv = find_uv_bin()
            subprocess.run([uv, "venv", "-q", "-p", sys.executable, folder], check=True)
            subprocess.run(
                [uv, "pip", "install", "-q", "-p", folder, "mini-swe-agent==2.4.6"], check=True
            )
    # As pipx leaves it: a link on PATH, into the environment.
    (bench / "bin").mkdir()
    (bench / "bin/mini").symlink_to(home / "bin/mini")
    bench.env["PATH"] = f"{bench / 'bin'}:{os.environ['PATH']}"
    bench.run("open-environment", corpus / "pkg")
    return bench


def test_it_fixes_a_corpus_bug_with_its_scripted_model(with_mini, store):
    outputs = [
        {"role": "assistant", "content": "ok", "extra": {"actions": [{"command": c}]}}
        for c in (MEND, SUBMIT)
    ]
    with_mini.write({"script.yaml": json.dumps({"model": {"outputs": outputs}})})
    scripted = ["--agent", "--model-class", "deterministic", "-c", "mini.yaml", "-c", "script.yaml"]
    receipt = with_mini.run(
        "eval-one", TASK, "--name=a", "--preset=mini-swe-agent", "--model=x", *scripted
    ).json
    assert (receipt["reward"], receipt["execution_facts"]["agent_process"]["exit_code"]) == (1, 0)
    assert receipt["execution_facts"]["sandbox"]["network"] == "none"
    [record] = read_records(store, "evals/a")
    assert (
        store.document(record.files["agent/transcript.json"])["info"]["exit_status"] == "Submitted"
    )


def test_it_reaches_its_model_and_nothing_else(with_mini, store):
    key = "sk-mock-0123456789"
    with serving() as other:
        stray = f"python -c 'import urllib.request as u; u.urlopen(\"http://127.0.0.1:{other.port}\")'; echo $OPENAI_API_KEY"
        with serving(chat_that_runs([stray, MEND, SUBMIT])) as model:
            settings = {
                "OPENAI_API_KEY": key,
                "OPENAI_API_BASE": f"http://127.0.0.1:{model.port}/v1",
            }
            receipt = with_mini.run(
                "eval-one",
                TASK,
                "--name=a",
                "--preset=mini-swe-agent",
                "--model=openai/mock",
                env=settings,
            ).json
    assert receipt["reward"] == 1
    assert receipt["execution_facts"]["sandbox"]["allowed_hosts"] == [f"127.0.0.1:{model.port}"]
    assert [request["headers"]["Authorization"] for request in model.requests] == [
        f"Bearer {key}"
    ] * 3
    assert other.requests == []
    [record] = read_records(store, "evals/a")
    transcript = store.read(record.files["agent/transcript.json"]).decode()
    assert "Connection refused" in transcript
    assert key not in transcript
    assert (record.usage["input_tokens"], record.usage["output_tokens"]) == (300, 30)
