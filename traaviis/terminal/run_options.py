"""The options of the commands that keep a run."""

import click

from traaviis.kernel.retries import DEFAULT_RETRIES
from traaviis.objects import refs
from traaviis.runs.records import RERUNS


def _label(context: click.Context, option: click.Parameter, name: str | None) -> str | None:
    return name if name is None else refs.require_label(name, "--name")


name_option = click.option(
    "--name", callback=_label, help="Keep the result as evals/NAME.  [default: a new name]"
)
resume_option = click.option("--resume", is_flag=True, help="Go on with a run that was stopped.")
rerun_option = click.option(
    "--rerun",
    multiple=True,
    type=click.Choice(list(RERUNS)),
    help="Resume, and run these kept attempts again too.",
)
retries_option = click.option(
    "--retries",
    type=click.IntRange(0, 100),
    default=DEFAULT_RETRIES,
    show_default=True,
    help="Tries more after a fault of the machine. No agent is run again.",
)
output_option = click.option(
    "--output", metavar="DIR", help="Also export each episode, and evaluation.json."
)
split_option = click.option("--split", default="all", show_default=True)
repeat_option = click.option(
    "--repeat", type=click.IntRange(min=1), default=1, help="Attempts at each task."
)
