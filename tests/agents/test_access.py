"""What an agent is given: variables, secrets, mounts and the network."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from model_server import serving
from support import ANSWER, read_tree, sh

from traaviis.agents.secrets import Secrets
from traaviis.agents.usage import usage_of
from traaviis.objects import ids
from traaviis.runs.records import read_records

SECRET = "sk-test-0123456789"

# Tries a port directly, then through the proxy as a plain request, then through a tunnel.
REACH = """
import http.client, os, sys, urllib.parse
proxy = urllib.parse.urlsplit(os.environ.get("HTTPS_PROXY", "//127.0.0.2:3128"))
for port in map(int, sys.argv[1:]):
    direct = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
    plain, tunnel = (http.client.HTTPConnection(proxy.hostname, proxy.port, timeout=5) for _ in "ab")
    tunnel.set_tunnel("127.0.0.1", port)
    for connection, target in ((direct, "/"), (plain, f"http://127.0.0.1:{port}/v1?a=1"), (tunnel, "/")):
        try:
            if connection is not direct and "HTTPS_PROXY" not in os.environ:
                raise OSError
            connection.request("POST", target, b"x" * 200000 if port == int(sys.argv[1]) else None)
            print(connection.getresponse().status, end=" ")
        except OSError:
            print("no", end=" ")
"""


@pytest.mark.parametrize(
    ("option", "reached", "network"),
    [
        ([], "no no no no no no ", "none"),
        (["--allow-host", "127.0.0.1:{}"], "200 200 200 no 403 no ", "allowlist"),
        (["--network"], "200 no no 200 no no ", "unrestricted"),
    ],
)
def test_an_agent_reaches_only_what_it_is_allowed(bench, option, reached, network):
    bench.shell_lab().packed().write({"reach.py": REACH})
    with serving() as model, serving() as other:
        options = [word.format(model.port) for word in option]
        receipt = bench.run(
            "eval-one", "lab", *options, "--agent", "python3", "reach.py", model.port, other.port
        ).json
    assert bench.printed(receipt) == reached
    assert receipt["execution_facts"]["sandbox"]["network"] == network
    assert len(model.requests) + len(other.requests) == reached.count("200")
    assert all(len(request["body"]) == 200_000 for request in model.requests)


@pytest.mark.parametrize("option", ["--network", "--allow-host=127.0.0.1:9"])
def test_tests_never_get_the_network_or_the_secrets(bench, option):
    closed = "test $(grep -c : /proc/net/dev) = 1 && test -z $KEY$HTTPS_PROXY && test $(wc -l < /proc/net/tcp) = 1 && grep -q yes"
    bench.shell_lab().edit_lab("grep -q yes", closed)
    assert (
        bench.packed().episode(ANSWER, option, "--pass-env=KEY", env={"KEY": SECRET})["reward"] == 1
    )


def test_an_agent_that_cannot_start_behind_the_proxy_is_an_error(bench):
    bench.shell_lab().packed().write({"agent": "#!/no/such/shell\n"})
    (bench / "agent").chmod(0o755)
    bench.refuses(
        "LAUNCH_FAILED", "eval-one", "lab", "--allow-host=127.0.0.1:9", "--agent", "./agent"
    )


@pytest.mark.parametrize("as_diff", [False, True])
def test_a_passed_secret_appears_in_no_object_note_or_export(bench, store, as_diff):
    escaped = "".join(f"\\\\u{ord(letter):04x}" for letter in SECRET)
    spill = (
        f"test $KEY = {SECRET} && {ANSWER}; echo $KEY $PLAIN | tee leak $TRVS_NOTES/$KEY.log /dev/stderr; touch $KEY; ln -s $KEY link;"
        f'(head -c 65530 /dev/zero; echo $KEY) > split; printf \'{{"finding":{{"summary":"{escaped}"}}}}\' > result.json;'
        "head -c 4194270 /dev/zero; echo $KEY; "
        + "git add leak; git add -u; git diff --cached > candidate.patch"
        * as_diff
    )
    options = ["--pass-env", "KEY", "--env", "PLAIN=not-a-secret", "--output", "out"]
    result = (
        bench.shell_lab().packed().run("eval-one", "lab", *options, *sh(spill), env={"KEY": SECRET})
    )
    assert result.json["reward"] == 1
    assert bench.printed(result.json).startswith("[secret] not-a-secret\n")
    assert result.json["execution_facts"]["sandbox"]["secrets"] == ["KEY"]
    everything = store.database.read(
        lambda tables: [ids.from_key(key) for key, _ in tables.scan("objects")]
    )
    kept = [store.read(oid) for oid in everything] + [
        data for data, _ in read_tree(bench / "out").values()
    ]
    assert not any(SECRET[:9].encode() in data for data in [*kept, result.raw, result.err.encode()])
    bench.run("verify-episode", result.json["episode_id"])


@given(
    st.lists(st.sampled_from([b"a", b"sk-", SECRET.encode(), SECRET[3:].encode()])),
    st.integers(1, 40),
)
def test_a_secret_is_scrubbed_however_the_stream_is_cut(parts, size):
    data = b"".join(parts)
    pieces = [data[start : start + size] for start in range(0, len(data), size)]
    assert b"".join(Secrets([SECRET, "short"]).scrub_stream(pieces)) == data.replace(
        SECRET.encode(), b"[secret]"
    )


def test_a_mount_is_read_only_and_lets_a_script_find_its_neighbours(bench):
    bench.shell_lab().packed().write({"my agent/words.py": "WORD = 'yes'"})
    script = "import os, words\nopen('answer.txt', 'w').write(words.WORD)\nprint(os.access(words.__file__, os.W_OK))"
    bench.write({"my agent/main.py": script})
    receipt = bench.run(
        "eval-one", "lab", "--mount", "my agent", "--agent", "python3", "my agent/main.py"
    ).json
    assert (receipt["reward"], bench.printed(receipt)) == (1, "False\n")


@pytest.mark.parametrize(
    ("option", "code"),
    [
        ("--pass-env=NOT_SET_ANYWHERE", "SECRET_UNSET"),
        (f"--pass-env=KEY={SECRET}", "AGENT_INVALID"),
        ("--env=KEY", "AGENT_INVALID"),
        ("--mount=absent", "MOUNT_INVALID"),
        ("--mount=/", "MOUNT_INVALID"),
        ("--allow-host=http://localhost/v1", "HOST_INVALID"),
        ("--memory=lots", "SIZE_INVALID"),
    ],
)
def test_a_bad_option_is_refused_before_anything_runs(bench, option, code):
    result = bench.shell_lab().packed().refuses(code, "eval", "lab", option, *sh(ANSWER))
    assert SECRET not in result.err
    assert bench.run("show-ref", "evals/", code=1).out == ""


def test_an_atif_transcript_becomes_notes_and_moves_no_id(bench, store):
    steps = [
        {
            "step_id": 1,
            "source": "agent",
            "message": "hi",
            "metrics": {"prompt_tokens": 7, "cost_usd": 0.5},
        }
    ] * 2
    atif = {
        "schema_version": "ATIF-v1.8",
        "steps": steps,
        "final_metrics": {"total_completion_tokens": 3},
    }
    bench.shell_lab(files={"t.json": json.dumps(atif)}).pack()
    agent = sh("cp t.json $TRVS_NOTES/trajectory.json; date +%N > $TRVS_NOTES/clock")
    bench.evaluate("--name=a", "--repeat=2", *agent)
    first, second = read_records(store, "evals/a")
    assert first.usage == {"input_tokens": 14, "output_tokens": 3, "cost_usd": 1.0}
    assert first.episode_id == second.episode_id
    assert first.files["agent/clock"] != second.files["agent/clock"]


anything = st.recursive(
    st.none() | st.floats() | st.integers() | st.just("ATIF"),
    lambda inner: (
        st.lists(inner)
        | st.dictionaries(
            st.sampled_from(
                [
                    "schema_version",
                    "steps",
                    "metrics",
                    "cost_usd",
                    "info",
                    "model_stats",
                    "final_metrics",
                ]
            ),
            inner,
        )
    ),
)


@given(anything, st.binary())
def test_no_transcript_can_stop_a_run(transcript, stdout):
    usage = usage_of({"t.json": json.dumps(transcript).encode()}, stdout)
    assert all(0 <= value < float("inf") for value in usage.values())
