"""Map worlds: what each baseline scores, and a step through the kernel beside MiniGrid's."""

import itertools
import json
import time
from collections.abc import Callable
from pathlib import Path

import gymnasium
import minigrid  # noqa: F401  It registers its environments.
from common import TRVS, row, run, side_by_side, workbench

import traaviis
from traaviis.engine.profiles import lower_any

WORLDS = ("courier", "wallrider")
TASKS, STEPS = 30, 20_000


def baselines(world: str) -> None:
    run(TRVS, "init", "--template", world, "--tasks", TASKS, world)
    run(TRVS, "pack", world)
    for policy in ("", "--greedy", "--random", "--idle"):
        agent = ["--agent", "python3", f"{world}/agent.py", *policy.split()]
        summary = json.loads(run(TRVS, "eval", world, "--split=test", *agent))["summary"]
        scored = f"{summary['mean']:.3f}; {summary['solved']} of {summary['episodes']} solved"
        row(f"{world}, {policy.strip('-') or 'solver'}", scored)
    lengths = [len(f.read_bytes().splitlines()) for f in Path(world).glob("solutions/test-*")]
    row(f"{world}, the solver's steps", f"{min(lengths)} to {max(lengths)}")


def microseconds(step: Callable[[int], object], count: int) -> float:
    began = time.process_time()
    for number in range(count):
        step(number)
    return (time.process_time() - began) / count * 1e6


def stepping(world: str) -> None:
    name, lab = "test-003-hard", Path(world)
    lines = (lab / f"solutions/{name}.jsonl").read_text().splitlines()
    actions = [{"action": json.loads(line)["action"]} for line in lines]
    rows = lower_any((lab / f"worlds/{name}.wrl").read_text()).rows
    side = round((len(rows) * len(rows[0])) ** 0.5)
    peer = gymnasium.make("MiniGrid-Empty-8x8-v0", size=side, max_steps=10**9).unwrapped
    peer.reset(seed=0)
    # Turning and walking, in a square that never reaches its goal.
    moves = [2, 2, 1]
    settings = (lab / "env.toml").read_text().replace("\nmax_epochs =", "\nmax_epochs = 100000 #")
    (lab / "env.toml").write_text(settings)
    with traaviis.Store() as store, traaviis.Harness(store) as harness:
        task = next(t for t, n in traaviis.pack(store, lab).task_names().items() if n == name)
        kernel = harness.kernel([task])

        def solving(number: int) -> None:
            if number % len(actions) == 0:
                kernel.reset(session)
            kernel.step(session, actions[number % len(actions)])

        def wandering(number: int) -> None:
            kernel.step(session, next(endless))

        def after(steps: int) -> float:
            kernel.reset(session)
            microseconds(wandering, steps)
            return microseconds(wandering, 2000)

        session, endless = kernel.start(task), itertools.cycle(actions)
        took = side_by_side(
            5,
            ours=lambda: microseconds(solving, STEPS),
            peer=lambda: microseconds(lambda n: peer.step(moves[n % 3]), STEPS // 4),
            early=lambda: after(1000),
            late=lambda: after(90_000),
        )
    times = f"{took['ours']:.0f} µs against {took['peer']:.0f} µs, {side} by {side}"
    row(
        f"{world}: steps a second over MiniGrid's",
        f"{took['peer'] / took['ours']:.1f}x ({times})",
        "2x",
    )
    row(
        f"{world}: a step after 90,000 over one after 1,000",
        f"{took['late'] / took['early']:.2f}x",
        "flat",
    )


if __name__ == "__main__":
    with workbench():
        for each in WORLDS:
            baselines(each)
            stepping(each)
