"""`verify-closure`: all that an object reaches is present and whole. It runs nothing."""

import contextlib
import os
from dataclasses import asdict
from pathlib import Path

import click

from traaviis.formats.exports import ExportReader
from traaviis.objects.links import Closure, verify_closure
from traaviis.objects.refusal import Disagreement
from traaviis.objects.store import Store
from traaviis.plumbing.rev_parse import rev_parse
from traaviis.terminal.console import json_option, print_json, say

__all__ = ["verify_closure"]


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
                root = ExportReader(store).read(Path(name)) if exported else rev_parse(store, name)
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
