"""`import harbor`: Harbor's tasks that need no image, each tried before it is kept."""

import click

from traaviis.adapters.harbor_import import import_harbor
from traaviis.objects.store import Store
from traaviis.porcelain.importing.options import into_option, report_import
from traaviis.runs.harness import Harness
from traaviis.sandbox.launch import Confinement
from traaviis.terminal.console import json_option, say
from traaviis.terminal.options import confinement_options, jobs_option


@click.command("harbor")
@click.argument("source", metavar="DIR", type=click.Path(exists=True, file_okay=False))
@into_option
@jobs_option
@json_option
@confinement_options
def command(
    source: str, into: str, jobs: int | None, as_json: bool, confinement: Confinement
) -> int:
    """Import a Harbor task, or a folder of them. One that needs an image is left out, by name.

    \b
    Example:
      trvs import harbor tasks/ --into lab
    """
    with Store.temporary() as store, Harness(store, confinement, jobs) as harness:
        imported = import_harbor(
            harness, source, into, on_task=lambda name: say(f"tried {name}", err=True)
        )
    return report_import(imported, as_json)
