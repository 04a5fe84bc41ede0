"""`show`: explain an episode, a task, an environment, an evaluation, a batch or a map."""

import os
from pathlib import Path

import click

from traaviis.objects.canonical import Document
from traaviis.objects.refusal import UsageFault
from traaviis.objects.store import Store
from traaviis.plumbing.describe import describe, diff_of, store_to_describe
from traaviis.terminal.console import json_option, print_json, printable, write
from traaviis.terminal.descriptions import print_shown
from traaviis.terminal.maps import describe_start

_MAX_ROWS = 30


def show(
    store: Store, name: str | Path, *, rows: int | None = _MAX_ROWS, step: int | None = None
) -> Document:
    """Describe what a name stands for. `kind` says what it is; `rows` bounds an evaluation's.

    `step` chooses the frame that an episode on a map shows, in place of the last.
    """
    shown = _describe_file(name) if _is_world_file(name) else describe(store, name, rows, step)
    if step is not None and not (shown["kind"] == "episode" and shown["map"]):
        cause = f"{name} is no episode on a map, so it has no step to draw"
        raise UsageFault("KIND_MISMATCH", cause, "leave out --step")
    return shown


def _is_world_file(name: str | Path) -> bool:
    return Path(name).suffix.lower() == ".wrl" and not os.path.isdir(name)


def _describe_file(file: str | Path) -> Document:
    # Loaded here, so that repository tasks never pay for the engine.
    from traaviis.engine.profiles import lower_any
    from traaviis.engine.world import World
    from traaviis.porcelain.worlds.inputs import naming, read_world

    source, world_id = read_world(file)
    with naming(file):
        world = lower_any(source)
    if isinstance(world, World):
        cause = f"{os.fspath(file)} has no map to draw"
        raise UsageFault("KIND_MISMATCH", cause, "use `trvs inspect` or `trvs run`")
    return {
        "kind": "world",
        "profile": world.profile.name,
        "semantic_artifact_id": world_id,
        "map": describe_start(world),
    }


@click.command("show")
@click.argument("name")
@click.option("--diff", "diff_only", is_flag=True, help="Print only an episode's change, exactly.")
@click.option("--step", type=int, metavar="N", help="Draw an episode's map after step N.")
@click.option("--all", "everything", is_flag=True, help="Cut no list and no log.")
@json_option
def command(name: str, diff_only: bool, step: int | None, everything: bool, as_json: bool) -> None:
    """Explain an episode, a task, an environment, an evaluation or a batch.

    A world on a map is drawn, whether NAME is its task, its episode or its .wrl file.

    \b
    Examples:
      trvs show episode-5f2a9c
      trvs show episode-5f2a9c --diff | git apply
      trvs show episode-5f2a9c --step 12
    """
    with Store.temporary() if _is_world_file(name) else store_to_describe(name) as store:
        shown = show(store, name, rows=None if everything or as_json else _MAX_ROWS, step=step)
        if diff_only:
            if shown["kind"] != "episode":
                raise click.UsageError("--diff is for an episode")
            diff = diff_of(store, shown["receipt"]["episode_id"])
            write(printable(shown["diff"]).encode() if os.isatty(1) else diff)
        elif as_json:
            print_json(shown)
        else:
            print_shown(shown, everything=everything, step_only=step is not None)
