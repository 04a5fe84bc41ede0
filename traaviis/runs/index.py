"""An evaluation's index: the `traaviis.evaluation.v1` that its ref points to."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec import UNSET, Struct, UnsetType, to_builtins

from traaviis.kernel import reward
from traaviis.kernel.protocol import Task
from traaviis.objects.canonical import Document
from traaviis.objects.documents import REPOSITORY, EnvId, TaskSpec, load
from traaviis.objects.store import Objects
from traaviis.runs.records import Entry, Header, Persistence, Record, Rerun
from traaviis.runs.summary import summarize


class EvaluationIndex(Struct, kw_only=True):
    evaluation_version: str = "traaviis.evaluation.v1"
    env_id: EnvId | None = None
    substrate_profile: str = REPOSITORY
    split: str | None = None
    subject: Document | None = None
    repeat: int = 1
    aggregation_profile: Document = {}
    episodes: list[Entry]
    totals: Document = {}
    runtime_context: Document | None = None
    summary: Document | UnsetType = UNSET
    reruns: list[Rerun] | UnsetType = UNSET
    # How many attempts are still to be made.
    unfinished: int | UnsetType = UNSET


def index_of(
    header: Header,
    records: Iterable[Record],
    runtime_context: Document | None,
    exported: Mapping[str, str | None] | None = None,
) -> Document:
    """`exported` has each export's error, or None where it went well."""
    entries = sorted(map(Record.entry, records), key=lambda entry: (entry.task_id, entry.attempt))
    kept = Counter[str]()
    for entry in entries:
        entry.persistence = _persistence(entry.episode_id, exported)
        entry.bundle = entry.episode_id if entry.persistence.status == "closed" else None
        kept[entry.persistence.status] += 1
    rewards = [entry.reward for entry in entries if entry.reward is not None]
    statuses = Counter[str](entry.status for entry in entries)
    index = EvaluationIndex(
        env_id=header.env_id,
        substrate_profile=header.substrate_profile,
        split=header.split,
        subject=header.subject,
        repeat=header.repeat,
        aggregation_profile={
            "profile": "traaviis.aggregation.mean-over-scored.v1",
            "statistic": "arithmetic_mean",
            "population": "scored_episodes",
            "unscored_policy": "excluded",
            "scored": len(rewards),
            "unscored": len(entries) - len(rewards),
        },
        episodes=entries,
        totals={
            "tasks": len(entries),
            **{status: statuses[status] for status in ("ok", "invalid", "error")},
            "scored": len(rewards),
            "reward_sum": math.fsum(rewards) if rewards else 0,
            "reward_mean": math.fsum(rewards) / len(rewards) if rewards else None,
            "persistence_closed": kept["closed"],
            "persistence_error": kept["error"],
        },
        runtime_context=runtime_context,
        reruns=header.reruns or UNSET,
        unfinished=max(0, header.planned - len(entries)) or UNSET,
    )
    return dict(to_builtins(index))


def _persistence(episode_id: str | None, exported: Mapping[str, str | None] | None) -> Persistence:
    if exported is None:
        return Persistence(False, "not_requested")
    if episode_id is None:
        return Persistence(True, "unavailable", "no_episode")
    if error := exported.get(episode_id, "the run stopped before the export"):
        return Persistence(True, "error", "write_failed", error)
    return Persistence(True, "closed")


def reward_range(objects: Objects, task_ids: Iterable[str]) -> tuple[float, float]:
    one_of_each = {load(objects, task_id, TaskSpec).reward_id: task_id for task_id in task_ids}
    ranges = [reward.bounds(Task.load(objects, each).reward) for each in one_of_each.values()]
    return min((low for low, _ in ranges), default=0), max((high for _, high in ranges), default=1)


def summary_of(objects: Objects, index: Document, repeat: int) -> Document:
    task_ids = {entry["task_id"] for entry in index["episodes"]}
    bounds = reward_range(objects, task_ids)
    plans = (load(objects, task_id, TaskSpec).test_plan for task_id in task_ids)
    trimmed = sum(map(_leaves_tests_out, plans))
    return summarize(index["episodes"], repeat, bounds) | (
        {"trimmed_tasks": trimmed} if trimmed else {}
    )


def _leaves_tests_out(plan: object) -> bool:
    match plan:
        case {"commands": [*commands]}:
            return any(isinstance(each, dict) and each.get("left_out") for each in commands)
    return False
