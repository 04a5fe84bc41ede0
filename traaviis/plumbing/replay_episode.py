"""`replay-episode`: run episodes' verifiers again, with no agent, and rebuild their receipts."""

import contextlib
import functools
import json
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

import click

from traaviis.formats.exports import ExportReader
from traaviis.kernel.replay import Replay
from traaviis.objects.names import rev_parse
from traaviis.objects.refusal import Refusal
from traaviis.objects.store import Store
from traaviis.runs.harness import Harness
from traaviis.runs.replays import refused, replay_episodes
from traaviis.sandbox.launch import Confinement
from traaviis.terminal.console import say
from traaviis.terminal.options import confinement_options, jobs_option
from traaviis.terminal.printing import REPLAY_EXIT_CODES, overall

__all__ = ["Replay", "replay_episodes", "replaying"]


@contextlib.contextmanager
def replaying(
    names: Sequence[str | Path],
    store: Store | None,
    confinement: Confinement | None,
    jobs: int | None = None,
) -> Iterator[list[tuple[Harness | None, Replay]]]:
    """Replay ids and exported folders, and yield each result with the harness that gave it.

    A folder is read into a store of its own. With no store, an id opens the usual one.
    """
    with contextlib.ExitStack() as stack:
        reader = functools.cache(lambda: ExportReader(stack.enter_context(Store.temporary())))
        found: dict[Store, dict[int, str]] = defaultdict(dict)
        results: dict[int, tuple[Harness | None, Replay]] = {}
        for number, name in enumerate(names):
            try:
                if os.path.lexists(name) or "/episode-" in str(name):
                    holder, episode_id = reader().store, reader().read(Path(name))
                else:
                    holder = store = store or stack.enter_context(Store())
                    episode_id = rev_parse(holder, str(name), "episode")
                found[holder][number] = episode_id
            except Refusal as refusal:
                results[number] = None, refused(None, refusal)
        for holder, episodes in found.items():
            harness = stack.enter_context(Harness(holder, confinement, jobs, replaying=True))
            replays = replay_episodes(harness, episodes.values())
            results |= {number: (harness, replays[oid]) for number, oid in episodes.items()}
        yield [results[number] for number in range(len(names))]


@click.command("replay-episode")
@click.argument("episodes", nargs=-1, required=True, metavar="EPISODE...")
@jobs_option
@confinement_options
def command(episodes: tuple[str, ...], jobs: int | None, confinement: Confinement) -> int:
    """Replay episodes, and print a line of JSON for each. Exits as `verify-episode` does.

    \b
    Example:
      trvs replay-episode episode-5f2a9c
    """
    with replaying(episodes, None, confinement, jobs) as results:
        say("\n".join(json.dumps(asdict(replay)) for _, replay in results))
    return REPLAY_EXIT_CODES[overall(replay.outcome for _, replay in results)]
