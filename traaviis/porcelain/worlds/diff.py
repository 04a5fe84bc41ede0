"""`diff`: two worlds through one scenario, film by film."""

import os
from itertools import zip_longest

import click

from traaviis.engine.engines import load_engine
from traaviis.objects.canonical import Document
from traaviis.porcelain.worlds.inputs import (
    File,
    naming,
    read_scenario,
    read_world,
    scenario_option,
)
from traaviis.porcelain.worlds.strip import say_table, short
from traaviis.terminal.console import json_option, print_json, say


def diff_worlds(a: File, b: File, scenario: File | None = None) -> Document:
    """Compare two worlds' ids and films. A scenario written for either one drives both."""
    worlds = [(file, *read_world(file)) for file in (a, b)]
    identities = [identity for _, _, identity in worlds]
    document, engine = read_scenario(scenario), load_engine()
    sides, films = [], []
    for file, source, identity in worlds:
        if document is not None and document.get("world_semantic_id") in identities:
            document = document | {"world_semantic_id": identity}
        with naming(file, scenario):
            rows = engine.run(source, document)["epochs"]
        films.append([row["film"] for row in rows])
        sides.append(
            {"world": os.fspath(file), "semantic_artifact_id": identity, "epochs": len(rows)}
        )
    epochs = [
        {"t": t, "a_film": left, "b_film": right, "match": left == right}
        for t, (left, right) in enumerate(zip_longest(*films), 1)
    ]
    return {
        "a": sides[0],
        "b": sides[1],
        "identity_match": identities[0] == identities[1],
        "films_identical": films[0] == films[1],
        "first_divergence": next((row["t"] for row in epochs if not row["match"]), None),
        "epochs": epochs,
    }


@click.command("diff")
@click.argument("a")
@click.argument("b")
@scenario_option
@json_option
def command(a: str, b: str, scenario: str | None, as_json: bool) -> None:
    """Fold worlds A and B through one scenario. Exits 1 if any film differs.

    \b
    Example:
      trvs diff examples/worlds/golden-spinner.wrl examples/worlds/blank-spinner.wrl
    """
    result = diff_worlds(a, b, scenario)
    (print_json if as_json else _say_diff)(result)
    if not result["films_identical"]:
        raise SystemExit(1)


def _say_diff(result: Document) -> None:
    say_table([[s, result[s]["semantic_artifact_id"], result[s]["world"]] for s in ("a", "b")])
    say()
    rows = [
        [str(row["t"]), short(row["a_film"]), "=" if row["match"] else "!=", short(row["b_film"])]
        for row in result["epochs"]
    ]
    say_table([["t", "a", "", "b"], *rows])
    ids = "the same id" if result["identity_match"] else "different ids"
    if result["films_identical"]:
        say(f"\n{ids}, and the same films", color="green", bold=True)
    else:
        first = result["first_divergence"]
        say(f"\n{ids}, and the films first differ at epoch {first}", color="red", bold=True)
