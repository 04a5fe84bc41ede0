"""Worlds: `trvs verify` against Python's own start, and how the cost of a fold grows."""

import functools
import os
import sys
import time
from pathlib import Path

from common import TRVS, row, run, seconds, side_by_side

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


def main() -> None:
    # An installed package has its bytecode, and the embedded engine is the one measured.
    for name in ("PYTHONDONTWRITEBYTECODE", "TRVS_FORGE_DIR"):
        os.environ.pop(name, None)
    start_up()
    for verifier in NAMES:
        growth(verifier)


if __name__ == "__main__":
    main()
