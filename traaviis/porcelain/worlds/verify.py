"""`verify`: have each verifier fold a world, and compare their films."""

from itertools import zip_longest

import click

from traaviis.engine.engines import load_engine
from traaviis.engine.protocol import Check
from traaviis.objects.canonical import Document
from traaviis.objects.refusal import MachineFault
from traaviis.porcelain.worlds.inputs import (
    File,
    naming,
    read_scenario,
    read_world,
    scenario_option,
)
from traaviis.porcelain.worlds.run import run_world
from traaviis.porcelain.worlds.strip import say_table, short
from traaviis.terminal.console import json_option, print_json, say


def verify_world(
    world: File, scenario: File | None = None, *, oracle: bool = True, reference_only: bool = False
) -> Document:
    """Return each verifier's state in `verifiers`, and in `divergences` those that differ."""
    if reference_only:
        alone = {"verifiers": {"reference": "ran"}, "reasons": {}, "divergences": []}
        run = run_world(world, scenario)
        return run | {"mode": "reference-only", "final_film": run["epochs"][-1]["film"], **alone}
    source, identity = read_world(world)
    document, engine = read_scenario(scenario), load_engine()
    names = ["reference", "native", *(["oracle"] if oracle else [])]
    with naming(world, scenario):
        # The reference goes last, since Forge gives its films along with the others'.
        checks = {name: engine.check(name, source, document) for name in reversed(names)}
        digest = engine.scenario_id(source, document)
    reference = checks["reference"].films or []
    return {
        "ok": True,
        "semantic_artifact_id": identity,
        "scenario_digest": digest,
        "final_film": reference[-1],
        "verifiers": {name: checks[name].state for name in names},
        "reasons": {name: checks[name].reason for name in names if checks[name].state != "ran"},
        "divergences": [
            _divergence(name, films, reference)
            for name in names
            if (films := checks[name].films) is not None and films != reference
        ],
        "oracle": _oracle(checks["oracle"], reference) if oracle else None,
        **_native(checks["native"], reference),
    }


def _divergence(name: str, films: list[str], reference: list[str]) -> Document:
    pairs = enumerate(zip_longest(films, reference), 1)
    t, (film, wanted) = next((t, pair) for t, pair in pairs if pair[0] != pair[1])
    if not films:  # Forge's oracle says that it differs, and not where.
        return {"verifier": name, "t": None, "film": None, "film_ref": None}
    return {"verifier": name, "t": t, "film": film, "film_ref": wanted}


def _native(check: Check, reference: list[str]) -> Document:
    if check.films is None:
        return {"native": False, "skipped": check.state == "unavailable", "message": check.reason}
    epochs = [
        {"t": t, "film_ref": wanted, "film_native": film, "match": film == wanted}
        for t, (wanted, film) in enumerate(zip_longest(reference, check.films), 1)
    ]
    return {"native": True, "parity": check.films == reference, "epochs": epochs}


def _oracle(check: Check, reference: list[str]) -> Document:
    common = {"engine": "fixture", "state": check.state}
    if check.films is None:
        return common | {"reason": check.reason}
    match = check.films == reference
    return common | {"reducer": "oracle", "match": match, "epochs": len(reference)}


def _describe(divergence: Document) -> str:
    if divergence["t"] is None:
        return "differs from reference"
    films = f"{short(divergence['film'])}, not {short(divergence['film_ref'])}"
    return f"differs from reference at epoch {divergence['t']}: {films}"


def _say_verdict(result: Document) -> None:
    differing = {found["verifier"]: _describe(found) for found in result["divergences"]}
    rows = [["world", result["semantic_artifact_id"]], ["scenario", result["scenario_digest"]]]
    for name, state in result["verifiers"].items():
        if state != "ran":
            rows.append([name, f"{state}: {result['reasons'][name]}"])
        elif name == "reference":
            rows.append([name, f"final film {result['final_film']}"])
        else:
            rows.append([name, differing.get(name, "agrees")])
    say_table(rows)
    states = list(result["verifiers"].values())
    ran = states.count("ran")
    if differing:
        first = min(result["divergences"], key=lambda found: found["t"] or float("inf"))
        say(f"DISAGREE: {first['verifier']} {_describe(first)}", color="red", bold=True)
    elif ran == 1:
        say("only the reference ran, so nothing was compared", color="yellow")
    elif skipped := states.count("unavailable"):
        say(f"agree {ran}/{ran + skipped}, {skipped} unavailable", color="yellow")
    else:
        say(f"agree {ran}/{ran}", color="green", bold=True)


@click.command("verify")
@click.argument("world")
@scenario_option
@click.option("--no-oracle", is_flag=True, help="Leave the oracle out.")
@click.option("--reference-only", is_flag=True, help="Fold once, and compare nothing.")
@click.option("--allow-skipped", is_flag=True, help="Exit 0 although a verifier is unavailable.")
@json_option
def command(
    world: str,
    scenario: str | None,
    no_oracle: bool,
    reference_only: bool,
    allow_skipped: bool,
    as_json: bool,
) -> None:
    """Fold WORLD with the reference, native and oracle verifiers, and compare every film.

    Exits 0 if all that apply agree, 1 if they differ, and 2 if one is unavailable.

    \b
    Example:
      trvs verify examples/worlds/golden-spinner.wrl
    """
    result = verify_world(world, scenario, oracle=not no_oracle, reference_only=reference_only)
    (print_json if as_json else _say_verdict)(result)
    if result["divergences"]:
        raise SystemExit(1)
    missing = [name for name, state in result["verifiers"].items() if state == "unavailable"]
    if missing and not allow_skipped:
        raise MachineFault(
            "VERIFIER_UNAVAILABLE",
            f"{world}: {' and '.join(missing)} did not run",
            "see `trvs doctor`, or accept fewer verifiers with --allow-skipped",
        )
