"""Seeded tasks for a map world, each with the run of a solver that shows it solvable."""

import itertools
import json
import runpy
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any

import tomlkit

from traaviis.engine.grid.parts import DIFFICULTIES, Drawn
from traaviis.engine.grid.world import GridWorld, Profile, load_profile
from traaviis.engine.profiles import lower_any
from traaviis.substrates.world.verifiers import shortfalls

SPLITS = ("train", "dev", "test")


def split_of(world_id: str) -> str:
    """A world's id decides its split, so no seed puts a test world among another's training."""
    return SPLITS[int(world_id[-8:], 16) % len(SPLITS)]


def generate_tasks(lab: Path, package: str, seed: int, count: int) -> None:
    """Add `count` tasks to each split of a template's folder, whose `agent.py` has the solver."""
    profile, solver = load_profile(package), runpy.run_path(str(lab / "agent.py"))["Solver"]
    for folder in ("worlds", "solutions"):
        (lab / folder).mkdir()
    with (lab / "env.toml").open("a", encoding="utf-8") as settings:
        for split, (number, difficulty) in itertools.product(
            SPLITS, zip(range(1, count + 1), itertools.cycle(DIFFICULTIES))
        ):
            name = f"{split}-{number:03}-{difficulty}"
            for drawn, world in _draws(profile, f"{seed} {name}", difficulty):
                if split_of(world.id) == split and (actions := _solve(drawn, world, solver)):
                    break
            goal = tomlkit.inline_table()
            goal.update(drawn.goal)
            task = {
                "name": name,
                "splits": [split, f"{split}-{difficulty}"],
                "world": f"worlds/{name}.wrl",
                "solution": f"solutions/{name}.jsonl",
                "max_epochs": drawn.max_epochs,
                "goal": goal,
            }
            moves = (json.dumps({"op": "step", "action": action}) + "\n" for action in actions)
            (lab / f"worlds/{name}.wrl").write_text(drawn.source, "utf-8")
            (lab / f"solutions/{name}.jsonl").write_text("".join(moves))
            settings.write("\n" + tomlkit.dumps({"task": [task]}))


def _draws(profile: Profile, seed: str, difficulty: str) -> Iterator[tuple[Drawn, GridWorld]]:
    dice = Random(seed)
    while True:
        drawn = profile.draw(dice, difficulty)
        world = lower_any(drawn.source)
        assert isinstance(world, GridWorld)
        yield drawn, world


def _solve(drawn: Drawn, world: GridWorld, solver: Any) -> list[str]:
    """Return the solver's actions, or none if they miss the goal."""
    run, policy = world.profile.start(world), solver(world.formatted)
    actions: list[str] = []
    events: tuple[str, ...] = ()
    while (left := drawn.max_epochs - len(actions)) > 0:
        seen = run.view() | {"epoch": len(actions), "epochs_left": left, "events": list(events)}
        if (action := policy.act(seen)) is None:
            break
        actions.append(action)
        events = run.step(action).events
    return [] if any(shortfalls(drawn.goal, run.view())) else actions
