"""Nothing outlives a run, limits hold, and strange outputs fail without stopping anything."""

import os
import random
import signal
import subprocess
import time

import pytest
from support import ANSWER, processes_named, sh, wait_until

ALL_SIGNALS = "reward = { tests = 1, patch = 1, citations = 1, finding_completeness = 1 }"


@pytest.fixture
def mark():
    """A duration for `sleep` that tells this test's processes from all others."""
    return f"300.{random.SystemRandom().randrange(10**9)}"


def escapees(mark):
    return (
        f"trap '' TERM INT HUP; setsid sleep {mark} & (nohup setsid sleep {mark} &) >/dev/null 2>&1"
    )


@pytest.mark.parametrize("ending", ["exit", "sleep 300"])
def test_no_descendant_outlives_an_exit_or_a_timeout(bench, mark, ending):
    bench.shell_lab(extra="timeout = 1").packed().episode(f"{escapees(mark)}; sleep 0.2; {ending}")
    assert processes_named(mark) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_descendant_outlives_trvs_and_no_waiting_agent_starts(bench, mark, number):
    agent = sh(f"{escapees(mark)}; exec sleep {mark}")
    with bench.shell_lab().packed().start("eval", "lab", "-j2", "--repeat=9", *agent) as process:
        wait_until(lambda: len(processes_named(mark)) == 6)
        process.send_signal(number)
        assert b"Traceback" not in process.communicate(timeout=30)[1]
    time.sleep(0.3)
    wait_until(lambda: not processes_named(mark), 10)
    assert process.returncode == (-9 if number == signal.SIGKILL else 130)


def test_a_gigabyte_of_output_leaves_memory_flat(bench):
    def peak_megabytes(size):
        agent = sh(f"head -c {size} /dev/zero; head -c {size} /dev/zero >&2; {ANSWER}")
        process = bench.start(
            "eval", "lab", "--name", size, *agent, stdout=subprocess.DEVNULL, stderr=None
        )
        usage = os.wait4(process.pid, 0)[2]
        process.returncode = 0
        assert bench.object(f"evals/{size}")["totals"]["reward_mean"] == 1
        return usage.ru_maxrss / 1024

    bench.shell_lab().pack()
    assert peak_megabytes("1G") < peak_megabytes("8M") + 20


# Each stops by itself, well past its limit and well short of harming the machine.
GREEDY = {
    "one process's memory": (
        "--memory=64M",
        "head -c 400M /dev/zero | tail | sleep 5",
        "memory_limit",
    ),
    "many processes' memory": (
        "--memory=100M",
        "for i in 1 2 3 4 5 6; do head -c 50M /dev/zero | tail | sleep 5 & done; wait",
        "memory_limit",
    ),
    "processes": ("--processes=20", "for i in $(seq 30); do sleep 5 & done; wait", "process_limit"),
    "many files": (
        "--disk=16M",
        "for i in $(seq 9); do head -c 9M /dev/zero > f$i; done; sleep 5",
        "disk_limit",
    ),
    "empty files": ("--disk=4M", "seq 3000 | xargs touch; sleep 5", "disk_limit"),
    "notes": (
        "--disk=16M",
        "cd $TRVS_NOTES; for i in 1 2 3; do head -c 9M /dev/zero > $i; done; sleep 5",
        "disk_limit",
    ),
    "shared memory": (
        "--disk=16M",
        "for i in 1 2 3; do head -c 9M /dev/zero > /dev/shm/$i; done; sleep 5",
        "disk_limit",
    ),
    "deleted files": (
        "--disk=16M",
        "exec 3>a 4>b; rm a b; head -c 12M /dev/zero >&3; head -c 12M /dev/zero >&4; sleep 5",
        "disk_limit",
    ),
}


@pytest.mark.parametrize("greed", GREEDY)
@pytest.mark.parametrize("who", ["as is", "ordinary user"])
def test_limits_hold_and_the_agent_is_scored_on_what_it_left(bench, ordinary_user, who, greed):
    limit, script, termination = GREEDY[greed]
    user = bench if who == "as is" else ordinary_user
    receipt = user.shell_lab().packed().episode(f"{script}; {ANSWER}", limit)
    assert receipt["execution_facts"]["agent_process"]["termination"] == termination
    assert (receipt["status"], receipt["reward"]) == ("ok", 0)


def test_one_file_and_the_temporary_folder_are_held_at_once(either_workspace):
    script = "head -c 40M /dev/zero > /tmp/a; head -c 40M /dev/zero > /tmp/b; cat /tmp/? | wc -c; rm /tmp/?"
    bench = either_workspace.shell_lab().packed()
    assert int(bench.printed(bench.episode(script, "--disk=16M")) or 0) <= 16 << 20
    assert bench.episode("head -c 40M /dev/zero > big && " + ANSWER, "--disk=16M")["reward"] == 0


def test_tests_that_pass_a_limit_fail(bench):
    text = (
        (bench.shell_lab() / "lab/env.toml")
        .read_text()
        .replace("grep -q yes answer.txt", 'eval \\"$(cat answer.txt)\\"')
    )
    bench.write({"lab/env.toml": text, "lab/repo/answer.txt": "false"})
    receipt = bench.packed().episode(
        f"echo '{GREEDY['processes'][1]}' > answer.txt", "--processes=20"
    )
    assert (receipt["reward"], bench.evidence(receipt)["reason"]) == (
        0,
        "the tests passed the process limit",
    )


def test_the_system_and_the_kernels_settings_are_read_only(bench):
    places = "/usr /usr/bin /etc /etc/passwd /proc/sys/kernel/core_pattern /proc/sysrq-trigger"
    receipt = (
        bench.shell_lab()
        .packed()
        .episode(f"for p in {places} /workspace; do test -w $p && echo $p; done; ls /etc/shadow")
    )
    assert bench.printed(receipt) == "/workspace\n"


STRANGE = {
    "a pipe": "mkfifo {}",
    "a link": 'ln -s "$0" {}',
    "a folder": "mkdir {}",
    "huge": "truncate -s 1G {}",
    "deeply nested": "yes '[' | head -c 500000 | tr -d '\\n' | sed 's/^/{{\"finding\":/' > {}",
    "not UTF-8": 'printf \'{{"finding":"\\377"}}\' > {}',
    "a lone surrogate": 'printf %s \'{{"finding":{{"summary":"\\ud800"}}}}\' > {}',
}


@pytest.mark.parametrize("kind", STRANGE)
def test_a_strange_output_fails_its_verifier_and_is_never_followed(either_workspace, kind):
    bench = either_workspace.shell_lab(extra=ALL_SIGNALS).packed()
    citation = '{"path": "answer.txt", "start_line": 1, "end_line": 1, "quote": "no"}'
    good = f'{{"finding": {{"summary": "s", "citations": [{citation}]}}}}'
    bench.write(
        {
            "host/result.json": good,
            "host/candidate.patch": "--- a/answer.txt\n+++ b/answer.txt\n@@ -1 +1 @@\n-no\n+yes\n",
        }
    )
    for output, failing in (
        ("result.json", "citations finding_completeness"),
        ("candidate.patch", "patch tests"),
    ):
        strange = STRANGE[kind].format(output).replace('"$0"', f"'{bench / 'host' / output}'")
        receipt = bench.episode(f"{ANSWER}; echo '{good}' > result.json; rm -f {output}; {strange}")
        assert [
            name for name, state in sorted(receipt["verification"].items()) if state == "fail"
        ] == failing.split()
    bench.run("verify-episode", receipt["episode_id"])


def test_a_tree_deeper_than_any_path_stops_nothing(either_workspace):
    dig = 'python3 -c \'import os\nfor _ in range(3000): os.mkdir("d"); os.chdir("d")\nopen("f", "w")\''
    bench = either_workspace.shell_lab().packed()
    index = bench.evaluate(
        "-j1", "--repeat=2", *sh(f"{ANSWER}; {dig}; cd $TRVS_NOTES; {dig}; mkfifo p; ln -s / l")
    )
    assert index["totals"]["reward_sum"] == 2
