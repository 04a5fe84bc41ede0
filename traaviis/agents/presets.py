"""Known agents: each one's command line, the keys that it needs, and the hosts that it calls."""

import contextlib
import os
import urllib.parse
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from traaviis.agents.agent import Agent
from traaviis.objects.refusal import UsageFault


@dataclass(frozen=True)
class Provider:
    """A model provider's key and host."""

    keys: Sequence[str]
    host: str
    # Variables that point the agent at another address, which then replaces `host`.
    addresses: Sequence[str] = ()
    # The option that the address is appended to, for an agent that does not read the variable.
    address_option: str | None = None


@dataclass(frozen=True)
class Preset:
    """How to run one known agent."""

    argv: Sequence[str]
    providers: Sequence[Provider]
    # What must end the command line, after any arguments that the user adds.
    last: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    transcript: str | None = None


_LITELLM = (
    Provider(
        ["ANTHROPIC_API_KEY"], "api.anthropic.com", ["ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL"]
    ),
    Provider(["OPENAI_API_KEY"], "api.openai.com", ["OPENAI_API_BASE", "OPENAI_BASE_URL"]),
    Provider(["GEMINI_API_KEY"], "generativelanguage.googleapis.com"),
    Provider(["OPENROUTER_API_KEY"], "openrouter.ai"),
)
# Otherwise it tries to download a price list at each start.
_LITELLM_SETTINGS = {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}

# A space before the objective keeps one that starts with / from being taken for a slash command.
# fmt: off
PRESETS = {
    "claude-code": Preset(
        ["claude", "-p", "--permission-mode", "bypassPermissions",
         "--output-format", "stream-json", "--verbose"],
        [Provider(["ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"], "api.anthropic.com",
                  ["ANTHROPIC_BASE_URL"])],
        last=["--", " {objective}"],
        env={"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "IS_SANDBOX": "1"},
        transcript="transcript.jsonl",
    ),
    "codex": Preset(
        ["codex", "exec", "--json", "--skip-git-repo-check", "--ephemeral",
         "--dangerously-bypass-approvals-and-sandbox"],
        [Provider(["CODEX_API_KEY"], "api.openai.com", ["OPENAI_BASE_URL"],
                  address_option="--config=openai_base_url=")],
        last=["--", "{objective}"],
        transcript="transcript.jsonl",
    ),
    "aider": Preset(
        ["aider", "--message= {objective}", "--yes-always", "--no-auto-commits", "--no-gitignore",
         "--no-check-update", "--no-analytics", "--no-pretty", "--no-show-release-notes",
         "--no-detect-urls",
         "--no-stream",  # When it streams, it estimates tokens and ignores the provider's counts.
         "--chat-history-file=/trvs/notes/transcript.md", "--input-history-file=/tmp/aider.input"],
        _LITELLM,
        env=_LITELLM_SETTINGS,
    ),
    "mini-swe-agent": Preset(
        ["mini", "--yolo", "--exit-immediately", "--task={objective}",
         "--output=/trvs/notes/transcript.json"],
        _LITELLM,
        env={**_LITELLM_SETTINGS, "MSWEA_CONFIGURED": "1", "MSWEA_COST_TRACKING": "ignore_errors"},
    ),
}
# fmt: on


def with_preset(name: str, given: Agent | None = None, model: str | None = None) -> Agent:
    """Return a known agent. The words of `given` are added; a first one that is no option
    replaces the program."""
    if name not in PRESETS:
        raise UsageFault(
            "PRESET_UNKNOWN", f"there is no preset {name!r}", f"use {', '.join(PRESETS)}"
        )
    preset, given = PRESETS[name], given or Agent(())
    program, *options = preset.argv
    added = list(given.argv)
    if added and not added[0].startswith("-"):
        program = added.pop(0)
    settings = {**os.environ, **given.env}
    secrets, hosts = [], []
    for provider in preset.providers:
        if not any(settings.get(key) for key in provider.keys):
            continue
        names = [name for name in (*provider.keys, *provider.addresses) if settings.get(name)]
        # An address may hold credentials too, so it is passed as a secret.
        secrets += [name for name in names if name not in given.env]
        addresses = {name: settings[name] for name in names if name in provider.addresses}
        hosts += [_host_of(*each) for each in addresses.items()] or [provider.host]
        if provider.address_option:
            options += [provider.address_option + address for address in addresses.values()]
    if not (hosts or added or given.allow_hosts or given.network):
        keys = " or ".join(key for provider in preset.providers for key in provider.keys)
        raise UsageFault("SECRET_UNSET", f"{name} needs {keys}, and none is set", "export one")
    return replace(
        given,
        argv=[program, *options, *(["--model", model] if model else []), *added, *preset.last],
        pass_env=sorted({*given.pass_env, *secrets}),
        env={**preset.env, **given.env},
        allow_hosts=sorted({*given.allow_hosts, *hosts}),
        transcript=preset.transcript,
    )


def _host_of(variable: str, address: str) -> str:
    with contextlib.suppress(ValueError):
        parts = urllib.parse.urlsplit(address)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts.netloc.rpartition("@")[2]
    # The address is not shown, as it may hold credentials.
    raise UsageFault(
        "HOST_INVALID", f"{variable} is not a URL", "write it as https://HOST[:PORT]/PATH"
    )
