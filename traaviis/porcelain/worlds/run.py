"""`run`: fold a world, and show what each epoch did."""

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
from traaviis.porcelain.worlds.strip import lanes, say_table, short
from traaviis.terminal.console import json_option, print_json, say

_COLUMNS_OF_A_KIND = 3


def run_world(world: File, scenario: File | None = None, *, film_texts: bool = False) -> Document:
    """Return a row for each epoch. With `film_texts`, each row also has its `film_text`."""
    source, _ = read_world(world)
    document, engine = read_scenario(scenario), load_engine()
    with naming(world, scenario):
        if not film_texts:
            return engine.run(source, document)
        texts = engine.film_texts(source, document)
        result = engine.run(source, document)
    rows = zip(result["epochs"], texts, strict=True)
    return result | {"epochs": [row | {"film_text": text} for row, text in rows]}


def _faults(row: Document) -> str:
    names = [orb for orb, fault in row["faults"].items() if fault]
    if len(names) > _COLUMNS_OF_A_KIND:
        names = [f"{len(names)} orbs"]
    return ", ".join(names + ["(capacity)"] * row["admit"]["capacity_fault"]) or "-"


def _say_strip(rows: list[Document]) -> None:
    every = [(kind, sorted(rows[0][f"{kind}s"])) for kind in ("rotor", "pose")]
    shown = [(kind, name) for kind, names in every for name in names[:_COLUMNS_OF_A_KIND]]
    lines = [["t", "film", *(f"{kind} {name}" for kind, name in shown), "faults", "label"]]
    for row in rows:
        values = [lanes(row[f"{kind}s"][name]) for kind, name in shown]
        lines.append([str(row["t"]), short(row["film"]), *values, _faults(row), row["label"]])
    say_table(lines)
    if hidden := sum(len(names) for _, names in every) - len(shown):
        say(f"({hidden} more rotors and poses are in --json)")
    for receipt in rows[-1]["admit"]["receipts"]:
        if receipt["outcome"] != "Applied":
            say(
                "epoch {accepted_epoch}: the claim of writer {writer}, sequence {sequence} "
                "was {outcome}".format_map(receipt)
            )


@click.command("run")
@click.argument("world")
@scenario_option
@click.option("--film", "film_texts", is_flag=True, help="Print each epoch's film in full.")
@json_option
def command(world: str, scenario: str | None, film_texts: bool, as_json: bool) -> None:
    """Fold WORLD through a scenario, and show a line for each epoch.

    \b
    Example:
      trvs run examples/worlds/golden-spinner.wrl
    """
    result = run_world(world, scenario, film_texts=film_texts)
    rows = result["epochs"]
    if as_json:
        print_json(result)
    elif film_texts:
        say("\n".join(row["film_text"] for row in rows).removesuffix("\n"))
    else:
        say_table(
            [["world", result["semantic_artifact_id"]], ["scenario", result["scenario_digest"]]]
        )
        say()
        _say_strip(rows)
        say(f"\nfinal film {rows[-1]['film']}")
