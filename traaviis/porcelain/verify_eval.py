"""`verify-eval`: replay every episode of an evaluation, and derive its totals again."""

import contextlib
import os
import shlex
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

import click

from traaviis.kernel.replay import Replay
from traaviis.objects import ids
from traaviis.objects.canonical import Document
from traaviis.objects.refusal import Disagreement, EvidenceFault, UsageFault
from traaviis.objects.store import Store
from traaviis.plumbing import audit_run, find_runs
from traaviis.plumbing.console import json_option, print_json, say
from traaviis.plumbing.find_runs import Kept
from traaviis.plumbing.harness import Harness
from traaviis.plumbing.options import confinement_options
from traaviis.plumbing.plan_run import reward_range
from traaviis.plumbing.pools import Pool
from traaviis.plumbing.replay import EXIT_CODES, Replayer, overall
from traaviis.porcelain.cluster import pool_option
from traaviis.porcelain.printing import (
    print_replay,
)
from traaviis.report.batches import batch_untruths
from traaviis.report.summary import counted, figure, sentences, summarize
from traaviis.sandbox.launch import Confinement

_MAX_LISTED = 20
_MAX_COMMAND = 500


@dataclass
class Audit:
    ref: str | None = None
    outcome: str = "closed"
    # What the kept documents say that does not follow from the receipts.
    faults: list[str] = field(default_factory=list)
    # The replays that did not close.
    open_replays: list[Replay] = field(default_factory=list)
    replayed: int = 0
    # Each evaluation's `env_id`, `split` and `repeat`, with `totals` and `summary` as derived,
    # and its history: `agents`, `reruns`, `retries` and `rescored`.
    evaluations: dict[str, Document] = field(default_factory=dict)


def verify_eval(
    name: str | Path,
    store: Store | None = None,
    confinement: Confinement | None = None,
    jobs: int | None = None,
    pool: Pool | None = None,
) -> Audit:
    """Check an evaluation or a batch: a name in the store, or an archive, which needs none."""
    with contextlib.ExitStack() as stack:
        if os.path.isfile(name):
            store = stack.enter_context(Store.temporary())
            try:
                name = audit_run.unpack_run(store, Path(name))
            except Disagreement as fault:
                return Audit(None, "mismatch", [str(fault)])
        store = store or stack.enter_context(Store())
        kept = find_runs.require_run(store, str(name))
        harness = Harness(store, confinement, jobs, replaying=True, pool=pool)
        replayer = Replayer(stack.enter_context(harness))
        audit = Audit(kept.ref)
        try:
            _audit(replayer, kept, audit)
        except (EvidenceFault, UsageFault) as fault:
            # The names and the splits that are used here come from the evaluation itself.
            audit.faults.append(str(fault))
    outcomes = [replay.outcome for replay in audit.open_replays]
    audit.outcome = "mismatch" if audit.faults else overall(outcomes)
    return audit


def _audit(replayer: Replayer, kept: Kept, audit: Audit) -> None:
    store = replayer.harness.store
    parts = find_runs.evaluations_of(store, kept)
    indexes = {key: find_runs.read_index(store, part) for key, part in parts.items()}
    entries = {key: audit_run.entries_of(index, key) for key, index in indexes.items()}
    episodes = {entry.episode_id: None for each in entries.values() for entry in each}
    replays = replayer.replay_all(filter(ids.is_id, map(str, episodes)))
    audit.replayed = len(replays)
    audit.open_replays = [replay for replay in replays if replay.outcome != "closed"]
    for key, part in parts.items():
        outcomes = audit_run.outcomes_of(store, entries[key])
        derived = audit_run.derive_index(store, part, indexes[key], entries[key], outcomes)
        bounds = reward_range(store, {entry.task_id for entry in entries[key]})
        repeat = min(part.header.repeat, len(entries[key]))
        derived["summary"] = summarize(derived["episodes"], repeat, bounds)
        shown = ("env_id", "split", "repeat", "totals", "summary")
        audit.evaluations[key] = {name: derived[name] for name in shown}
        audit.evaluations[key] |= audit_run.history_of(store, part)
        faults = (
            *audit_run.gaps(store, part, entries[key], outcomes),
            *audit_run.untruths(store, part, indexes[key], derived),
            *audit_run.false_claims(store, part.header, entries[key]),
        )
        audit.faults += (f"{key}: {fault}" for fault in faults)
    if kept.is_batch and not (audit.faults or audit.open_replays):
        audit.faults += batch_untruths(replayer, kept, indexes)
        audit.faults += audit_run.false_batch_claims(
            kept.header, [p.header for p in parts.values()]
        )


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
def command(
    name: str, jobs: int | None, pool: Pool, as_json: bool, confinement: Confinement
) -> int:
    """Replay every episode of an evaluation or a batch, and derive the totals again.

    Exits 0 only if every task and attempt of the split has an episode that closes.

    \b
    Example:
      trvs verify-eval first.trvs
    """
    audit = verify_eval(name, None, confinement, jobs, pool)
    if as_json:
        print_json(asdict(audit))
        return EXIT_CODES[audit.outcome]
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
    return EXIT_CODES[audit.outcome]
