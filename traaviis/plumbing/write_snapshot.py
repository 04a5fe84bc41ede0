"""`write-snapshot`: freeze a tree."""

from collections.abc import Sequence
from pathlib import Path

import click

from traaviis.objects import paths
from traaviis.objects.refusal import TaskFault
from traaviis.objects.store import Store
from traaviis.objects.trees import TreeBuilder
from traaviis.substrates.repository import freeze
from traaviis.terminal.console import say


def write_snapshot(
    store: Store, root: str | Path, exclude: Sequence[str] = (), revision: str | None = None
) -> str:
    """Freeze a folder, or with `revision` that commit of its repository. Return the id."""
    root = Path(root).resolve()
    own = [str(store.path.relative_to(root))] if store.path.is_relative_to(root) else []
    with store.batch() as transaction:
        excluded = paths.matcher([*exclude, *own])
        if revision is None:
            snapshot_id = freeze.freeze_folder(transaction, root, excluded, exclude)
        else:
            tree = TreeBuilder(transaction)
            document = tree.document(exclude, freeze.add_revision(tree, root, revision, excluded))
            snapshot_id = transaction.put_document("snap", document) if len(tree) else None
        if snapshot_id is None:
            raise TaskFault(
                "SUBJECT_EMPTY", f"{root} holds no file", "check the path and .gitignore"
            )
        return snapshot_id


@click.command("write-snapshot")
@click.argument("root", metavar="DIR", type=click.Path(exists=True, file_okay=False))
@click.option("--exclude", multiple=True, metavar="GLOB", help="Leave out the paths that match.")
@click.option("--rev", "revision", help="Freeze this git revision, not the files on disk.")
def command(root: str, exclude: tuple[str, ...], revision: str | None) -> None:
    """Freeze a tree and print its id. In a git work tree, ignored files are left out.

    \b
    Example:
      trvs write-snapshot my-project
    """
    with Store(create=True) as store:
        say(write_snapshot(store, root, exclude, revision))
