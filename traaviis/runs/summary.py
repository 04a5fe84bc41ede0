"""One evaluation in a few figures: the mean with its interval, pass@k, and how agents ended."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from traaviis.objects.canonical import Document

# The normal distribution's 97.5th percentile.
_Z = 1.959963984540054
_DIGITS = 6

type Bounds = tuple[float, float]


def by_task(entries: Iterable[Document]) -> dict[str, list[Document]]:
    """Group the scored entries. Repeats of one task are one cluster."""
    clusters = defaultdict(list)
    for entry in entries:
        if entry["reward"] is not None:
            clusters[entry["task_id"]].append(entry)
    return clusters


def mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values)


def wilson_interval(average: float, count: int, bounds: Bounds) -> Bounds:
    """Return the 95% score interval of a mean of `count` values that lie within `bounds`.

    For rewards between the extremes it is conservative, since they vary less than 0 and 1 do.
    """
    least, span = bounds[0], bounds[1] - bounds[0]
    if span <= 0:
        return average, average
    share, weight = min(1.0, max(0.0, (average - least) / span)), _Z * _Z / count
    centre = (share + weight / 2) / (1 + weight)
    reach = math.sqrt(weight * share * (1 - share) + weight * weight / 4) / (1 + weight)
    return least + span * max(0.0, centre - reach), least + span * min(1.0, centre + reach)


def pass_at(k: int, attempts: int, solved: int) -> float:
    """Return the unbiased estimate of the chance that one of k attempts solves a task."""
    return 1 - math.comb(attempts - solved, k) / math.comb(attempts, k)


def summarize(entries: Sequence[Document], repeat: int, bounds: Bounds) -> Document:
    clusters = by_task(entries).values()
    rewards = [entry["reward"] for cluster in clusters for entry in cluster]
    bounds = min([bounds[0], *rewards]), max([bounds[1], *rewards])
    interval = wilson_interval(mean(rewards), len(clusters), bounds) if rewards else None
    passes = {}
    for k in sorted({1, repeat, *(k for k in (5, 10, 100) if k < repeat)}) if repeat > 1 else ():
        estimates = [
            pass_at(k, len(cluster), sum(entry["solved"] for entry in cluster))
            for cluster in clusters
            if len(cluster) >= k
        ]
        passes[str(k)] = round(mean(estimates), _DIGITS) if estimates else None
    endings = Counter(entry["ending"] for entry in entries)
    return {
        "mean": mean(rewards) if rewards else None,
        "interval": [round(end, _DIGITS) for end in interval] if interval else None,
        "reward_range": list(bounds),
        "episodes": len(entries),
        "scored": len(rewards),
        "tasks_scored": len(clusters),
        "solved": sum(entry["solved"] for entry in entries),
        "pass_at_k": passes,
        "errors": sum(entry["status"] == "error" for entry in entries),
        "invalid": sum(entry["status"] == "invalid" for entry in entries),
        "crashes": endings["crashed"],
        "timeouts": endings["timed_out"],
        "over_limit": sum(n for ending, n in endings.items() if str(ending).endswith("_limit")),
        "floods": sum(entry["flooded"] for entry in entries),
    }
