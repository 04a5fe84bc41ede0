"""Two evaluations of the same tasks: wins and losses, the mean difference, and how sure it is."""

import math
import statistics
from collections.abc import Sequence

from traaviis.objects.canonical import Document
from traaviis.runs.summary import Bounds, by_task, mean

_DIGITS = 12
TAIL = 0.025


def t_tail(t: float, freedom: int) -> float:
    """Return the chance that Student's t lies further from zero than this."""
    import mpmath

    return float(mpmath.betainc(freedom / 2, 0.5, 0, freedom / (freedom + t * t), regularized=True))


def t_critical(freedom: int) -> float:
    import mpmath

    excess = lambda t: t_tail(float(t), freedom) - 2 * TAIL  # noqa: E731
    return float(mpmath.findroot(excess, (1.9, 13), solver="ridder", tol=1e-13, verify=False))


def sign_test(wins: int, losses: int) -> float:
    """Return the exact two-sided p-value. For pass and fail, this is McNemar's exact test."""
    count, ways, tail = wins + losses, 1, 1
    for fewer in range(min(wins, losses)):
        ways = ways * (count - fewer) // (fewer + 1)
        tail += ways
    return min(1.0, 2 * tail / (1 << count))


def paired_statistics(differences: Sequence[float], span: float) -> Document:
    """Describe per-task differences of rewards whose range is `span` wide."""
    count, average = len(differences), mean(differences)
    wins, losses = sum(d > 0 for d in differences), sum(d < 0 for d in differences)
    error = statistics.stdev(differences) / math.sqrt(count) if count > 1 else 0
    by_t = t_tail(average / error, count - 1) if error else None
    if error:
        reach = t_critical(count - 1) * error
        interval: Bounds = (max(-span, average - reach), min(span, average + reach))
    else:
        # Equal differences have no spread, which is no reason for certainty: this share of
        # all tasks could differ in any way and still have gone unseen.
        unseen = 1 - TAIL ** (1 / count)
        interval = (average - unseen * (span + average), average + unseen * (span - average))
    # With one size of difference there is an exact test, and the t-test would be too hopeful.
    exact = by_t is None or len({abs(d) for d in differences if d}) == 1
    return {
        "tasks": count,
        "wins": wins,
        "losses": losses,
        "ties": count - wins - losses,
        "mean_difference": average,
        "interval": [round(end, _DIGITS) for end in interval],
        "test": "exact_sign" if exact else "paired_t",
        "p_value": sign_test(wins, losses) if exact else by_t,
    }


def pair(left: Sequence[Document], right: Sequence[Document], span: float) -> Document:
    """Pair two evaluations' entries by task. A win is a task on which the right side is higher."""
    names = {entry["task_id"]: entry.get("name", entry["task_id"]) for entry in (*left, *right)}
    sides = {"left": left, "right": right}
    means = {
        side: {task: mean([e["reward"] for e in each]) for task, each in by_task(entries).items()}
        for side, entries in sides.items()
    }
    listed = {side: {entry["task_id"] for entry in entries} for side, entries in sides.items()}
    rows, unmatched = [], []
    for task in sorted(names):
        row = {"task_id": task, "name": names[task], **{s: means[s].get(task) for s in sides}}
        lacking = [side for side in sides if row[side] is None]
        if lacking:
            why = (
                f"{'unscored' if task in listed[side] else 'absent'} on the {side}"
                for side in lacking
            )
            unmatched.append({**row, "reason": ", ".join(why)})
        else:
            # Rounded, so that the order of a float sum cannot turn a tie into a win.
            rows.append({**row, "difference": round(row["right"] - row["left"], _DIGITS)})
    differences = [row["difference"] for row in rows]
    widest = max([span, *map(abs, differences)])
    return {
        "paired": paired_statistics(differences, widest) if rows else None,
        "flipped": [row for row in rows if row["difference"]],
        "unmatched": unmatched,
    }
