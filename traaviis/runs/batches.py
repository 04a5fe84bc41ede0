"""The document of a batch: every pair of candidates, compared on every task."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping

from msgspec import structs

from traaviis.formats.exports import EVALUATION
from traaviis.kernel.replay import Replay
from traaviis.objects.canonical import Document
from traaviis.objects.refusal import Refusal, UsageFault
from traaviis.runs import comparison
from traaviis.runs.finding import StoredRun, evaluations_of, read_index
from traaviis.runs.harness import Harness
from traaviis.runs.records import Header
from traaviis.runs.replays import closed_pair

# Takes each comparison, with its path in an exported batch.
type Writer = Callable[[str, Document], None]


def batch_header(parts: Mapping[str, Header]) -> Header:
    """Return the header of a batch, from those of its candidates' evaluations."""
    keys = sorted(map(checked_key, parts))
    agents = [parts[key].agent or {} for key in keys]
    return structs.replace(
        parts[keys[0]],
        candidates=keys,
        planned=sum(part.planned for part in parts.values()),
        agent={key: [each.get(key) for each in agents] for key in ("command", "files", "sandbox")},
        reruns=[],
    )


def checked_key(key: object) -> str:
    if isinstance(key, str) and re.fullmatch(r"(?!.*--)[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", key):
        return key
    raise UsageFault(
        "CANDIDATE_KEY_INVALID",
        f"{str(key)[:100]!r} cannot be a candidate's key",
        "use up to 64 letters, digits, `_`, `.` and single `-`, starting with a letter or digit",
    )


def batch_index(
    harness: Harness,
    evaluations: Mapping[str, Document],
    replays: Mapping[str, Replay],
    write: Writer,
) -> Document:
    """Compare every pair of finished evaluations on every task, and describe the whole."""
    first = next(iter(evaluations.values()))
    cells = {
        entry["task_id"]: {key: index["episodes"][row] for key, index in evaluations.items()}
        for row, entry in enumerate(first["episodes"])
    }
    entries = [entry for row in cells.values() for entry in row.values()]
    paired = [entry["episode_id"] for entry in entries if len(evaluations) > 1]
    tasks = [_compare_task(harness, replays, task_id, row, write) for task_id, row in cells.items()]
    scored = sum(entry["reward"] is not None for entry in entries)
    replayed = {name for oid in paired if oid for name in replays[oid].replayed}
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
        "runtime_context": harness.registry.runtime_context(replayed),
    }


def _compare_task(
    harness: Harness,
    replays: Mapping[str, Replay],
    task_id: str,
    row: Mapping[str, Document],
    write: Writer,
) -> Document:
    compared, refusals = [], []
    for keys in itertools.combinations(row, 2):
        named = dict(zip(("left_candidate", "right_candidate"), keys, strict=True))
        try:
            if lost := [key for key in keys if row[key]["episode_id"] is None]:
                raise UsageFault("EPISODE_UNAVAILABLE", f"{lost[0]} has no episode", "")
            sides = [(harness, replays[row[key]["episode_id"]]) for key in keys]
            report = comparison.of_episodes(*closed_pair(sides))
        except Refusal as refusal:
            refusals.append({**named, "code": refusal.code, "detail": refusal.cause})
            continue
        member = f"comparisons/{task_id}/{'--'.join(keys)}.json"
        write(member, report)
        compared.append({**named, "relation": report["relation"], "comparison_member": member})
    shown = ("episode_id", "status", "reward")
    episodes = {key: {part: entry[part] for part in shown} for key, entry in row.items()}
    return {"task_id": task_id, "episodes": episodes, "comparisons": compared, "refusals": refusals}


def batch_untruths(
    harness: Harness, kept: StoredRun, replays: Mapping[str, Replay]
) -> Iterator[str]:
    """Hold a batch against its evaluations, which are known to be true."""
    header, parts = kept.header, evaluations_of(harness.store, kept)
    scopes = {
        (part.header.env_id, part.header.split, part.header.repeat) for part in parts.values()
    }
    if list(parts) != header.candidates or scopes != {(header.env_id, header.split, 1)}:
        yield "its candidates were not all evaluated, or not on the same tasks"
        return
    stated = read_index(harness.store, kept)
    indexes = {key: read_index(harness.store, part) for key, part in parts.items()}
    derived = batch_index(harness, indexes, replays, lambda member, document: None)
    for key in sorted(stated.keys() | derived.keys()):
        if stated.get(key) != derived.get(key):
            yield f"the batch's `{key}` does not follow from its evaluations"
    if (header.totals, header.summary) != (derived["totals"], derived["summary"]):
        yield "the batch's header does not agree with its index"
    whole = batch_header({key: part.header for key, part in parts.items()})
    shared = ("substrate_profile", "subject", "runner", "rescored_from", "served", "finished")
    if (header.agent, header.planned) != (whole.agent, whole.planned) or any(
        getattr(header, key) != getattr(p.header, key) for key in shared for p in parts.values()
    ):
        yield "the batch's header does not agree with those of its evaluations"
