"""`update-ref`: move or delete a ref, by compare-and-swap."""

import click

from traaviis.objects import ids, refs
from traaviis.objects.store import Store
from traaviis.plumbing.rev_parse import rev_parse


def update_ref(store: Store, ref: str, new: str | None, expected: str | None = refs.ANY) -> None:
    """Point a ref at an object, or delete it for None. An `expected` of None means absent."""
    if expected not in (None, refs.ANY) and not ids.is_id(expected):
        expected = rev_parse(store, str(expected))
    with store.batch() as transaction:
        refs.move(transaction, ref, None if new is None else rev_parse(store, new), expected)


@click.command("update-ref")
@click.argument("ref")
@click.argument("values", nargs=-1, metavar="[NEW] [OLD]")
@click.option("-d", "--delete", is_flag=True, help="Delete REF, with its log and its notes.")
def command(ref: str, values: tuple[str, ...], delete: bool) -> None:
    """Point REF at NEW. With OLD, only if it is OLD now; an empty OLD means absent.

    \b
    Examples:
      trvs update-ref keep/best episode-5f2a9c
      trvs update-ref -d evals/first
    """
    given: list[str | None] = [None, *values] if delete else [*values]
    if len(given) not in (1, 2):
        raise click.UsageError("give REF NEW [OLD], or -d REF [OLD]")
    with Store() as store:
        if delete:
            rev_parse(store, ref)
            if refs.read(store, ref) is None:
                raise click.UsageError("give the ref's full name, as `trvs show-ref` prints it")
        update_ref(store, ref, given[0], (given[1] or None) if given[1:] else refs.ANY)
