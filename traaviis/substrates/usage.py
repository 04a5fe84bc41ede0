"""Tokens and cost, as the agent itself reports them. They are notes, and never scored."""

import contextlib
import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

type Figures = Iterator[tuple[str, object]]

_AIDER_LINE = re.compile(
    rb"Tokens: (?P<input_tokens>[\d.]+k?) sent,(?: [\d.]+k? cache write,)?"
    rb"(?: (?P<cached_tokens>[\d.]+k?) cache hit,)? (?P<output_tokens>[\d.]+k?) received\."
    rb"(?:\s*Cost: \$(?P<cost_usd>[\d.]+)\s+message)?"
)


def usage_of(notes: Mapping[str, bytes], stdout: bytes) -> dict[str, float]:
    """Return `input_tokens`, `output_tokens`, `cached_tokens` and `cost_usd`, where known."""
    readers = [_transcript(data) for name, data in sorted(notes.items()) if name.endswith(".json")]
    for reader in (*readers, _claude_code(stdout), _codex(stdout), _aider(stdout)):
        totals: Counter[str] = Counter()
        # Whatever an agent wrote, at worst it has no usage.
        with contextlib.suppress(
            ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError
        ):
            for name, value in reader:
                if isinstance(value, int | float) and math.isfinite(value) and 0 <= value < 1e15:
                    totals[name] += value  # type: ignore[assignment]
        if totals:
            return {name: round(total, 9) for name, total in totals.items()}
    return {}


def _transcript(data: bytes) -> Figures:
    document = json.loads(data)
    if str(document.get("schema_version")).startswith("ATIF"):
        yield from _atif(document)
    elif "model_stats" in document.get("info", {}):
        yield from _mini_swe_agent(document)


def _atif(document: Any) -> Figures:
    final = document.get("final_metrics") or {}
    for name, theirs in (
        ("input_tokens", "prompt_tokens"),
        ("output_tokens", "completion_tokens"),
        ("cached_tokens", "cached_tokens"),
        ("cost_usd", "cost_usd"),
    ):
        if final.get(f"total_{theirs}") is not None:
            yield name, final[f"total_{theirs}"]
        else:
            yield from (
                (name, (step.get("metrics") or {}).get(theirs)) for step in document["steps"]
            )


def _mini_swe_agent(document: Any) -> Figures:
    yield "cost_usd", document["info"]["model_stats"].get("instance_cost")
    for message in document.get("messages", []):
        response = (message.get("extra") or {}).get("response")
        used = (response.get("usage") or {}) if isinstance(response, dict) else {}
        yield "input_tokens", used.get("prompt_tokens")
        yield "output_tokens", used.get("completion_tokens")
        yield "cached_tokens", (used.get("prompt_tokens_details") or {}).get("cached_tokens")


def _events(stdout: bytes, kind: str) -> Iterator[Any]:
    mark = f'"{kind}"'.encode()
    for line in stdout.splitlines() if mark in stdout else ():
        if line.startswith(b"{") and mark in line:
            # A line may have been cut short, by a time limit or an output limit.
            with contextlib.suppress(ValueError):
                if (event := json.loads(line)).get("type") == kind:
                    yield event


def _claude_code(stdout: bytes) -> Figures:
    # Each result has the totals so far. `modelUsage` counts subagents too, and `usage` does not.
    for result in list(_events(stdout, "result"))[-1:]:
        yield "cost_usd", result.get("total_cost_usd")
        for used in (result.get("modelUsage") or {}).values():
            yield "output_tokens", used.get("outputTokens")
            yield "cached_tokens", used.get("cacheReadInputTokens")
            # Anthropic counts cached input apart from the rest; OpenAI counts it within.
            for part in ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"):
                yield "input_tokens", used.get(part)


def _codex(stdout: bytes) -> Figures:
    for turn in _events(stdout, "turn.completed"):
        used = turn.get("usage") or {}
        yield "input_tokens", used.get("input_tokens")
        yield "output_tokens", used.get("output_tokens")
        yield "cached_tokens", used.get("cached_input_tokens")


def _aider(stdout: bytes) -> Figures:
    for start in re.finditer(rb"(?m)^Tokens: ", stdout):
        if match := _AIDER_LINE.match(stdout[start.start() : start.start() + 300]):
            for name, figure in match.groupdict().items():
                if figure:
                    yield name, float(figure.rstrip(b"k")) * (1000 if b"k" in figure else 1)
