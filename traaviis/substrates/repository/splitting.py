"""Dividing a real change into the tests that a task hides and the solution that it asks for."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from traaviis.objects import trees
from traaviis.objects.documents import FileEntry
from traaviis.objects.store import Transaction
from traaviis.objects.trees import Changes, Snapshot
from traaviis.substrates.repository.changes import is_cache
from traaviis.substrates.repository.plan import Plan
from traaviis.substrates.repository.protection import Protection

_HINTS_AT_TESTS = re.compile(r"test|spec|\.bats|__snapshots__|__mocks__", re.IGNORECASE)
_PROSE = re.compile(
    r"""
      ([^/]*|docs?/.*) \.(md|rst|adoc) | docs?/.*\.txt
    | (AUTHORS|CHANGELOG|CHANGES|HISTORY|LICENSE|NEWS|README) (\.txt)?
    """,
    re.VERBOSE,
)


class Split(NamedTuple):
    """A commit as hidden tests and a solution."""

    hidden: dict[str, FileEntry]
    solution: Changes


def may_hold_tests(paths: Collection[str], command: Sequence[str]) -> bool:
    """Say from names alone whether `split_change` could find a test. Most commits have none."""
    words = " ".join(command)
    return any(_HINTS_AT_TESTS.search(path) or path in words for path in paths)


def is_only_prose(paths: Collection[str]) -> bool:
    return all(map(_PROSE.fullmatch, paths))


def split_change(transaction: Transaction, tree: Snapshot, plan: Plan, change: Changes) -> Split:
    """Hide exactly what grading protects, since no agent's change to that would count."""
    change = {path: entry for path, entry in change.items() if not is_cache(path)}
    hidden: dict[str, FileEntry] = {}
    # Twice, since new test files can make a test folder of the one that they are in.
    for _ in range(2):
        known = Snapshot({path: entry.blob for path, entry in hidden.items()}, {})
        solution, protected = Protection(transaction, tree, known, plan).divide(transaction, change)
        hidden = {path: entry for path in protected if (entry := change[path])}
    # Hidden files cannot delete, and an empty module has no tests left to fail.
    written = Snapshot({path: entry.blob for path, entry in hidden.items()}, {})
    for path in protected:
        if path.endswith(".py") and path not in hidden and not written.in_the_way(path):
            hidden[path] = FileEntry("0644", transaction.put(b""))
    return Split(hidden, solution)


def as_snapshot(transaction: Transaction, laid: dict[str, FileEntry]) -> str:
    tree = trees.TreeBuilder(transaction)
    for path, entry in laid.items():
        if entry.mode == trees.LINK:
            tree.add_link(path, transaction.read(entry.blob).decode(errors="replace"))
        else:
            tree.add_file(path, transaction.stream(entry.blob), int(entry.mode, 8))
    return transaction.put_document("snap", tree.document())
