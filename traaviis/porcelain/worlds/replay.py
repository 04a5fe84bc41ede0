"""`replay`: fold a world again, and hold it to an id and a film that were noted earlier."""

import click

from traaviis.objects.canonical import Document
from traaviis.porcelain.worlds.inputs import File, scenario_option
from traaviis.porcelain.worlds.run import run_world
from traaviis.porcelain.worlds.strip import say_table, short
from traaviis.terminal.console import json_option, print_json, say


def replay_world(
    world: File, scenario: File | None = None, *, expect: str | None = None, film: str | None = None
) -> Document:
    """Return the film strip, and whether the given id and final film were `reproduced`."""
    run = run_world(world, scenario)
    identity, final = run["semantic_artifact_id"], run["epochs"][-1]["film"]
    return {
        "semantic_artifact_id": identity,
        "scenario_digest": run["scenario_digest"],
        "reducer": run["reducer"],
        "final_film": final,
        "checked": expect is not None or film is not None,
        "reproduced": expect in (None, identity) and film in (None, final),
        "film_strip": [{key: row[key] for key in ("t", "label", "film")} for row in run["epochs"]],
    }


@click.command("replay")
@click.argument("world")
@scenario_option
@click.option("--expect", metavar="SEM", help="The whole id that the world must have.")
@click.option("--film", metavar="HASH", help="The whole hash that the final film must have.")
@json_option
def command(
    world: str, scenario: str | None, expect: str | None, film: str | None, as_json: bool
) -> None:
    """Fold WORLD again. Exits 1 if its id or its final film is not the one given.

    \b
    Example:
      trvs replay world.wrl --expect "$(cat world.id)"
    """
    result = replay_world(world, scenario, expect=expect, film=film)
    if as_json:
        print_json(result)
    else:
        _say_replay(result, expect, film)
    if not result["reproduced"]:
        raise SystemExit(1)


def _say_replay(result: Document, expect: str | None, film: str | None) -> None:
    strip = [[str(row["t"]), short(row["film"]), row["label"]] for row in result["film_strip"]]
    say_table([["t", "film", "label"], *strip])
    rows = []
    for name, found, given in [
        ("world", result["semantic_artifact_id"], expect),
        ("scenario", result["scenario_digest"], None),
        ("final film", result["final_film"], film),
    ]:
        rows.append([name, found])
        if given is not None and given != found:
            note = " (give it in full)" if found.startswith(given) else ""
            rows.append(["  expected", given + note])
    say()
    say_table(rows)
    if not result["checked"]:
        say("nothing was checked: give --expect or --film")
    elif result["reproduced"]:
        say("reproduced", color="green", bold=True)
    else:
        say("NOT REPRODUCED", color="red", bold=True)
