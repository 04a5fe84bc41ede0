"""`verify-episode`: replay episodes with no agent."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import click

from traaviis.objects.store import Store
from traaviis.plumbing.replay_episode import Replay, replaying
from traaviis.sandbox.launch import Confinement
from traaviis.terminal.console import json_option, print_json
from traaviis.terminal.options import confinement_options, jobs_option
from traaviis.terminal.printing import REPLAY_EXIT_CODES, overall, print_replay


def verify_episodes(
    episodes: Sequence[str | Path],
    store: Store | None = None,
    confinement: Confinement | None = None,
    jobs: int | None = None,
) -> list[Replay]:
    """Replay episodes, each an id in the store or an exported folder, which needs no store."""
    with replaying(episodes, store, confinement, jobs) as results:
        return [replay for _, replay in results]


@click.command("verify-episode")
@click.argument("episodes", nargs=-1, required=True, metavar="EPISODE...")
@jobs_option
@json_option
@confinement_options
def command(
    episodes: tuple[str, ...], jobs: int | None, as_json: bool, confinement: Confinement
) -> int:
    """Check each episode's evidence, run its verifiers again, and rebuild its receipt.

    An EPISODE is an id or an exported folder. Exits 0 if all close, 1 on a mismatch, 2 if one
    cannot be judged here.

    \b
    Example:
      trvs verify-episode episodes/episode-*
    """
    replays = verify_episodes(episodes, None, confinement, jobs)
    outcome = overall(replay.outcome for replay in replays)
    if as_json:
        print_json({"outcome": outcome, "episodes": [asdict(replay) for replay in replays]})
    else:
        for name, replay in zip(episodes, replays, strict=True):
            print_replay(name, replay)
    return REPLAY_EXIT_CODES[outcome]
