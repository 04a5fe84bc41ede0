"""`import swebench`: SWE-bench rows as an `env.toml` folder."""

from collections.abc import Sequence
from typing import Any

import click

from traaviis.adapters.lab import Finding
from traaviis.adapters.swebench.importing import import_swebench
from traaviis.objects.store import Store
from traaviis.porcelain.importing import options
from traaviis.terminal.console import json_option, say
from traaviis.terminal.figures import counted
from traaviis.terminal.options import confinement_options, jobs_option


def _as_clones(_: click.Context, __: click.Parameter, given: Sequence[str]) -> dict[str, str]:
    if bare := [each for each in given if not all(each.partition("="))]:
        raise click.BadParameter(f"write {bare[0]!r} as OWNER/NAME=PATH")
    return dict(each.split("=", 1) for each in given)


@click.command("swebench")
@click.argument("file", metavar="ROWS")
@click.argument("test_command", metavar="[-- TEST COMMAND...]", nargs=-1)
@options.into_option
@click.option(
    "--instance",
    "instances",
    multiple=True,
    metavar="GLOB",
    help="Take only the rows whose id matches.",
)
@click.option("--limit", metavar="N", type=click.IntRange(1), help="Take only the first N rows.")
@click.option(
    "--repo",
    "repositories",
    multiple=True,
    metavar="OWNER/NAME=PATH",
    callback=_as_clones,
    help="A clone to use in place of GitHub's.",
)
@options.requirement_option
@options.setup_option
@options.environment_option
@jobs_option
@json_option
@confinement_options
def command(as_json: bool, **settings: Any) -> int:
    """Make a task of each SWE-bench row in ROWS: a file, or a Hugging Face data set's name.

    Each gets the Python, packages, build and test command of its official image, unless you give
    --requirement or --setup, and is tried with its own patch. After an interruption, the same
    command goes on.

    \b
    Example:
      trvs import swebench SWE-bench/SWE-bench_Verified --into lab --instance 'sympy*' --limit 5
    """
    progress = options.Progress()

    def tell(finding: Finding, recalled: bool) -> None:
        progress(finding, recalled)
        if finding.reason and (finding.task or finding.log):
            say(f"it cannot run: {finding.reason}", err=True)
            options.quote(finding.log)
        elif finding.task and (lost := finding.task["test"][0].get("left_out")):
            say(f"without {counted(len(lost), 'test')} that cannot pass here", err=True)

    with Store(create=True) as store, options.resumable():
        imported = import_swebench(**settings, store=store, on_finding=tell)
    return options.report_import(imported, as_json)
