"""Statistics and counts, in words."""

from traaviis.objects.canonical import Document
from traaviis.runs.paired import TAIL


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number} {noun if number == 1 else plural or noun + 's'}"


def sentences(summary: Document) -> list[str]:
    """Say a summary. A mean never stands without its denominator and the count of errors."""
    counts = [
        counted(summary["errors"], "error"),
        counted(summary["crashes"], "crash", "crashes"),
        counted(summary["timeouts"], "timeout"),
    ]
    for key, words in (
        ("invalid", "invalid"),
        ("over_limit", "over a limit"),
        ("floods", "flooded"),
    ):
        counts += [f"{summary[key]} {words}"] if summary[key] else []
    if summary["mean"] is None:
        return [
            f"no score: 0 of {counted(summary['episodes'], 'episode')} scored",
            ", ".join(counts),
        ]
    low, high = summary["interval"]
    lines = [
        f"mean {figure(summary['mean'])} over {summary['scored']} of "
        f"{counted(summary['episodes'], 'episode')} (95% interval {figure(low)} to "
        f"{figure(high)}, {counted(summary['tasks_scored'], 'task')})",
        f"solved {summary['solved']}/{summary['scored']}; {', '.join(counts)}",
    ]
    if trimmed := summary.get("trimmed_tasks"):
        lines.append(f"tests that cannot pass here are left out of {counted(trimmed, 'task')}")
    passes = sorted(summary["pass_at_k"].items(), key=lambda item: int(item[0]))
    return lines + ([", ".join(f"pass@{k} {figure(p)}" for k, p in passes)] if passes else [])


def verdict(paired: Document, left: str, right: str) -> str:
    if paired["p_value"] >= 2 * TAIL:
        return "these tasks do not show that either is better"
    return f"{right if paired['mean_difference'] > 0 else left} is better on these tasks"


def paired_sentence(paired: Document) -> str:
    low, high = paired["interval"]
    test = "exact sign test" if paired["test"] == "exact_sign" else "paired t-test"
    return (
        f"mean difference {paired['mean_difference']:+.3f} over {counted(paired['tasks'], 'task')} "
        f"(95% interval {low:+.3f} to {high:+.3f}), p = {paired['p_value']:.3g} by {test}"
    )
