"""The table of presets, with a script in place of each agent, and the agents' usage formats."""

import json
import os

import pytest
from support import ANSWER

from traaviis import with_preset
from traaviis.agents.presets import PRESETS
from traaviis.agents.usage import usage_of

KEY = "sk-mock-0123456789"
# Nothing listens there, and no stand-in connects.
HOST = "127.0.0.1:18765"
URL = f"http://{HOST}/v1"

STAND_IN = f"""#!/bin/sh
{ANSWER}
printf '%s\\0' "$@"
"""

ROWS = [
    ("claude-code", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "api.anthropic.com"),
    ("claude-code", "CLAUDE_CODE_OAUTH_TOKEN", "ANTHROPIC_BASE_URL", "api.anthropic.com"),
    ("codex", "CODEX_API_KEY", "OPENAI_BASE_URL", "api.openai.com"),
    ("aider", "OPENAI_API_KEY", "OPENAI_BASE_URL", "api.openai.com"),
    ("mini-swe-agent", "ANTHROPIC_API_KEY", "ANTHROPIC_API_BASE", "api.anthropic.com"),
]
OBJECTIVE = '--help; it\'s "$HOME"\nand a second line'
# What comes just before the objective. A space keeps it from being taken for a slash command.
CARRIERS = {
    "claude-code": ["--", " "],
    "codex": ["--", ""],
    "aider": ["--message= "],
    "mini-swe-agent": ["--task="],
}


@pytest.fixture
def lab(bench):
    for preset in PRESETS.values():
        bench.write({f"bin/{preset.argv[0]}": STAND_IN})
        (bench / f"bin/{preset.argv[0]}").chmod(0o755)
    bench.env["PATH"] = f"{bench / 'bin'}:{os.environ['PATH']}"
    settings = bench.shell_lab() / "lab/env.toml"
    objective = f"objective = {json.dumps(OBJECTIVE)}"
    settings.write_text(settings.read_text().replace('objective = "one"', objective))
    return bench.packed()


def run(lab, preset, env, *options):
    """Return the receipt, and the arguments that the stand-in got."""
    receipt = lab.run("eval-one", "lab", "--json", "--preset", preset, *options, env=env).json
    return receipt, lab.printed(receipt).split("\0")[:-1]


@pytest.mark.parametrize(("preset", "key", "address"), [row[:3] for row in ROWS])
def test_it_gets_its_key_its_address_and_the_whole_objective(lab, preset, key, address):
    env = {key: KEY, address: URL, "UNRELATED_API_KEY": KEY}
    receipt, words = run(lab, preset, env, "--model=m")
    given = receipt["execution_facts"]["sandbox"]
    assert (given["secrets"], given["allowed_hosts"]) == (sorted([key, address]), [HOST])
    assert "UNRELATED_API_KEY" not in lab.event(receipt)["environment_keys"]
    assert words[words.index("--model") + 1] == "m"
    *before, carrier = CARRIERS[preset]
    place = words.index(carrier + OBJECTIVE)
    assert words[place - len(before) : place] == before


@pytest.mark.parametrize(("preset", "key", "host"), [(*row[:2], row[3]) for row in ROWS])
def test_a_key_alone_allows_its_providers_host(monkeypatch, preset, key, host):
    monkeypatch.setenv(key, KEY)
    agent = with_preset(preset)
    assert (agent.pass_env, agent.allow_hosts) == ([key], [host])


@pytest.mark.parametrize("preset", PRESETS)
def test_with_no_key_it_is_refused(lab, preset):
    result = lab.refuses("SECRET_UNSET", "eval-one", "lab", "--preset", preset)
    assert PRESETS[preset].providers[0].keys[0] in result.err


def test_codex_gets_its_address_as_a_setting_that_is_not_kept(lab):
    env = {"CODEX_API_KEY": KEY, "OPENAI_BASE_URL": f"http://me:hunter2@{HOST}/v1"}
    receipt, words = run(lab, "codex", env)
    assert "--config=openai_base_url=[secret]" in words
    assert receipt["execution_facts"]["sandbox"]["allowed_hosts"] == [HOST]
    assert "hunter2" not in json.dumps([receipt, lab.event(receipt)])


@pytest.mark.parametrize("address", [HOST, "http://[::1/v1", "http://me:hunter2@127.0.0.1:x"])
def test_an_address_that_is_no_url_is_refused_by_its_name(lab, address):
    env = {"CODEX_API_KEY": KEY, "OPENAI_BASE_URL": address}
    result = lab.refuses("HOST_INVALID", "eval-one", "lab", "--preset=codex", env=env)
    assert "OPENAI_BASE_URL" in result.err
    assert "hunter2" not in result.err


def lines(*events):
    return b"".join(json.dumps(event).encode() + b"\n" for event in events)


def test_claude_codes_last_result_counts_and_includes_its_subagents():
    used = {
        "inputTokens": 500,
        "outputTokens": 50,
        "cacheReadInputTokens": 200,
        "cacheCreationInputTokens": 100,
    }
    # After a subagent in the background, 2.1.358 prints two results with the same totals.
    results = [
        {
            "total_cost_usd": 0.0017700000000000003,
            "usage": {"input_tokens": 100 * turns, "output_tokens": 10 * turns},
            "modelUsage": {"a-model": used},
            "result": "Done.",
            "type": "result",
        }
        for turns in (2, 1)
    ]
    assert usage_of({}, lines({"type": "system", "subtype": "init"}, *results)) == {
        "input_tokens": 800,
        "cached_tokens": 200,
        "output_tokens": 50,
        "cost_usd": 0.00177,
    }


@pytest.mark.parametrize("cut_short", [b"", b'{"type":"turn.completed","usage":{"inp'])
def test_codex_reports_tokens_and_no_cost(cut_short):
    used = {
        "input_tokens": 200,
        "cached_input_tokens": 80,
        "cache_write_input_tokens": 0,
        "output_tokens": 20,
        "reasoning_output_tokens": 6,
    }
    stdout = lines({"type": "turn.started"}, {"type": "turn.completed", "usage": used})
    expected = {"input_tokens": 200, "cached_tokens": 80, "output_tokens": 20}
    assert usage_of({}, stdout + cut_short) == expected


@pytest.mark.parametrize(
    ("report", "twice"),
    [
        ("Tokens: 2.3k sent, 10 received.", {"input_tokens": 4600}),
        (
            "Tokens: 2.3k sent, 10 received. Cost: $0.0060 message, $0.01 session.",
            {"input_tokens": 4600, "cost_usd": 0.012},
        ),
        (
            "Tokens: 180 sent, 20 cache write, 40 cache hit, 10 received.\n"
            "Cost: $0.00054 message, $0.0011 session.",
            {"input_tokens": 360, "cached_tokens": 80, "cost_usd": 0.00108},
        ),
    ],
)
def test_aiders_reports_are_summed(report, twice):
    stdout = f"Aider v0.86.2\n{report}\n\n{report}\nApplied edit to averages.py\n"
    assert usage_of({}, stdout.encode()) == {"output_tokens": 20, **twice}
