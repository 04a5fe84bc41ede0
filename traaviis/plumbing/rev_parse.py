"""`rev-parse`: from an id, a prefix of one, a ref or a bare name to the id."""

import click

from traaviis.objects.names import rev_parse
from traaviis.objects.store import Store
from traaviis.terminal.console import answer, json_option

__all__ = ["rev_parse"]


@click.command("rev-parse")
@click.argument("names", nargs=-1, required=True)
@json_option
def command(names: tuple[str, ...], as_json: bool) -> None:
    """Print the id that each name stands for: a ref, a bare name, or a prefix of an id.

    \b
    Example:
      trvs rev-parse tasks/lab/fix-median
    """
    with Store() as store:
        found = [rev_parse(store, name) for name in names]
    answer(dict(zip(names, found, strict=True)), as_json, "\n".join(found))
