"""`inspect`: what a world's source comes to."""

import click

from traaviis.engine.engines import load_engine
from traaviis.objects.canonical import Document
from traaviis.porcelain.worlds.inputs import File, read_world
from traaviis.porcelain.worlds.strip import lanes, say_table
from traaviis.terminal.console import json_option, print_json, say


def inspect_world(world: File) -> Document:
    """Return a world's id, graph, first rotors and sugar-free source."""
    return load_engine().lower(read_world(world)[0])


def _settings(config: Document) -> str:
    def spell(value: object) -> str:
        if not isinstance(value, list):
            return str(value).lower()
        return " ".join(map(str, value)) if isinstance(value[0], str) else lanes(value)

    return ", ".join(f"{key}={spell(value)}" for key, value in sorted(config.items()))


def _say_section(heading: list[str], rows: list[list[str]]) -> None:
    say()
    say_table([heading, *rows] if rows else [[f"no {heading[0]}s"]])


@click.command("inspect")
@click.argument("world")
@click.option("--actors", is_flag=True, help="Show only the actors.")
@click.option("--graph", is_flag=True, help="Show only the edges.")
@click.option("--diagnostics", is_flag=True, help="Show only the diagnostics.")
@json_option
def command(world: str, actors: bool, graph: bool, diagnostics: bool, as_json: bool) -> None:
    """Show the actors and edges of WORLD, with all sugar expanded.

    \b
    Example:
      trvs inspect examples/worlds/golden-spinner.wrl --actors
    """
    lowered = inspect_world(world)
    if as_json:
        print_json(lowered)
        return
    everything = not (actors or graph or diagnostics)
    nodes, edges = lowered["graph"]["nodes"], lowered["graph"]["edges"]
    say(lowered["semantic_artifact_id"])
    if actors or everything:
        rows = [[node["id"], node["role"], _settings(node["static_config"])] for node in nodes]
        _say_section(["actor", "role", "settings"], rows)
    if graph or everything:
        _say_section(["edge", "kind"], [[f"{e['src']} -> {e['dst']}", e["kind"]] for e in edges])
        # Routes are not among the graph's edges, and the sugar-free source spells them all.
        if routes := [[line] for line in lowered["formatted"].splitlines() if "~~>" in line]:
            _say_section(["route"], routes)
    if diagnostics or (everything and lowered["diagnostics"]):
        _say_section(["diagnostic"], [[str(note)] for note in lowered["diagnostics"]])
