"""Worlds: `trvs verify` against Python's own start, and how the cost of a fold grows."""

import functools
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from common import TRVS, row, run, seconds, side_by_side, workbench

import traaviis
from traaviis.engine.fold import Fold
from traaviis.engine.scenario import make_scenario
from traaviis.engine.verifiers import NAMES, films
from traaviis.engine.world import lower

GOLDEN = Path(__file__).parent.parent / "examples/worlds/golden-spinner.wrl"
EPOCHS, CHAINS = 100, 10

# Four nodes and three edges for each chain, and every orb turns in every epoch.
WORLD = """
[pulser:p*{0}](every 1)
[relay:r*{0}]
[spinner:s*{0}](w=16, n=8, rotor=quarter_turn_z)
[orb:o*{0}]
[p*{0}] --sig--> [r*{0}]
[r*{0}] --sig--> [s*{0}]
[s*{0}] --socket--> [o*{0}]
"""


def start_up() -> None:
    run(TRVS, "verify", GOLDEN)
    took = side_by_side(
        21,
        verify=lambda: seconds(TRVS, "verify", GOLDEN),
        click=lambda: seconds(sys.executable, "-c", "import click"),
    )
    times = f"{took['verify'] * 1000:.0f} ms over {took['click'] * 1000:.0f} ms"
    row(
        '`trvs verify` of the Golden Spinner over `python -c "import click"`',
        f"{took['verify'] / took['click']:.1f}x ({times})",
        "at most 5x",
    )


def fold_seconds(verifier: str, chains: int, epochs: int) -> float:
    world = lower(WORLD.format(chains))
    scenario = make_scenario(world, [], [[] for _ in range(epochs)])
    began = time.process_time()
    for _ in films(verifier, world, scenario):
        pass
    return time.process_time() - began


def growth(verifier: str) -> None:
    fold = functools.partial(fold_seconds, verifier)
    took = side_by_side(
        5,
        base=lambda: fold(CHAINS, EPOCHS),
        epochs=lambda: fold(CHAINS, 10 * EPOCHS),
        nodes=lambda: fold(10 * CHAINS, EPOCHS),
    )
    for what, size in (("epochs", EPOCHS), ("nodes", 4 * CHAINS)):
        times = f"{took[what] * 1000:.0f} ms over {took['base'] * 1000:.1f} ms"
        row(
            f"The {verifier} fold of {10 * size} {what} over {size}",
            f"{took[what] / took['base']:.1f}x ({times})",
            "about 10x",
        )


def stepping() -> None:
    epochs = 20_000
    with workbench(), traaviis.Store(create=True) as store, traaviis.Harness(store) as harness:
        traaviis.init("lab", "golden-spinner")
        settings = Path("lab/env.toml")
        settings.write_text(
            settings.read_text().replace("max_epochs = 12", f"max_epochs = {epochs}")
        )
        [task] = traaviis.pack(store, "lab").tasks("all")
        kernel, world = harness.kernel([task]), lower(Path("lab/spinner.wrl").read_text())

        def per_epoch(step: Callable[[Any], object], nothing: object) -> float:
            began = time.process_time()
            for _ in range(epochs):
                step(nothing)
            return (time.process_time() - began) / epochs * 1e6

        took = side_by_side(
            5,
            bare=lambda: per_epoch(Fold(world, ["ob"]).step, []),
            kernel=lambda: per_epoch(functools.partial(kernel.step, kernel.start(task)), {}),
        )
    times = f"{took['kernel']:.0f} µs over {took['bare']:.0f} µs"
    row(
        "A step through the kernel over the bare fold",
        f"{took['kernel'] / took['bare']:.1f}x ({times})",
        "at most 3x",
    )


def main() -> None:
    # An installed package has its bytecode, and the embedded engine is the one measured.
    for name in ("PYTHONDONTWRITEBYTECODE", "TRVS_FORGE_DIR"):
        os.environ.pop(name, None)
    start_up()
    stepping()
    for verifier in NAMES:
        growth(verifier)


if __name__ == "__main__":
    main()
