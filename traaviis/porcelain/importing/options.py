"""The options and the report that all importers share."""

import contextlib
import shlex
from collections.abc import Iterator, Sequence

import click

from traaviis.adapters.lab import Finding, Imported
from traaviis.terminal.console import print_json, say
from traaviis.terminal.figures import counted


def _as_variables(_: click.Context, __: click.Parameter, given: Sequence[str]) -> dict[str, str]:
    if bare := [setting for setting in given if "=" not in setting.lstrip("=")]:
        raise click.BadParameter(f"write {bare[0]!r} as KEY=VALUE")
    return dict(setting.split("=", 1) for setting in given)


into_option = click.option("--into", metavar="DIR", required=True, help="The folder to write.")
requirement_option = click.option(
    "--requirement",
    "requirements",
    multiple=True,
    metavar="R",
    help="A Python package that the tests need, such as pytest==8.3.5.",
)
setup_option = click.option(
    "--setup",
    multiple=True,
    metavar="COMMAND",
    help="A build step for each task, such as 'pip install -e .'.",
)
environment_option = click.option(
    "--env",
    "environment",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_as_variables,
    help="A variable for the agent and the tests, such as PYTHONPATH=src.",
)


def report_import(imported: Imported, as_json: bool) -> int:
    """Print what was imported and what was not. With no task there is nothing to pack: exit 2."""
    folder, tasks = str(imported.folder), imported.tasks
    if as_json:
        print_json({"folder": folder, "tasks": tasks, "left_out": imported.left_out})
    else:
        for name, reason in imported.left_out.items():
            say(f"left out {name}: {reason}")
    if not tasks:
        say("[IMPORT_EMPTY] no task could be imported", err=True)
        say("next: mend what the reasons name, and import again", err=True)
        return 2
    say(f"wrote {counted(len(tasks), 'task')} to {folder}/env.toml", err=as_json, bold=True)
    say(f"next: trvs pack {shlex.quote(folder)}", err=as_json)
    return 0


class Progress:
    """Says what becomes of each commit or row."""

    def __init__(self) -> None:
        self._tried = self._tasks = 0
        self.first_log = ""

    def __call__(self, finding: Finding, recalled: bool) -> None:
        self._tried += 1
        self._tasks += finding.task is not None
        self.first_log = self.first_log or finding.log
        what = ("task" if finding.task else "left out") + (", as found before" if recalled else "")
        count = f"[{self._tried} tried, {counted(self._tasks, 'task')}]"
        say(f"{count} {finding.name}: {what}", err=True, color="green" if finding.task else None)


@contextlib.contextmanager
def resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        raise KeyboardInterrupt("interrupted; the same command goes on from here") from None


def quote(log: str) -> None:
    for line in log.splitlines():
        say(f"| {line}", err=True)
