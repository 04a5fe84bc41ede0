"""`import git`: a task for each commit whose tests fail without its other changes."""

from collections import Counter
from typing import Any

import click

from traaviis.adapters.git_import import UNTRIED, import_git
from traaviis.adapters.lab import Imported
from traaviis.porcelain.importing import options
from traaviis.terminal.console import json_option, say
from traaviis.terminal.figures import counted
from traaviis.terminal.options import confinement_options, jobs_option


def _briefly(imported: Imported) -> Imported:
    """Count the commits that were never tried: a long history has thousands."""
    counts = Counter(reason for reason in imported.left_out.values() if reason in UNTRIED)
    left_out = {name: reason for name, reason in imported.left_out.items() if reason not in counts}
    for reason, count in counts.items():
        say(f"left out {counted(count, 'commit')}: {reason}")
    return Imported(imported.folder, imported.tasks, left_out)


@click.command("git")
@click.argument("repository", metavar="REPO")
@click.argument("test_command", metavar="-- TEST COMMAND...", nargs=-1, required=True)
@options.into_option
@options.requirement_option
@options.setup_option
@options.environment_option
@click.option("--limit", metavar="N", type=click.IntRange(1, 1_000_000), help="Stop at N tasks.")
@click.option("--range", "revisions", metavar="A..B", default="HEAD", help="The commits to read.")
@click.option("--first-parent", is_flag=True, help="Take each merge as one change.")
@click.option("--report", metavar="PATH", help="The JUnit XML file that the command writes.")
@click.option(
    "--test-timeout",
    metavar="SECONDS",
    type=click.IntRange(1),
    help="For each run.  [default: 600]",
)
@click.option(
    "--repeat",
    type=click.IntRange(1, 1000),
    default=3,
    show_default=True,
    help="Runs on each side that must agree.",
)
@jobs_option
@json_option
@confinement_options
def command(as_json: bool, **settings: Any) -> int:
    """Make a task of each commit whose tests fail without its other changes, newest first.

    The parent is the subject, the changed tests are hidden, the rest is the solution, and the
    message is the objective. After an interruption, the same command goes on.

    \b
    Example:
      trvs import git ../project --into lab --requirement pytest --limit 20 -- python -m pytest
    """
    progress = options.Progress()
    with options.resumable():
        imported = import_git(**settings, on_finding=progress)
    if not imported.tasks:
        options.quote(progress.first_log)
    return options.report_import(imported if as_json else _briefly(imported), as_json)
