"""`open-environment`: from a name, an id or a package to an environment in the store."""

import itertools
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import click
from msgspec import Struct

from traaviis.objects import ids, refs
from traaviis.objects.documents import Bundle, Change, Manifest, convert, load
from traaviis.objects.refusal import NameUnknown, Refusal, StoreMissing, UsageFault
from traaviis.objects.store import Batch, Objects, Store
from traaviis.plumbing.console import json_option, print_json, say
from traaviis.plumbing.rev_parse import rev_parse
from traaviis.substrates.packages import MANIFEST
from traaviis.substrates.problems import Solution, solutions_of

LABELS_NOTE = "labels"
# Where the answers of an environment lie on this machine.
ANSWERS_NOTE = "local/answers"


class Labels(Struct):
    """An environment's presentation, which enters no id below the bundle."""

    name: str | None = None
    description: str | None = None
    task_names: dict[str, str] = {}
    bundle_id: str | None = None


@dataclass(frozen=True)
class Environment:
    id: str
    manifest: Manifest
    labels: Labels
    # The folder or file that it was opened from, which holds its answers.
    origin: Path | None = None

    @property
    def name(self) -> str:
        return self.labels.name or ids.short(self.id)

    @property
    def splits(self) -> dict[str, list[str]]:
        return {"all": [member.task_id for member in self.manifest.tasks], **self.manifest.splits}

    def task_names(self) -> dict[str, str]:
        """Return each task's name by its id."""
        given = {task: name for name, task in self.labels.task_names.items()}
        return {
            member.task_id: given.get(member.task_id)
            or Path(member.path).stem.replace(member.task_id, ids.short(member.task_id))
            for member in self.manifest.tasks
        }

    def tasks(self, split: str) -> list[str]:
        if split not in self.splits:
            raise UsageFault(
                "SPLIT_UNKNOWN",
                f"{self.name} has no split {split!r}; it has {', '.join(sorted(self.splits))}",
                "name one of those",
            )
        if not self.splits[split]:
            raise UsageFault(
                "SPLIT_EMPTY", f"the split {split!r} has no task", "name another split"
            )
        return self.splits[split]


def is_package(place: str | Path) -> bool:
    return os.path.isfile(Path(place, MANIFEST))


def open_environment(store: Store, name: str | Path | Environment) -> Environment:
    """Find an environment. A package or its archive is checked, and taken into the store."""
    if isinstance(name, Environment):
        return name
    if is_package(name) or os.path.isfile(name):
        from traaviis.substrates.admission import Folder, admit_package

        with store.batch() as batch:
            _, bundle_id = admit_package(Folder.open(batch, Path(name)))
            environment = of_bundle(batch, bundle_id, Path(name).resolve())
            adopt(batch, environment)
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


def missing_environment(name: str | Path, known: str = "") -> Refusal:
    unpacked = os.path.isfile(Path(name, "env.toml"))
    return UsageFault(
        "ENV_MISSING",
        f"{name} is neither a package nor the name of a packed environment"
        + (f" (here: {known})" if known else ""),
        f"run `trvs pack {name}`, then use the name that it prints"
        if unpacked
        else "`trvs show-ref envs/` lists the names; `trvs pack DIR` adds one",
    )


def store_for(name: str | Path) -> Store:
    """Open the store for a command that takes an ENV, making one only for a package's sake."""
    try:
        return Store(create=is_package(name) or os.path.isfile(name))
    except StoreMissing as refusal:
        raise missing_environment(name) from refusal


def members_of(objects: Objects, bundle_id: str) -> dict[str, Change]:
    return {m.path: Change(m.mode, m.blob) for m in load(objects, bundle_id, Bundle).members}


def find_solution(store: Store, task_id: str) -> Solution:
    """Return a task's solution, if a named environment has one."""
    for ref in refs.listing(store, "envs/"):
        note = refs.note(store, ref, LABELS_NOTE)
        labels = load(store, note, Labels) if note else Labels()
        if labels.bundle_id and task_id in labels.task_names.values():
            return solutions_of(members_of(store, labels.bundle_id)).get(task_id)
    return None


def of_bundle(objects: Objects, bundle_id: str, origin: Path | None = None) -> Environment:
    bundle = load(objects, bundle_id, Bundle)
    shown = [objects.document(member.blob) for member in bundle.members if member.path == MANIFEST]
    labels = convert({**next(iter(shown), {}), "bundle_id": bundle_id}, Labels, MANIFEST)
    return Environment(bundle.env_id, load(objects, bundle.env_id, Manifest), labels, origin)


def adopt(batch: Batch, environment: Environment) -> None:
    """Name an environment that came from elsewhere, unless its name is in use."""
    names = [environment.name, *environment.task_names().values(), *environment.splits]
    if all(map(refs.is_label, names)) and not refs.read(batch.store, f"envs/{environment.name}"):
        name_environment(batch, environment, filter(None, [environment.origin]))


def name_environment(batch: Batch, environment: Environment, answers: Iterable[Path]) -> None:
    """Point the refs of an environment's name at it, its splits and its tasks."""
    name, ref = environment.name, f"envs/{environment.name}"
    targets: dict[str, str | None] = {ref: environment.id}
    for prefix in (f"tasks/{name}/", f"splits/{name}/"):
        targets |= dict.fromkeys(refs.listing(batch.store, prefix))
    for task_id, task_name in environment.task_names().items():
        targets[f"tasks/{name}/{task_name}"] = task_id
    for split, task_ids in environment.splits.items():
        targets[f"splits/{name}/{split}"] = batch.put_json({"task_ids": task_ids})
    for each, target in targets.items():
        refs.move(batch, each, target)
    labels = {key: getattr(environment.labels, key) for key in Labels.__struct_fields__}
    refs.attach(batch, ref, LABELS_NOTE, batch.put_json(labels), about=environment.id)
    # Host paths need not be UTF-8, so they are kept escaped.
    refs.attach(batch, ref, ANSWERS_NOTE, batch.put(json.dumps([*map(str, answers)]).encode()))


def describe(environment: Environment) -> dict[str, object]:
    return {
        "name": environment.name,
        "env_id": environment.id,
        "bundle_id": environment.labels.bundle_id,
        "tasks": {name: task for task, name in environment.task_names().items()},
        "splits": environment.splits,
    }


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
    if as_json:
        print_json(environment.tasks(split) if split else describe(environment))
    else:
        say("\n".join(environment.tasks(split)) if split else environment.id)
