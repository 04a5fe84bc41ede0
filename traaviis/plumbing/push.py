"""`push`: publish environments and results."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

from traaviis.objects.links import closure
from traaviis.objects.refusal import NameUnknown, UsageFault
from traaviis.objects.scratch import Scratch
from traaviis.objects.store import Store, Transaction
from traaviis.sharing.remotes import Remote, Transfer
from traaviis.sharing.shipping import contents_of, ref_of
from traaviis.terminal.console import json_option
from traaviis.terminal.printing import report_transfer


def push(
    store: Store,
    destination: str | Path,
    names: Sequence[str],
    *,
    solutions: bool = True,
    force: bool = False,
) -> Transfer:
    """Send the objects that the destination lacks, and only then the names."""
    transaction = Transaction(store)
    published = {
        ref: contents_of(transaction, [ref], solutions=solutions) for ref in _refs(store, names)
    }
    with Scratch() as scratch:
        remote = Remote(destination, scratch.path)
        if remote.protocol.startswith("http"):
            raise UsageFault(
                "REMOTE_READ_ONLY",
                "HTTP is for pulling",
                "push to the folder that the server shows",
            )
        if remote.names() is None:
            remote.update_marker()
        for ref, contents in published.items():
            there = None if force else remote.published(ref)
            if there and there.refs[ref].target != contents.refs[ref].target:
                raise UsageFault(
                    "REF_CONFLICT",
                    f"{ref} is something else in {remote.shown}",
                    "pass --force to replace it, or publish under another name",
                )
        nodes = [node for contents in published.values() for node in contents.nodes()]
        transfer = remote.send(transaction, closure(transaction, nodes))
        for ref, contents in published.items():
            remote.publish(ref, contents)
        remote.update_marker()
    return replace(transfer, names=list(published))


def _refs(store: Store, names: Sequence[str]) -> list[str]:
    found = {name: ref_of(store, name) for name in names}
    for name in (name for name, ref in found.items() if ref is None):
        raise NameUnknown(
            "NAME_UNKNOWN",
            f"no ref is named {name!r}",
            "`trvs show-ref` lists them; `trvs update-ref` gives an id a name",
        )
    return sorted(set(filter(None, found.values())))


@click.command("push")
@click.argument("destination", metavar="DEST")
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
@click.option("--no-solutions", is_flag=True, help="Leave environments' solutions out.")
@click.option("--force", is_flag=True, help="Replace a name that means something else there.")
@json_option
def command(
    destination: str, names: tuple[str, ...], no_solutions: bool, force: bool, as_json: bool
) -> None:
    """Publish environments, evaluations and batches to a folder or s3://BUCKET/PATH.

    \b
    Example:
      trvs push s3://results/team lab first
    """
    with Store() as store:
        transfer = push(store, destination, names, solutions=not no_solutions, force=force)
    report_transfer(transfer, "pushed", as_json)
