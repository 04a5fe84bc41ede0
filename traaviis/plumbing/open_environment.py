"""`open-environment`: from a name, an id or a package to an environment in the store."""

import itertools
import os
from pathlib import Path

import click

from traaviis.formats.packages import is_package
from traaviis.objects import ids, refs
from traaviis.objects.documents import Manifest, load
from traaviis.objects.refusal import NameUnknown
from traaviis.objects.store import Store
from traaviis.plumbing.rev_parse import rev_parse
from traaviis.runs.environments import (
    LABELS_NOTE,
    Environment,
    Labels,
    adopt,
    missing_environment,
    of_bundle,
)
from traaviis.terminal.console import answer, json_option
from traaviis.terminal.stores import store_for

__all__ = ["Environment", "open_environment"]


def open_environment(store: Store, name: str | Path | Environment) -> Environment:
    """Find an environment. A package or its archive is checked, and taken into the store."""
    if isinstance(name, Environment):
        return name
    if is_package(name) or os.path.isfile(name):
        from traaviis.formats.admission import PackageFiles, admit_package

        with store.batch() as transaction:
            _, bundle_id = admit_package(PackageFiles.open(transaction, Path(name)))
            environment = of_bundle(transaction, bundle_id, Path(name).resolve())
            adopt(transaction, environment)
        return environment
    text = str(name).rstrip("/")
    try:
        env_id = rev_parse(store, text, "bundle" if text.startswith("bundle-") else "env")
    except NameUnknown as refusal:
        packed = (ref.removeprefix("envs/") for ref in refs.listing(store, "envs/"))
        raise missing_environment(name, ", ".join(itertools.islice(packed, 10))) from refusal
    if ids.kind_of(env_id) == "bundle":
        return of_bundle(store, env_id)
    holders = [text, f"envs/{text}", *(ref for ref, _ in refs.notes_about(store, env_id))]
    notes = (refs.note(store, r, LABELS_NOTE) for r in holders if refs.read(store, r) == env_id)
    labels = next((load(store, note, Labels) for note in notes if note), Labels())
    return Environment(env_id, load(store, env_id, Manifest), labels)


@click.command("open-environment")
@click.argument("name", metavar="ENV")
@click.option("--split", help="Print this split's task ids instead.")
@json_option
def command(name: str, split: str | None, as_json: bool) -> None:
    """Print an environment's id, first checking a package and taking it into the store.

    \b
    Example:
      trvs open-environment lab-pkg --split test
    """
    with store_for(name) as store:
        environment = open_environment(store, name)
    answer(
        environment.tasks(split) if split else environment.description(),
        as_json,
        "\n".join(environment.tasks(split)) if split else environment.id,
    )
