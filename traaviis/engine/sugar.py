"""Sugar: named rotors, spoken clocks, fan-out and replication, rewritten to plain lines."""

import re
from collections.abc import Iterable, Iterator
from math import isqrt

from traaviis.engine.limits import MAX_GROUP, MAX_INTEGER_BITS, MAX_LINES, MAX_SOURCE_CHARACTERS
from traaviis.engine.lines import Line, quoted
from traaviis.objects.canonical import Document

_AXES = ("identity", "reverse_x", "reverse_y", "reverse_z")
_QUARTER_TURN = "quarter_turn_z"

# Quantifiers are possessive, so that no line takes more than linear time.
_ROTOR_NAME = re.compile(r"rotor=([A-Za-z_]\w*+)")
_FRACTION_BITS = re.compile(r"\bn=(\d++)")
_ARROW = re.compile(r"\[([^\]]++)\]\s*+--(\w++)-->\s*+(.++)")
_BRACKETED = re.compile(r"\[([^\]]++)\]")
_GROUP = re.compile(r"((?:\w++:)?\w++)\*(\d++)")


def desugar(lines: Iterable[Line]) -> tuple[list[Line], list[Document]]:
    """Return the plain lines, and a record of each spinner's named rotor."""
    plain: list[Line] = []
    provenance: list[Document] = []
    size = 0
    for written in lines:
        line, named = _spell_rotor(written)
        for edge in _fan_out(_spell_clock(line)):
            for text in _replicate(edge):
                plain.append(line.rewritten(text))
                size += len(text)
                _require_room(line, len(plain), size)
                if named and text.startswith("[spinner:") and "-->" not in text:
                    provenance.append({"spinner": text[9:].partition("]")[0], **named})
    return plain, provenance


def _require_room(line: Line, count: int, size: int) -> None:
    hint = "split the world into smaller ones"
    if count > MAX_LINES:
        raise line.refusal("NUMERIC_RANGE", f"the world expands to over {MAX_LINES} lines", hint)
    if size > MAX_SOURCE_CHARACTERS:
        cause = f"the world expands to over {MAX_SOURCE_CHARACTERS} characters"
        raise line.refusal("LIMIT", cause, hint)


def _spell_rotor(line: Line) -> tuple[Line, Document | None]:
    found = _ROTOR_NAME.search(line.text)
    if not found:
        return line, None
    name = found[1]
    if name not in _AXES and name != _QUARTER_TURN:
        hint = f"use {', '.join(_AXES)} or {_QUARTER_TURN}, or four lanes such as 256.0.0.0"
        raise line.refusal("UNSUPPORTED_FEATURE", f"no rotor is named {quoted(name)}", hint, name)
    bits = _FRACTION_BITS.search(line.text)
    if not bits:
        cause = f"the rotor {name} needs `n=` on its line"
        raise line.refusal("UNSUPPORTED_FEATURE", cause, "write n=8, say, with no spaces", name)
    n = line.integer(bits[1], "n")
    if n >= MAX_INTEGER_BITS:
        cause = f"a named rotor needs n under {MAX_INTEGER_BITS}"
        raise line.refusal("LIMIT", cause, "use a smaller n", bits[0])
    if name == _QUARTER_TURN:
        nearest = (isqrt(2 << 2 * n) + 1) // 2
        lanes, policy = [nearest, 0, 0, nearest], "nearest_integer"
    else:
        lanes, policy = [1 << n if axis == name else 0 for axis in _AXES], "exact"
    text = line.text[: found.start(1)] + ".".join(map(str, lanes)) + line.text[found.end() :]
    return line.rewritten(text), {"rotor_name": name, "n": n, "policy": policy, "value": lanes}


def _spell_clock(line: Line) -> Line:
    if not line.text.startswith("[pulser:"):
        return line
    before, _, rest = line.text.partition("(")
    items, closed, after = rest.partition(")")
    if not closed or any(key in items for key in ("mode=", "period=", "epoch=")):
        return line
    match items.replace(",", " ").split():
        case ["every", period, *words]:
            clock = f"mode=periodic, period={period}, phase={_phase(line, words)}"
        case ["once", "at", epoch, *_]:
            clock = f"mode=once, epoch={epoch}"
        case _:
            return line
    return line.rewritten(f"{before}({clock}){after}")


def _phase(line: Line, words: list[str]) -> str:
    phase = words[words.index("phase") + 1] if "phase" in words[:-1] else "0"
    for word in words:
        # Dropping it as an unknown word would silently give another clock than the one written.
        if word.startswith("phase=") and word != f"phase={phase}":
            cause = f"{quoted(word)} has no effect after `every`"
            hint = f"write {quoted(word.replace('=', ' ', 1))}"
            raise line.refusal("UNSUPPORTED_FEATURE", f"{cause}: {hint}", hint, word)
    return phase


def _fan_out(line: Line) -> Iterator[Line]:
    arrow = _ARROW.fullmatch(line.text)
    if not arrow or arrow[3][0] != "{" or arrow[3][-1] != "}":
        yield line
        return
    hint = "write `[a] --sig--> {[b], [c]}`"
    members = [member for part in arrow[3][1:-1].split(",") if (member := part.strip())]
    if not members:
        raise line.refusal("UNSUPPORTED_FEATURE", "the fan-out has no member", hint, "{")
    if len(members) > MAX_GROUP:
        cause = f"the fan-out has over {MAX_GROUP} members"
        raise line.refusal("NUMERIC_RANGE", cause, "split it over several lines", "{")
    for member in members:
        if not _BRACKETED.fullmatch(member):
            cause = f"the fan-out member {quoted(member)} is not in brackets"
            raise line.refusal("UNSUPPORTED_FEATURE", cause, hint, member)
        yield line.rewritten(f"[{arrow[1].strip()}] --{arrow[2]}--> [{member[1:-1].strip()}]")


def _replicate(line: Line) -> Iterator[str]:
    if "*" not in line.text or "~~" in line.text:
        yield line.text
    elif (arrow := _ARROW.fullmatch(line.text)) and (end := _BRACKETED.fullmatch(arrow[3])):
        yield from _replicate_edge(line, arrow[1].strip(), arrow[2], end[1].strip())
    elif (head := _BRACKETED.match(line.text)) and ":" in head[1]:
        stem, count = _group(line, head[1])
        for suffix in range(count) if count else [""]:
            yield f"[{stem}{suffix}]{line.text[head.end() :]}"
    else:
        yield line.text


def _replicate_edge(line: Line, source: str, tag: str, target: str) -> Iterator[str]:
    source, sources = _group(line, source)
    target, targets = _group(line, target)
    if sources and targets and sources != targets:
        cause = f"{sources} sources cannot pair with {targets} targets"
        raise line.refusal("NUMERIC_RANGE", cause, "use the same count on both ends", "*")
    if not sources and not targets:
        yield line.text
    for index in range(sources or targets):
        left, right = index if sources else "", index if targets else ""
        yield f"[{source}{left}] --{tag}--> [{target}{right}]"


def _group(line: Line, name: str) -> tuple[str, int]:
    """Split `x*3` into its stem and count. The count of a plain name is 0."""
    group = _GROUP.fullmatch(name)
    if not group:
        return name, 0
    count = line.integer(group[2], "the count")
    if not 1 <= count <= MAX_GROUP:
        cause = f"the count of {quoted(name)} is outside 1..{MAX_GROUP}"
        raise line.refusal("NUMERIC_RANGE", cause, f"use a count from 1 to {MAX_GROUP}", name)
    return group[1], count
