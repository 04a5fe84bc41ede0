"""`diff-results`: the document that compares two evaluations, or two episodes."""

import contextlib
from pathlib import Path

import click

from traaviis.objects import layout
from traaviis.objects.canonical import Document
from traaviis.objects.refusal import UsageFault
from traaviis.objects.store import Store
from traaviis.runs import comparison
from traaviis.runs.finding import find_index
from traaviis.sandbox.launch import Confinement
from traaviis.terminal.console import print_json
from traaviis.terminal.options import confinement_options


def diff_results(
    left: str | Path,
    right: str | Path,
    store: Store | None = None,
    confinement: Confinement | None = None,
) -> Document:
    """Compare two evaluations (names or exported folders), or two episodes (ids or folders)."""
    with contextlib.ExitStack() as stack:
        if store is None and layout.exists(layout.locate()):
            store = stack.enter_context(Store())
        one, other = (find_index(store, name) for name in (left, right))
        if one is None and other is None:
            from traaviis.plumbing.replay_episode import replaying
            from traaviis.runs.replays import closed_pair

            sides = stack.enter_context(replaying([left, right], store, confinement))
            return comparison.of_episodes(*closed_pair(sides))
    if one is None or other is None:
        raise UsageFault(
            "KIND_MISMATCH",
            f"{right if one else left} is not an evaluation, and {left if one else right} is",
            "compare two evaluations, or two episodes; `trvs log` lists the names",
        )
    report = comparison.of_evaluations(one, other)
    if report["paired"] is None and report["rescored_apart"]:
        raise UsageFault("TASK_MISMATCH", "they share no task", rescore_advice(report, left, right))
    if report["paired"] is None:
        raise UsageFault(
            "TASK_MISMATCH",
            f"no task is scored in both {left} and {right}",
            "evaluate both on the same environment and split",
        )
    return report


def rescore_advice(report: Document, left: str | Path, right: str | Path) -> str:
    moved, other = (left, right) if report["rescored_apart"][0] == "left" else (right, left)
    return f"{moved} was rescored; run `trvs rescore {other}` with the same --reward or --env"


@click.command("diff-results")
@click.argument("left", metavar="A")
@click.argument("right", metavar="B")
@confinement_options
def command(left: str, right: str, confinement: Confinement) -> None:
    """Print the comparison of two evaluations, or of two episodes after replaying them.

    \b
    Example:
      trvs diff-results idle fixer
    """
    print_json(diff_results(left, right, None, confinement))
