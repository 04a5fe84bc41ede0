"""`verify-closure`: all that an object reaches is present and whole. It runs nothing."""

import contextlib
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

import click

from traaviis.objects import ids
from traaviis.objects.links import as_root, closure
from traaviis.objects.refusal import Disagreement, Refusal
from traaviis.objects.store import Objects, Store
from traaviis.plumbing.console import json_option, print_json, say
from traaviis.plumbing.rev_parse import rev_parse
from traaviis.substrates.exports import Importer


@dataclass
class Closure:
    objects: int = 0
    # What is wrong, by the id at fault.
    faults: dict[str, str] = field(default_factory=dict)


def verify_closure(objects: Objects, roots: Iterable[str], *, indexes: bool = True) -> Closure:
    """With `indexes`, a blob among the roots is followed if it is an evaluation or the like."""
    found = Closure()

    def note(oid: str, fault: Refusal) -> None:
        found.faults[oid] = str(fault)

    for oid in closure(objects, map(as_root, roots) if indexes else roots, on_fault=note):
        found.objects += 1
        if ids.kind_of(oid) == ids.BLOB:  # Documents are checked as their links are read.
            try:
                for _ in objects.stream(oid):
                    pass
            except Refusal as fault:
                note(oid, fault)
    return found


@click.command("verify-closure")
@click.argument("names", nargs=-1, required=True, metavar="ID...")
@json_option
def command(names: tuple[str, ...], as_json: bool) -> int:
    """Check that all that each ID, ref or exported episode reaches is present and whole.

    \b
    Example:
      trvs verify-closure evals/first
    """
    total = Closure()
    for name in names:
        exported = os.path.isfile(Path(name, "episode-bundle.json"))
        with contextlib.ExitStack() as stack:
            store = stack.enter_context(Store.temporary() if exported else Store())
            try:
                root = Importer(store).read(Path(name)) if exported else rev_parse(store, name)
            except Disagreement as fault:
                total.faults[name] = str(fault)
                continue
            found = verify_closure(store, [root])
        total = Closure(total.objects + found.objects, total.faults | found.faults)
    if as_json:
        print_json({"outcome": "mismatch" if total.faults else "closed", **asdict(total)})
    elif total.faults:
        say("\n".join(total.faults.values()))
    else:
        say(f"closed: {total.objects} objects, all present and whole")
    return 1 if total.faults else 0
