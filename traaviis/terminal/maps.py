"""How `show` draws a map world, and lists the steps of an episode that were rewarded."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import click

from traaviis.objects.canonical import Document
from traaviis.objects.refusal import UsageFault
from traaviis.terminal.console import printable, say, table
from traaviis.terminal.map_cells import kind_of_cell

if TYPE_CHECKING:
    from traaviis.engine.grid.world import GridWorld
    from traaviis.substrates.world.playback import Frame

_COLORS = {
    "agent": "bright_blue",
    "ground": "bright_black",
    "water": "cyan",
    "item": "yellow",
    "goal": "green",
    "danger": "red",
    "device": "magenta",
    "barrier": "magenta",
    "aid": "blue",
    "facade": "magenta",
    "monument": "red",
}
_FILLED = ("agent", "barrier")


def describe_start(world: GridWorld) -> Document:
    from traaviis.substrates.world.playback import Frame

    run = world.profile.start(world)
    start = Frame(0, None, (), 0.0, 0.0, run.picture(), run.view()["text"])
    return describe_map(world.profile.legend, [start])


def describe_map(
    legend: Mapping[str, str], frames: Iterable[Frame], step: int | None = None
) -> Document:
    """Return the frame of `step`, or the last one, with all the steps that were rewarded."""
    chosen, rewarded, steps = None, [], 0
    for frame in frames:
        steps = frame.epoch
        if step in (None, frame.epoch):
            chosen = frame
        if frame.reward:
            rewarded.append(_step_of(frame))
    if chosen is None:
        cause = f"the episode has no step {step}"
        raise UsageFault("STEP_UNKNOWN", cause, f"give a step from 0 to {steps}")
    drawn = {**_step_of(chosen), "picture": chosen.picture, "text": chosen.text}
    return {"legend": dict(legend), "steps": steps, "frame": drawn, "rewarded": rewarded}


def _step_of(frame: Frame) -> Document:
    return {
        "epoch": frame.epoch,
        "action": frame.action,
        "events": list(frame.events),
        "reward": frame.reward,
        "total": frame.total,
    }


def print_map(shown: Document) -> None:
    frame = shown["frame"]
    if frame["epoch"]:
        say(f"\nstep {frame['epoch']} of {shown['steps']}", bold=True)
        facts = [
            ["", "action", frame["action"]],
            ["", "events", ", ".join(frame["events"]) or "none"],
            ["", "reward", f"{frame['reward']:+.3f}, running total {frame['total']:+.3f}"],
        ]
        say("\n".join(table(facts)))
    else:
        say("\nthe start", bold=True)
    say()
    _draw(frame["picture"], shown["legend"])


def _draw(picture: list[str], legend: Mapping[str, str]) -> None:
    """A cell takes two columns, so that it is about square. `echo` drops colour in a pipe."""
    cells = {key: _styled(key, kind_of_cell(key, meaning)) for key, meaning in legend.items()}
    say("     " + "".join(f"{x:<4}" for x in range(0, len(picture[0]), 2)).rstrip())
    for y, row in enumerate(picture):
        click.echo(f"{y:>4} " + " ".join(cells.get(key) or printable(key) for key in row))
    say()
    present = set("".join(picture))
    for key, meaning in legend.items():
        if key in present:
            click.echo(f"     {cells[key]}  {printable(meaning)}")


def _styled(key: str, look: str) -> str:
    if os.environ.get("NO_COLOR"):
        return key
    return click.style(key, fg=_COLORS.get(look), reverse=look in _FILLED or None)


def print_rewards(shown: Document, limit: int | None) -> None:
    rewarded = shown["rewarded"]
    say("\nrewarded steps" if rewarded else "\nno step was rewarded", bold=True)
    if not rewarded:
        return
    rows = [
        [
            *("", str(step["epoch"]), f"{step['reward']:+.3f}", f"{step['total']:+.3f}"),
            *(step["action"], ", ".join(step["events"])),
        ]
        for step in rewarded[:limit]
    ]
    heading, *lines = table([["", "step", "reward", "total", "action", "events"], *rows])
    say(heading)
    for step, line in zip(rewarded, lines, strict=False):
        say(line, color="green" if step["reward"] > 0 else "red")
    if rest := len(rewarded) - len(lines):
        say(f"  and {rest} more; --all lists them")
