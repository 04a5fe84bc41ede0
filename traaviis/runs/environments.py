"""An environment in the store: its tasks, its labels, and the refs that name them."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct

from traaviis.formats.packages import MANIFEST, Solution, members_of, solutions_of
from traaviis.objects import ids, refs
from traaviis.objects.canonical import Document
from traaviis.objects.documents import Bundle, Manifest, convert, load
from traaviis.objects.refusal import Refusal, UsageFault
from traaviis.objects.store import Objects, Store, Transaction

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
    """A set of tasks in the store, with their names and splits."""

    id: str
    manifest: Manifest
    labels: Labels
    # The folder or file that it was opened from, which holds its answers.
    origin: Path | None = None

    @property
    def name(self) -> str:
        return self.labels.name or ids.short(self.id)

    @property
    def bundle_id(self) -> str:
        if self.labels.bundle_id is None:
            raise UsageFault(
                "ENV_MISSING", f"{self.name} has no package here", "pack it, or pull it"
            )
        return self.labels.bundle_id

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

    def description(self) -> Document:
        return {
            "name": self.name,
            "env_id": self.id,
            "bundle_id": self.labels.bundle_id,
            "tasks": {name: task for task, name in self.task_names().items()},
            "splits": self.splits,
        }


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


def adopt(transaction: Transaction, environment: Environment) -> None:
    """Name an environment that came from elsewhere, unless its name is in use."""
    names = [environment.name, *environment.task_names().values(), *environment.splits]
    if all(map(refs.is_label, names)) and not refs.read(
        transaction.store, f"envs/{environment.name}"
    ):
        name_environment(transaction, environment, filter(None, [environment.origin]))


def name_environment(
    transaction: Transaction, environment: Environment, answers: Iterable[Path]
) -> None:
    """Point the refs of an environment's name at it, its splits and its tasks."""
    name, ref = environment.name, f"envs/{environment.name}"
    targets: dict[str, str | None] = {ref: environment.id}
    for prefix in (f"tasks/{name}/", f"splits/{name}/"):
        targets |= dict.fromkeys(refs.listing(transaction.store, prefix))
    for task_id, task_name in environment.task_names().items():
        targets[f"tasks/{name}/{task_name}"] = task_id
    for split, task_ids in environment.splits.items():
        targets[f"splits/{name}/{split}"] = transaction.put_json({"task_ids": task_ids})
    for each, target in targets.items():
        refs.move(transaction, each, target)
    labels = {key: getattr(environment.labels, key) for key in Labels.__struct_fields__}
    refs.attach(transaction, ref, LABELS_NOTE, transaction.put_json(labels), about=environment.id)
    note_answers(transaction, ref, answers)


def note_answers(transaction: Transaction, ref: str, answers: Iterable[str | Path]) -> None:
    # Host paths need not be UTF-8, so they are kept escaped.
    note = transaction.put(json.dumps([*map(str, answers)]).encode())
    refs.attach(transaction, ref, ANSWERS_NOTE, note)


def noted_answers(store: Store, ref: str) -> list[str]:
    note = refs.note(store, ref, ANSWERS_NOTE)
    return list(json.loads(store.read(note))) if note else []


def task_name(store: Store, task_id: str) -> str:
    named = (ref for ref, target in refs.listing(store, "tasks/").items() if target == task_id)
    return next(named, ids.short(task_id)).rpartition("/")[2]
