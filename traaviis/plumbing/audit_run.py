"""`audit-run`: hold what an evaluation or a batch says against its receipts."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

import click

from traaviis.kernel.replay import Replay
from traaviis.objects.canonical import Document
from traaviis.objects.refusal import EvidenceFault, UsageFault
from traaviis.objects.store import Store
from traaviis.runs.auditing import audit_evaluation, entries_of
from traaviis.runs.batches import batch_untruths
from traaviis.runs.finding import evaluations_of, read_index, require_run
from traaviis.runs.harness import Harness
from traaviis.sandbox.launch import Confinement
from traaviis.sharing.archives import unpack_run
from traaviis.terminal.console import print_json
from traaviis.terminal.printing import REPLAY_EXIT_CODES, overall


@dataclass
class Audit:
    """What a run's receipts bear out, and what they do not."""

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


@contextlib.contextmanager
def open_run(name: str | Path, store: Store | None) -> Iterator[tuple[Store, str]]:
    """Yield a run's store and ref. An archive is read into a store of its own."""
    with contextlib.ExitStack() as stack:
        if os.path.isfile(name):
            store = stack.enter_context(Store.temporary())
            name = unpack_run(store, Path(name))
        store = store or stack.enter_context(Store())
        yield store, require_run(store, str(name)).ref


def episodes_of(store: Store, ref: str) -> list[str]:
    """Return the episodes that a run lists. What cannot be read is left to `audit_run`."""
    found: list[str] = []
    with contextlib.suppress(EvidenceFault, UsageFault):
        for key, part in evaluations_of(store, require_run(store, ref)).items():
            entries = entries_of(read_index(store, part), key)
            found += (entry.episode_id for entry in entries if entry.episode_id)
    return found


def audit_run(harness: Harness, ref: str, replays: Mapping[str, Replay] | None = None) -> Audit:
    """Derive a run's totals again. With no `replays`, a batch's comparisons are not checked."""
    kept = require_run(harness.store, ref)
    audit = Audit(kept.ref, replayed=len(replays or ()))
    audit.open_replays = [each for each in (replays or {}).values() if each.outcome != "closed"]
    try:
        for key, part in evaluations_of(harness.store, kept).items():
            audit.evaluations[key], faults = audit_evaluation(harness.store, part)
            audit.faults += (f"{key}: {fault}" for fault in faults)
        if kept.is_batch and replays is not None and not (audit.faults or audit.open_replays):
            audit.faults += batch_untruths(harness, kept, replays)
    except (EvidenceFault, UsageFault) as fault:
        # The names and the splits that are used here come from the evaluation itself.
        audit.faults.append(str(fault))
    audit.outcome = "mismatch" if audit.faults else overall(r.outcome for r in audit.open_replays)
    return audit


@click.command("audit-run")
@click.argument("name", metavar="NAME|FILE")
def command(name: str) -> int:
    """Derive a run's totals again from its receipts, and print them. Nothing is replayed.

    \b
    Example:
      trvs audit-run first
    """
    with (
        open_run(name, None) as (store, ref),
        Harness(store, Confinement(trusted_local=True)) as harness,
    ):
        audit = audit_run(harness, ref)
    print_json(asdict(audit))
    return REPLAY_EXIT_CODES[audit.outcome]
