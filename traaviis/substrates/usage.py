"""Tokens and cost, as the agent itself reports them. They are notes, and never scored."""

import contextlib
import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

Figures = Iterator[tuple[str, object]]

_AIDER_LINE = re.compile(
    rb"Tokens: ([\d.]+)([kM]?) sent,.*? ([\d.]+)([kM]?) received\.(?:\s*Cost: \$([\d.]+) message)?"
)
_SCALES = {b"": 1, b"k": 1e3, b"M": 1e6}


def usage_of(notes: Mapping[str, bytes], stdout: bytes) -> dict[str, float]:
    """Return `input_tokens`, `output_tokens`, `cached_tokens` and `cost_usd`, where known."""
    readers = [_transcript(data) for name, data in sorted(notes.items()) if name.endswith(".json")]
    for reader in (*readers, _event_lines(stdout), _aider(stdout)):
        totals: Counter[str] = Counter()
        # Whatever an agent wrote, at worst it has no usage.
        with contextlib.suppress(
            ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError
        ):
            for name, value in reader:
                if isinstance(value, int | float) and math.isfinite(value) and 0 <= value < 1e15:
                    totals[name] += value  # type: ignore[assignment]
        if totals:
            return dict(totals)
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


def _event_lines(stdout: bytes) -> Figures:
    """Read Claude Code's `result` event and Codex's `turn.completed` events."""
    for line in stdout.splitlines() if b'"usage"' in stdout else ():
        if not line.startswith(b"{") or (b'"result"' not in line and b"turn.completed" not in line):
            continue
        event = json.loads(line)
        if event.get("type") not in ("result", "turn.completed"):
            continue
        used = event.get("usage") or {}
        yield "cost_usd", event.get("total_cost_usd")
        yield "output_tokens", used.get("output_tokens")
        yield "cached_tokens", used.get("cached_input_tokens", used.get("cache_read_input_tokens"))
        # Anthropic counts cached input apart from the rest; OpenAI counts it within.
        for part in ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"):
            yield "input_tokens", used.get(part)


def _aider(stdout: bytes) -> Figures:
    for start in re.finditer(rb"(?m)^Tokens: ", stdout):
        if match := _AIDER_LINE.match(stdout[start.start() : start.start() + 300]):
            yield "input_tokens", float(match[1]) * _SCALES[match[2]]
            yield "output_tokens", float(match[3]) * _SCALES[match[4]]
            yield "cost_usd", float(match[5]) if match[5] else None
