"""`pull`: fetch published environments and results."""

from collections.abc import Sequence
from pathlib import Path

import click

from traaviis.objects import links
from traaviis.objects.packfile import Contents
from traaviis.objects.refusal import NameUnresolved, UsageFault
from traaviis.objects.scratch import Scratch
from traaviis.objects.store import Store, Transaction
from traaviis.sharing.remotes import Remote, Transfer
from traaviis.sharing.shipping import family, take_refs
from traaviis.terminal.console import json_option
from traaviis.terminal.printing import report_transfer

_OBJECTS_PER_COMMIT = 2048


def pull(
    store: Store, source: str | Path, names: Sequence[str] = (), *, force: bool = False
) -> Transfer:
    """Fetch the objects that are missing or damaged here, and only then move the refs."""
    transfer, contents = Transfer(), Contents()
    with Scratch() as scratch, store.batch() as transaction:
        remote = Remote(source, scratch.path)
        listed = remote.names()
        if listed is None:
            raise UsageFault(
                "REMOTE_MISSING", f"nothing was pushed to {remote.shown}", "check the address"
            )
        for name in names or listed:
            ref, published = _find(remote, name, listed)
            transfer.names.append(ref)
            own = (
                each for each in published.refs if each == ref or each.startswith((*family(ref),))
            )
            contents.refs.update({each: published.refs[each] for each in own})
        _fetch_closure(remote, transaction, contents.nodes(), transfer)
        take_refs(transaction, contents, remote.shown, force=force)
    return transfer


def _find(remote: Remote, name: str, listed: list[str]) -> tuple[str, Contents]:
    spelled = (name, *(f"{namespace}/{name}" for namespace in ("envs", "evals", "batches")))
    candidates = [ref for ref in spelled if ref in listed] or spelled
    found = {ref: contents for ref in candidates if (contents := remote.published(ref))}
    if len(found) != 1:
        raise NameUnresolved(
            "NAME_AMBIGUOUS" if found else "NAME_UNKNOWN",
            f"{name!r} names {' and '.join(found) or 'nothing'} in {remote.shown}",
            f"it has {', '.join(listed[:20]) or 'no names yet'}",
        )
    return found.popitem()


def _fetch_closure(
    remote: Remote, transaction: Transaction, level: list[str], transfer: Transfer
) -> None:
    seen: set[str] = set()
    while level := [node for node in dict.fromkeys(level) if node not in seen]:
        seen.update(level)
        oids = [
            oid for oid in dict.fromkeys(map(links.id_of, level)) if not transaction.has_intact(oid)
        ]
        optional = {*oids} - {links.id_of(node) for node in level if not links.may_be_absent(node)}
        for start in range(0, len(oids), _OBJECTS_PER_COMMIT):
            moved = remote.fetch(transaction, oids[start : start + _OBJECTS_PER_COMMIT], optional)
            transfer.objects += moved.objects
            transfer.bytes += moved.bytes
            # What has arrived stays, so that an interrupted pull goes on from here.
            transaction.commit()
        inner = (node for node in level if not links.is_leaf(node))
        level = [link for node in inner for link in links.links(transaction, node)]


@click.command("pull")
@click.argument("source", metavar="SRC")
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--force", is_flag=True, help="Replace a name that means something else here.")
@json_option
def command(source: str, names: tuple[str, ...], force: bool, as_json: bool) -> None:
    """Fetch names, by default all, from a folder, s3://BUCKET/PATH or a static web server.

    \b
    Example:
      trvs pull https://example.org/results first
    """
    with Store(create=True) as store:
        transfer = pull(store, source, names, force=force)
    report_transfer(transfer, "pulled", as_json)
