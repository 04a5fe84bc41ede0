"""`verify-eval`: replay every episode of an evaluation, and derive its totals again."""

import shlex
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from traaviis.adapters.ray.option import pool_option
from traaviis.objects.canonical import Document
from traaviis.objects.refusal import Disagreement
from traaviis.objects.store import Store
from traaviis.plumbing.audit_run import Audit, audit_run, episodes_of, open_run
from traaviis.plumbing.replay_episode import replay_episodes
from traaviis.runs.harness import Harness, Pool
from traaviis.sandbox.launch import Confinement
from traaviis.terminal.console import json_option, print_json, say
from traaviis.terminal.figures import counted, figure, sentences
from traaviis.terminal.options import confinement_options
from traaviis.terminal.printing import REPLAY_EXIT_CODES, print_replay

_MAX_LISTED = 20
_MAX_COMMAND = 500


def verify_eval(
    name: str | Path,
    store: Store | None = None,
    confinement: Confinement | None = None,
    jobs: int | None = None,
    pool: Pool | None = None,
) -> Audit:
    """Check an evaluation or a batch: a name in the store, or an archive, which needs none."""
    try:
        with (
            open_run(name, store) as (store, ref),
            Harness(store, confinement, jobs, replaying=True, pool=pool) as harness,
        ):
            return audit_run(harness, ref, replay_episodes(harness, episodes_of(store, ref)))
    except Disagreement as fault:
        return Audit(None, "mismatch", [str(fault)])


def _history(derived: Document) -> Iterator[str]:
    for command in derived["agents"][:_MAX_LISTED]:
        yield f"agent: {shlex.join(command)[:_MAX_COMMAND]}"
    if not derived["agents"]:
        yield "agent: the receipts name none"
    if rescored := derived["rescored"]:
        moved = counted(rescored["under_other_tasks"], "attempt")
        yield f"rescored from {rescored['from']}: {moved} under other tests or rewards"
    if reruns := derived["reruns"]:
        yield f"run again with --rerun: {counted(len(reruns), 'earlier attempt')} replaced"
        for each in reruns[:_MAX_LISTED]:
            ended = ", ".join(filter(None, [each["status"], each["ending"], each["episode_id"]]))
            yield f"  {each['name']} #{each['attempt']}: reward {figure(each['reward'])}, {ended}"
    if retries := derived["retries"]:
        yield f"scored again after a fault of the machine: {counted(len(retries), 'attempt')}"
        for each in retries[:_MAX_LISTED]:
            yield f"  {each['name']} #{each['attempt']}: {'; '.join(each['faults'])}"


@click.command("verify-eval")
@click.argument("name", metavar="NAME|FILE")
@pool_option
@json_option
@confinement_options
def command(name: str, as_json: bool, **options: Any) -> int:
    """Replay every episode of an evaluation or a batch, and derive the totals again.

    Exits 0 only if every task and attempt of the split has an episode that closes.

    \b
    Example:
      trvs verify-eval first.trvs
    """
    audit = verify_eval(name, **options)
    if as_json:
        print_json(asdict(audit))
        return REPLAY_EXIT_CODES[audit.outcome]
    for replay in audit.open_replays[:_MAX_LISTED]:
        print_replay("", replay)
    for fault in audit.faults[:_MAX_LISTED]:
        say(fault, color="red")
    for key, derived in audit.evaluations.items() if audit.outcome == "closed" else ():
        scope = (
            f"split {derived['split']} of {derived['env_id']}" if derived["env_id"] else "no split"
        )
        say("\n  ".join([f"{key}: {scope}", *sentences(derived["summary"]), *_history(derived)]))
    closed = audit.replayed - len(audit.open_replays)
    say(f"{audit.outcome}: {closed} of {audit.replayed} distinct episodes replay", bold=True)
    return REPLAY_EXIT_CODES[audit.outcome]
