"""`archive`: an evaluation or a batch as one file that a stranger can verify."""

from pathlib import Path

import click

from traaviis.objects import files
from traaviis.objects.refusal import NameUnknown, UsageFault
from traaviis.objects.store import Store
from traaviis.plumbing.describe import describe
from traaviis.plumbing.pack_objects import pack_objects
from traaviis.terminal.console import answer, json_option


def archive(
    store: Store, name: str, file: str | Path, *, wheels: bool = True, notes: bool = True
) -> str:
    """Write the archive, and return the ref that it holds."""
    run = describe(store, name, rows=0)
    if "finished" not in run:
        raise NameUnknown("NAME_UNKNOWN", f"{name} is no evaluation or batch", "see `trvs log`")
    if not run["finished"]:
        cause = f"{run['ref']} is not finished"
        raise UsageFault("RUN_UNFINISHED", cause, "finish it with --resume")
    with files.new_file(Path(file)) as opened:
        pack_objects(store, [run["ref"]], opened, layers=wheels, notes=notes)
    return str(run["ref"])


@click.command("archive")
@click.argument("name")
@click.argument("file")
@click.option("--no-wheels", is_flag=True, help="Leave out the toolchains; verifying builds them.")
@click.option("--no-notes", is_flag=True, help="Leave out test logs and transcripts.")
@json_option
def command(name: str, file: str, no_wheels: bool, no_notes: bool, as_json: bool) -> None:
    """Write an evaluation or a batch, with all that replay needs, as one FILE.

    It holds the hidden tests of its own tasks, and no solution.

    \b
    Example:
      trvs archive first first.trvs
    """
    with Store() as store:
        ref = archive(store, name, file, wheels=not no_wheels, notes=not no_notes)
    size = Path(file).stat().st_size
    answer(
        {"ref": ref, "file": file, "bytes": size},
        as_json,
        f"wrote {ref} to {file} ({size / 1e6:.2f} MB)\nto check it: trvs verify-eval {file}",
    )
