"""The documents that compare two episodes, or two evaluations."""

import itertools
from collections.abc import Mapping

from traaviis.objects.canonical import Document
from traaviis.runs.paired import pair

_SHOWN = (
    "episode_id", "status", "validity", "reward", "trace_id", "outputs", "verification",
    "verifier_versions", "execution_facts",
)  # fmt: skip
_COMPARED = (
    "outputs", "verification", "verification_evidence", "verifier_versions", "execution_facts",
)  # fmt: skip


def of_episodes(left: Document, right: Document, runtime_context: Document) -> Document:
    """Return the `traaviis.comparison.v1` of two receipts for one task."""
    if None in (left["reward"], right["reward"]):
        difference, order = None, "incomparable"
    else:
        difference = right["reward"] - left["reward"]
        order = "equal" if not difference else "right_higher" if difference > 0 else "left_higher"
    return {
        "comparison_version": "traaviis.comparison.v1",
        **{key: left[key] for key in ("substrate_profile", "task_id", "reward_id", "subject")},
        "left": {key: left[key] for key in _SHOWN},
        "right": {key: right[key] for key in _SHOWN},
        "relation": {
            "reward": order,
            "right_minus_left": difference,
            "same_episode": left["episode_id"] == right["episode_id"],
            "same_trace": left["trace_id"] == right["trace_id"],
        },
        "differences": {key: _differing(left[key] or {}, right[key] or {}) for key in _COMPARED},
        "runtime_context": runtime_context,
    }


def of_evaluations(left: Document, right: Document) -> Document:
    """Compare two indexes as they stand. Nothing is replayed, so no verifier is attested."""
    ranges = [(index.get("summary") or {}).get("reward_range") or (0, 1) for index in (left, right)]
    span = max(high for _, high in ranges) - min(low for low, _ in ranges)
    shown = ("env_id", "split", "totals", "summary", "unfinished")
    return {
        "comparison_version": "traaviis.evaluation-comparison.v1",
        "left": {key: left.get(key) for key in shown},
        "right": {key: right.get(key) for key in shown},
        **pair(left["episodes"], right["episodes"], span),
        "rescored_apart": [
            side
            for side, one, other in (("left", left, right), ("right", right, left))
            if _was_rescored_past(one, other)
        ],
        "replayed": False,
    }


def ranking(evaluations: Mapping[str, Document]) -> list[Document]:
    """Order indexes by mean, each with its paired test against the next. Ties share a rank."""
    means = {key: index["summary"]["mean"] for key, index in evaluations.items()}
    scored = [mean for mean in means.values() if mean is not None]
    order = sorted(means, key=lambda key: (means[key] is None, -(means[key] or 0), key))
    return [
        {
            "candidate_key": key,
            "rank": None if means[key] is None else 1 + sum(mean > means[key] for mean in scored),
            "summary": evaluations[key]["summary"],
            "over_next": below and of_evaluations(evaluations[below], evaluations[key])["paired"],
        }
        for key, below in itertools.zip_longest(order, order[1:])
    ]


def _was_rescored_past(one: Document, other: Document) -> bool:
    """Say whether `one` has moved on from tasks at which `other` still stands."""
    theirs = {entry["task_id"] for entry in other["episodes"]}
    return any(
        entry["task_id"] not in theirs
        and not theirs.isdisjoint((entry.get("rescored_from") or {}).get("task_ids", ()))
        for entry in one["episodes"]
    )


def _differing(left: Document, right: Document) -> Document | None:
    keys = sorted(key for key in left.keys() | right.keys() if left.get(key) != right.get(key))
    return {key: {"left": left.get(key), "right": right.get(key)} for key in keys} or None
