"""`read-attempts`: what kept agents did, bound to the tasks that are to score it again."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click
from msgspec import to_builtins

from traaviis.formats import packages
from traaviis.formats.exports import ExportReader
from traaviis.formats.tasks import read_reward_file
from traaviis.kernel.protocol import Attempt
from traaviis.objects.documents import Manifest, Receipt, TaskSpec, load
from traaviis.objects.refusal import TaskFault, UsageFault
from traaviis.objects.store import Store, Transaction
from traaviis.plumbing.open_environment import Environment, open_environment
from traaviis.plumbing.rev_parse import rev_parse
from traaviis.runs.environments import task_name
from traaviis.runs.episodes import Attempter, attempt_of
from traaviis.runs.evaluating import EvaluationPlan
from traaviis.runs.explaining import record_of
from traaviis.runs.finding import find_run, require_evaluation
from traaviis.runs.records import Header, Record, Slot, read_records
from traaviis.terminal.console import say
from traaviis.terminal.options import rescoring_options


def read_attempts(
    store: Store,
    source: str | Path,
    *,
    reward: str | Path | None = None,
    environment: str | Path | None = None,
) -> tuple[EvaluationPlan, Attempter]:
    """Store the tasks that an evaluation, or an episode, is to be scored against.

    Return the plan of the new evaluation, and the function that gives each of its attempts.
    """
    header, records = _source(store, source)
    tasks = {record.task_id: record.task_id for record in records}
    with store.batch() as transaction:
        if environment:
            corrected = open_environment(store, environment)
            tasks = _counterparts(store, records, corrected)
            _move_to(header, corrected, tasks)
        if reward:
            _rebind(transaction, header, tasks, Path(reward))
    if header.env_id is None:
        header.task_ids = sorted(tasks.values())
    earlier = {(tasks[each.task_id], each.attempt): each for each in records}

    def attempt(slot: Slot, transaction: Transaction) -> Attempt:
        record = earlier[slot.task_id, slot.attempt]
        receipt = load(store, record.episode_id, Receipt) if record.episode_id else None
        if receipt is None or receipt.trace_id is None:
            raise TaskFault(
                "EPISODE_UNAVAILABLE", "no agent ran for it", "evaluate this task again"
            )
        return attempt_of(receipt, record, slot.task_id)

    slots = [_slot(task_id, record) for (task_id, _), record in sorted(earlier.items())]
    return EvaluationPlan(header, slots), attempt


def _source(store: Store, source: str | Path) -> tuple[Header, list[Record]]:
    if not os.path.isdir(source) and find_run(store, str(source)):
        kept = require_evaluation(store, str(source))
        kept.header.rescored_from = kept.name
        return kept.header, read_records(store, kept.ref)
    if os.path.isdir(source):
        episode_id = ExportReader(store).read(Path(source))
    else:
        episode_id = rev_parse(store, str(source), "episode")
    receipt = load(store, episode_id, Receipt)
    record = record_of(store, episode_id)[1] or Record(
        task_id=receipt.task_id,
        name=task_name(store, receipt.task_id),
        attempt=1,
        episode_id=episode_id,
    )
    record.attempt = 1
    return Header(
        label=record.name,
        substrate_profile=receipt.substrate_profile,
        subject=receipt.subject,
        rescored_from=episode_id,
    ), [record]


def _counterparts(store: Store, records: list[Record], corrected: Environment) -> dict[str, str]:
    """Return, for each old task, the task of the same name that asks the same of an agent."""
    names = corrected.task_names()
    by_name, found = {name: task for task, name in names.items()}, {}
    for old_id, name in {record.task_id: record.name for record in records}.items():
        new_id = old_id if old_id in names else by_name.get(name)
        if new_id is None:
            raise UsageFault(
                "TASK_MISMATCH", f"{corrected.name} has no task {name!r}", "keep the tasks' names"
            )
        old, new = (load(store, task, TaskSpec) for task in (old_id, new_id))
        if _as_seen(old) != _as_seen(new):
            raise UsageFault(
                "TASK_MISMATCH",
                f"the subject or the objective of {name!r} has changed, and no agent has seen that",
                "run `trvs eval` again; rescoring is for rewards and tests",
            )
        found[old_id] = new_id
    return found


def _as_seen(spec: TaskSpec) -> object:
    """Return the parts of a task that its agent saw."""
    start = spec.world and (spec.world.numeric_faults, spec.world.max_epochs)
    return spec.subject, spec.instructions, start


def _move_to(header: Header, corrected: Environment, tasks: Mapping[str, str]) -> None:
    """The new evaluation is of the corrected environment if it covers a whole split of it."""
    covered = sorted(tasks.values())
    splits = [name for name, members in corrected.splits.items() if members == covered]
    header.label = corrected.name if splits else header.label
    header.split = header.split if header.split in splits else next(iter(splits), None)
    header.env_id = corrected.id if splits else None
    header.task_ids = []


def _rebind(transaction: Transaction, header: Header, tasks: dict[str, str], reward: Path) -> None:
    """Bind the tasks, and all others of their environment, to another reward."""
    binding = read_reward_file(reward, header.substrate_profile, transaction)
    manifest = load(transaction, header.env_id, Manifest) if header.env_id else None
    if manifest and not all(transaction.has(member.task_id) for member in manifest.tasks):
        # Results travel without the other splits, so the whole environment cannot be derived.
        manifest = header.env_id = header.split = None
    every = [member.task_id for member in manifest.tasks] if manifest else tasks.values()
    moved = {
        task: transaction.put_document("task", transaction.document(task) | binding)
        for task in every
    }
    if len(set(moved.values())) < len(moved):
        raise UsageFault(
            "TASK_DUPLICATE",
            "two tasks differ only in their rewards, and would become one",
            "give the rewards in env.toml, pack it, and rescore with --env",
        )
    tasks.update({old: moved[new] for old, new in tasks.items()})
    if manifest:
        specs = {task: load(transaction, task, TaskSpec) for task in moved.values()}
        splits = {name: [moved[task] for task in each] for name, each in manifest.splits.items()}
        header.env_id = transaction.put_document("env", packages.manifest(specs, splits))


def _slot(task_id: str, record: Record) -> Slot:
    lineage = [*(record.rescored_from or {}).get("task_ids", ()), record.task_id]
    origin = {"episode_id": record.episode_id, "task_ids": lineage}
    return Slot(task_id, record.name, record.attempt, origin)


@click.command("read-attempts")
@rescoring_options
def command(source: str, **options: Any) -> None:
    """Print each attempt of an evaluation or an episode as a line of JSON, for `trvs score`.

    \b
    Example:
      trvs read-attempts episode-5f2a9c --reward reward.toml | trvs score
    """
    with Store(create=os.path.isdir(source)) as store:
        plan, attempt = read_attempts(store, source, **options)
        for slot in plan.slots:
            say(json.dumps(to_builtins(attempt(slot, Transaction(store)))))
