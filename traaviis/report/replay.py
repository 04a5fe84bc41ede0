"""A map episode as the page's player reads it: the first picture, then what each step changed."""

import json
from collections.abc import Iterator, Mapping

from traaviis.objects.canonical import Document
from traaviis.substrates.world.playback import Frame
from traaviis.terminal.console import printable
from traaviis.terminal.map_cells import kind_of_cell


def replay(legend: Mapping[str, str], frames: Iterator[Frame], limit: int) -> Document | None:
    """Return None if its steps take it past `limit` characters.

    `moves` holds each distinct action with its events and reward. A step is the number of its move,
    then the place and the new character of each cell that it changed.
    """
    start = next(frames).picture
    before, seen = start, set("".join(start))
    moves: dict[tuple[str, tuple[str, ...], float], int] = {}
    steps, size = [], _size(start)
    for frame in frames:
        move = printable(frame.action or ""), frame.events, frame.reward
        size += 0 if move in moves else _size(move)
        step: list[int | str] = [moves.setdefault(move, len(moves))]
        for place, character in _changes(before, frame.picture):
            step += place, character
            seen.add(character)
        steps.append(step)
        before = frame.picture
        size += _size(step)
        if size > limit:
            return None
    keys = [[key, words, kind_of_cell(key, words)] for key, words in legend.items() if key in seen]
    return {"legend": keys, "start": start, "moves": [*moves], "steps": steps}


def _changes(before: list[str], after: list[str]) -> Iterator[tuple[int, str]]:
    for y, (old, new) in enumerate(zip(before, after, strict=True)):
        if old != new:
            yield from ((y * len(new) + x, cell) for x, cell in enumerate(new) if cell != old[x])


def _size(value: object) -> int:
    return len(json.dumps(value, separators=(",", ":"))) + 1
