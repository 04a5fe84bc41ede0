"""The document of a batch: every pair of candidates, compared on every task."""

import itertools
from collections.abc import Callable, Iterator, Mapping

from traaviis.objects.canonical import Document
from traaviis.objects.refusal import Refusal, UsageFault
from traaviis.plumbing import find_runs
from traaviis.plumbing.find_runs import Kept
from traaviis.plumbing.replay import Replayer, closed_pair
from traaviis.report import comparison
from traaviis.substrates.exports import EVALUATION

# Takes each comparison, with its path in an exported batch.
type Writer = Callable[[str, Document], None]


def batch_index(replayer: Replayer, evaluations: Mapping[str, Document], write: Writer) -> Document:
    """Compare every pair of finished evaluations on every task, and describe the whole."""
    first = next(iter(evaluations.values()))
    cells = {
        entry["task_id"]: {key: index["episodes"][row] for key, index in evaluations.items()}
        for row, entry in enumerate(first["episodes"])
    }
    entries = [entry for row in cells.values() for entry in row.values()]
    paired = [entry["episode_id"] for entry in entries if len(evaluations) > 1]
    replays = replayer.replay_all(filter(None, paired))
    tasks = [_compare_task(replayer, task_id, row, write) for task_id, row in cells.items()]
    scored = sum(entry["reward"] is not None for entry in entries)
    replayed = {name for replay in replays for name in replay.replayed}
    return {
        "batch_version": "traaviis.serial-batch.v1",
        **{key: first[key] for key in ("substrate_profile", "env_id", "split")},
        "task_ids": list(cells),
        "candidate_order": list(evaluations),
        "candidates": [
            {
                "candidate_key": key,
                "evaluation": f"candidates/{key}/{EVALUATION}",
                "episode_ids": [entry["episode_id"] for entry in index["episodes"]],
                "totals": index["totals"],
            }
            for key, index in evaluations.items()
        ],
        "tasks": tasks,
        "totals": {
            "candidate_count": len(evaluations),
            "task_count": len(cells),
            "episode_count": len(entries),
            "scored_count": scored,
            "unscored_count": len(entries) - scored,
            "comparison_count": sum(len(task["comparisons"]) for task in tasks),
            "refusal_count": sum(len(task["refusals"]) for task in tasks),
        },
        "summary": {"ranking": comparison.ranking(evaluations)},
        "runtime_context": replayer.harness.registry.runtime_context(replayed),
    }


def _compare_task(
    replayer: Replayer, task_id: str, row: Mapping[str, Document], write: Writer
) -> Document:
    compared, refusals = [], []
    for keys in itertools.combinations(row, 2):
        named = dict(zip(("left_candidate", "right_candidate"), keys, strict=True))
        try:
            if lost := [key for key in keys if row[key]["episode_id"] is None]:
                raise UsageFault("EPISODE_UNAVAILABLE", f"{lost[0]} has no episode", "")
            store = replayer.harness.store
            sides = [(store, replayer.replay(row[key]["episode_id"])) for key in keys]
            report = comparison.of_episodes(*closed_pair(sides, replayer.harness.registry))
        except Refusal as refusal:
            refusals.append({**named, "code": refusal.code, "detail": refusal.cause})
            continue
        member = f"comparisons/{task_id}/{'--'.join(keys)}.json"
        write(member, report)
        compared.append({**named, "relation": report["relation"], "comparison_member": member})
    shown = ("episode_id", "status", "reward")
    episodes = {key: {part: entry[part] for part in shown} for key, entry in row.items()}
    return {"task_id": task_id, "episodes": episodes, "comparisons": compared, "refusals": refusals}


def batch_untruths(replayer: Replayer, kept: Kept, indexes: dict[str, Document]) -> Iterator[str]:
    scopes = {(index["env_id"], index["split"], index["repeat"]) for index in indexes.values()}
    if list(indexes) != kept.header.candidates or scopes != {
        (kept.header.env_id, kept.header.split, 1)
    }:
        yield "its candidates were not all evaluated, or not on the same tasks"
        return
    stated = find_runs.read_index(replayer.harness.store, kept)
    derived = batch_index(replayer, indexes, lambda member, document: None)
    for key in sorted(stated.keys() | derived.keys()):
        if stated.get(key) != derived.get(key):
            yield f"the batch's `{key}` does not follow from its evaluations"
    if (kept.header.totals, kept.header.summary) != (derived["totals"], derived["summary"]):
        yield "the batch's header does not agree with its index"
