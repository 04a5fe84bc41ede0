"""`compare`: which of two evaluations, or two episodes, is better."""

from pathlib import Path

import click

from traaviis.objects import files
from traaviis.objects.canonical import Document, pretty
from traaviis.objects.store import Store
from traaviis.plumbing.diff_results import diff_results, rescore_advice
from traaviis.sandbox.launch import Confinement
from traaviis.terminal.console import json_option, print_json, say, table
from traaviis.terminal.figures import figure, paired_sentence, sentences, verdict
from traaviis.terminal.options import confinement_options

_MAX_LISTED = 30


def compare(
    left: str | Path,
    right: str | Path,
    store: Store | None = None,
    confinement: Confinement | None = None,
) -> Document:
    """Compare two evaluations (names or exported folders), or two episodes (ids or folders)."""
    return diff_results(left, right, store, confinement)


def _print_evaluations(report: Document, left: str, right: str) -> None:
    for name, side in ((left, report["left"]), (right, report["right"])):
        lines = sentences(side["summary"])[:2] if side["summary"] else []
        lines += [f"unfinished: {side['unfinished']} still to run"] if side["unfinished"] else []
        say(f"{name}: {'; '.join(lines)}" if lines else name)
    paired = report["paired"]
    tally = ", ".join(f"{outcome} {paired[outcome]}" for outcome in ("wins", "losses", "ties"))
    say(f"\n{right} against {left}: {tally}")
    say(paired_sentence(paired))
    say(verdict(paired, left, right), bold=True)
    for title in ("flipped", "unmatched"):
        rows = [
            [
                "",
                str(row["name"]),
                figure(row["left"]),
                "->",
                figure(row["right"]),
                row.get("reason", ""),
            ]
            for row in report[title]
        ]
        if rows:
            say("\n".join([f"\n{title}:", *table(rows[:_MAX_LISTED])]))
        if len(rows) > _MAX_LISTED:
            say(f"  and {len(rows) - _MAX_LISTED} more; --json lists them all")
    if report["rescored_apart"]:
        say(f"\nnote: {rescore_advice(report, left, right)}")


def _print_episodes(report: Document) -> None:
    for side in ("left", "right"):
        say(f"{side:<5}  {report[side]['episode_id']}  reward {figure(report[side]['reward'])}")
    relation = report["relation"]
    by = "" if relation["right_minus_left"] is None else f", {relation['right_minus_left']:+.3f}"
    say(f"{relation['reward']}{by}; both replayed and closed", bold=True)
    for signal, states in (report["differences"]["verification"] or {}).items():
        say(f"  {signal}: {states['left']} -> {states['right']}")
    others = ("outputs", "verifier_versions", "execution_facts")
    differing = [name for key in others for name in report["differences"][key] or ()]
    if differing := differing + ([] if relation["same_trace"] else ["trace_id"]):
        say(f"  also differ: {', '.join(differing)}")


@click.command("compare")
@click.argument("left", metavar="A")
@click.argument("right", metavar="B")
@click.option("--output", metavar="FILE", help="Also write the JSON to FILE.")
@json_option
@confinement_options
def command(
    left: str, right: str, output: str | None, as_json: bool, confinement: Confinement
) -> None:
    """Compare two evaluations task by task, or replay and compare two episodes of one task.

    Differences are B minus A.

    \b
    Example:
      trvs compare idle fixer
    """
    report = compare(left, right, None, confinement)
    if output:
        files.write_whole(Path(output), pretty(report))
    if as_json:
        print_json(report)
    elif "paired" in report:
        _print_evaluations(report, left, right)
    else:
        _print_episodes(report)
