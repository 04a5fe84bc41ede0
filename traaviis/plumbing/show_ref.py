"""`show-ref`: the refs and their targets."""

import click

from traaviis.objects import refs
from traaviis.objects.store import Store
from traaviis.terminal.console import answer, json_option


def show_ref(store: Store, prefix: str = "") -> dict[str, str]:
    return refs.listing(store, prefix)


@click.command("show-ref")
@click.argument("prefix", default="")
@json_option
def command(prefix: str, as_json: bool) -> int:
    """List the refs whose names start with PREFIX. Exits 1 if a given PREFIX has none.

    \b
    Example:
      trvs show-ref evals/
    """
    with Store() as store:
        found = show_ref(store, prefix)
    answer(found, as_json, *(f"{oid} {ref}" for ref, oid in found.items()))
    return 1 if prefix and not found else 0
