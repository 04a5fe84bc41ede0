"""Tokens and cost, as the agent itself reports them. They are notes, and never scored."""

import contextlib
import functools
import io
import math
import re
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Raw, Struct

type Figures = Iterator[tuple[str, object]]

_AIDER_LINE = re.compile(
    rb"Tokens: (?P<input_tokens>[\d.]+k?) sent,(?: [\d.]+k? cache write,)?"
    rb"(?: (?P<cached_tokens>[\d.]+k?) cache hit,)? (?P<output_tokens>[\d.]+k?) received\."
    rb"(?:\s*Cost: \$(?P<cost_usd>[\d.]+)\s+message)?"
)


# These views skip all else in a transcript, which as Python objects would take 30 times its size.
class _Info(Struct):
    model_stats: Any = None


class _Transcript(Struct):
    schema_version: Any = None
    final_metrics: Any = None
    info: _Info | None = None
    steps: Raw = Raw(b"[]")
    messages: Raw = Raw(b"[]")


class _Metrics(Struct):
    prompt_tokens: Any = None
    completion_tokens: Any = None
    cached_tokens: Any = None
    cost_usd: Any = None


class _Step(Struct, gc=False):
    metrics: _Metrics | None = None


class _Response(Struct):
    usage: Any = None


class _Extra(Struct):
    response: _Response | list[Raw] | str | None = None


class _Message(Struct, gc=False):
    extra: _Extra | None = None


class _Event(Struct, rename={"model_usage": "modelUsage"}):
    type: str = ""
    total_cost_usd: Any = None
    model_usage: Any = None
    usage: Any = None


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


def _decode[View](data: bytes, view: type[View]) -> View:
    try:
        return msgspec.json.decode(data, type=view)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError:
        # Python writes these, though they are not JSON.
        return msgspec.json.decode(re.sub(rb"NaN|-?Infinity", b"null", data), type=view)


def _transcript(data: bytes) -> Figures:
    document = _decode(data, _Transcript)
    if str(document.schema_version).startswith("ATIF"):
        yield from _atif(document)
    elif document.info and document.info.model_stats is not None:
        yield "cost_usd", document.info.model_stats.get("instance_cost")
        yield from _mini_swe_agent(_decode(bytes(document.messages), list[_Message]))


def _atif(document: _Transcript) -> Figures:
    final = document.final_metrics or {}
    steps = functools.cache(lambda: _decode(bytes(document.steps), list[_Step]))
    for name, theirs in (
        ("input_tokens", "prompt_tokens"),
        ("output_tokens", "completion_tokens"),
        ("cached_tokens", "cached_tokens"),
        ("cost_usd", "cost_usd"),
    ):
        if final.get(f"total_{theirs}") is not None:
            yield name, final[f"total_{theirs}"]
        else:
            yield from ((name, getattr(step.metrics, theirs, None)) for step in steps())


def _mini_swe_agent(messages: list[_Message]) -> Figures:
    for message in messages:
        response = message.extra and message.extra.response
        used = (response.usage or {}) if isinstance(response, _Response) else {}
        yield "input_tokens", used.get("prompt_tokens")
        yield "output_tokens", used.get("completion_tokens")
        yield "cached_tokens", (used.get("prompt_tokens_details") or {}).get("cached_tokens")


def _events(stdout: bytes, kind: str) -> Iterator[_Event]:
    mark = f'"{kind}"'.encode()
    for line in io.BytesIO(stdout) if mark in stdout else ():
        if line.startswith(b"{") and mark in line:
            # A line may have been cut short, by a time limit or an output limit.
            with contextlib.suppress(ValueError):
                if (event := _decode(line, _Event)).type == kind:
                    yield event


def _claude_code(stdout: bytes) -> Figures:
    # Each result has the totals so far. `modelUsage` counts subagents too, and `usage` does not.
    for result in deque(_events(stdout, "result"), 1):
        yield "cost_usd", result.total_cost_usd
        for used in (result.model_usage or {}).values():
            yield "output_tokens", used.get("outputTokens")
            yield "cached_tokens", used.get("cacheReadInputTokens")
            # Anthropic counts cached input apart from the rest; OpenAI counts it within.
            for part in ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"):
                yield "input_tokens", used.get(part)


def _codex(stdout: bytes) -> Figures:
    for turn in _events(stdout, "turn.completed"):
        used = turn.usage or {}
        yield "input_tokens", used.get("input_tokens")
        yield "output_tokens", used.get("output_tokens")
        yield "cached_tokens", used.get("cached_input_tokens")


def _aider(stdout: bytes) -> Figures:
    for start in re.finditer(rb"(?m)^Tokens: ", stdout):
        if match := _AIDER_LINE.match(stdout[start.start() : start.start() + 300]):
            for name, figure in match.groupdict().items():
                if figure:
                    yield name, float(figure.rstrip(b"k")) * (1000 if b"k" in figure else 1)
