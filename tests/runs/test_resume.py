"""A stopped run loses nothing, repeats nothing, and mixes nothing in."""

import json
import random
import signal
import time

import pytest
from porcelain.test_batch import candidate_set
from support import ANSWER, sh, wait_until

from traaviis.objects import refs
from traaviis.runs.records import RECORD_NOTES

# Its notes differ at each run, so an attempt that ran twice can be told.
AGENT = f"cat /proc/sys/kernel/random/uuid > $TRVS_NOTES/id; sleep 0.03; grep -q '\"[abc]\"' $TRVS_TASK && {ANSWER}; true"


def kept(store):
    return {
        (ref, label): note
        for ref in refs.listing(store, "evals/broken")
        for label, note in refs.notes(store, ref, RECORD_NOTES).items()
    }


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("verb", ["eval", "batch"])
def test_a_run_killed_again_and_again_equals_an_unbroken_one(bench, store, verb, seed):
    chance = random.Random(seed)
    listed = candidate_set(**{key: ["sh", "-c", AGENT, key] for key in "wxyz"})
    bench.shell_lab(*"abcdef").packed().write({"set.json": json.dumps(listed)})
    rest = ["--repeat=4", *sh(AGENT)] if verb == "eval" else ["--candidates=set.json"]

    def line(name):
        return [
            verb,
            "lab",
            "--json",
            "-j2",
            "--resume",
            f"--name={name}",
            f"--output={name}",
            *rest,
        ]

    seen = {}
    for _ in range(3):
        with bench.start(*line("broken")) as process:
            wanted = len(seen) + chance.randint(0, 4)
            wait_until(lambda wanted=wanted: len(kept(store)) >= wanted)
            time.sleep(chance.uniform(0, 0.04))
            process.kill()
        assert kept(store).items() >= seen.items()
        seen = kept(store)
    # A commit that the kill cut short may show only once another process has opened the store.
    listed_runs, seen = bench.run("log").out, kept(store)
    assert 0 < len(seen) < 24
    assert f"unfinished, {len(seen)} of 24 kept" in listed_runs
    resumed = bench.run(*line("broken"))
    assert kept(store).items() >= seen.items()
    assert resumed.raw == bench.run(*line("unbroken")).raw
    bench.run(
        "verify-episode", *(place.parent for place in (bench / "broken").rglob("receipt.json"))
    )


def test_ctrl_c_stops_cleanly_and_says_how_to_go_on(bench, store):
    line = ["eval", "lab", "--name=broken", "--repeat=30", "-j2", *sh(AGENT)]
    with bench.shell_lab("a").packed().start(*line) as process:
        wait_until(lambda: kept(store))
        process.send_signal(signal.SIGINT)
        assert b"--resume --name broken" in process.communicate()[1]
    assert process.returncode == 130
    assert bench.object("evals/broken")["totals"]["ok"] == len(kept(store)) < 30
    assert bench.evaluate("--resume", *line[3:])["totals"]["reward_sum"] == 30
    assert len(kept(store)) == 30


def test_a_running_name_cannot_be_resumed(bench, store):
    line = ["eval", "lab", "--resume", "--name=a", *sh("sleep 60")]
    with bench.shell_lab().packed().start(*line) as process:
        wait_until(lambda: refs.read(store, "evals/a"))
        bench.refuses("RUN_BUSY", *line)
        process.terminate()


@pytest.mark.parametrize(
    ("change", "options", "named"),
    [
        (lambda bench: bench.write({"agent.sh": "true"}), [], "agent's file"),
        (lambda bench: bench.shell_lab(files={"more": ""}).pack(), [], "environment"),
        (lambda bench: None, ["--repeat=2"], "repeats"),
        (lambda bench: None, ["--env=MODEL=other"], "agent's access"),
        (lambda bench: None, ["--trusted-local"], "sandbox"),
        (lambda bench: None, ["--agent-command=sh -x agent.sh"], "agent's command"),
    ],
)
def test_anything_changed_under_the_same_name_is_refused(bench, change, options, named):
    bench.shell_lab().packed().write({"agent.sh": ANSWER})
    before = bench.evaluate("--name=a", "--agent-command=sh agent.sh")
    change(bench)
    result = bench.refuses(
        "RESUME_MISMATCH",
        "eval",
        "lab",
        "--name=a",
        "--resume",
        "--agent-command=sh agent.sh",
        *options,
    )
    assert named in result.err
    assert bench.object("evals/a") == before


def test_just_the_crashed_agents_can_run_again(bench, store):
    script = f"date +%N > $TRVS_NOTES/id; grep -q '\"a\"' $TRVS_TASK || test $API = up || exit 1; {ANSWER}"
    line = ["--name=broken", "--pass-env=API", *sh(script)]
    assert (
        bench.shell_lab(*"abc").packed().evaluate(*line, env={"API": "down"})["summary"]["crashes"]
        == 2
    )
    before = kept(store)
    assert bench.evaluate("--rerun=errors", *line, env={"API": "up"})["summary"]["crashes"] == 2
    assert bench.evaluate("--rerun=crashes", *line, env={"API": "up"})["totals"]["reward_mean"] == 1
    assert len(kept(store).items() & before.items()) == 1


def test_just_the_errors_can_run_again(bench):
    text = (bench.shell_lab() / "lab/env.toml").read_text().replace('["sh"', '["late-shell"')
    bench.write({"lab/env.toml": text, "bin/late-shell": '#!/bin/sh\nexec sh "$@"'})
    path = {"PATH": f"{bench / 'bin'}:/usr/bin:/bin"}
    assert (
        bench.packed().evaluate("--name=a", *sh(ANSWER), env=path, code=1)["totals"]["error"] == 1
    )
    (bench / "bin/late-shell").chmod(0o755)
    bench.evaluate("--name=a", "--resume", *sh(ANSWER), env=path, code=1)
    assert (
        bench.evaluate("--name=a", "--rerun=errors", *sh(ANSWER), env=path)["totals"]["reward_mean"]
        == 1
    )
