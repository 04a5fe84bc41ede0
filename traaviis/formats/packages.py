"""The layout of a package folder, and building a package's bundle from its tasks."""

import os
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec import to_builtins

from traaviis.formats import shortcuts
from traaviis.objects import ids
from traaviis.objects.canonical import Document, pretty
from traaviis.objects.documents import Bundle, FileEntry, TaskSpec, load
from traaviis.objects.store import Objects, Transaction
from traaviis.objects.trees import Snapshot

MANIFEST = "environment.json"
BUNDLE = "TRAAVIIS_BUNDLE.json"
SOLUTIONS = "solutions/"
SUBJECTS = "subjects.pack"

# Of all the subjects' snapshots together. This is about 25,000 files.
MAX_LISTED_SUBJECT_BYTES = 4 << 20

# Of the subjects' snapshots together. A smaller bundle is as quick to make again.
_MIN_BYTES_TO_REMEMBER = 64 << 10

_ONE_TREE = {"kind": "repository_snapshot", "snapshot": "snapshot.json", "root": "subject"}
_ONE_WORLD = {"kind": "wrl_source", "path": "world.wrl"}


# Files to lay over the subject, or one file: a diff, or a world's moves.
type Solution = dict[str, FileEntry] | FileEntry | None


@dataclass(frozen=True)
class Presentation:
    """All that moves the bundle id and leaves the env id alone."""

    name: str
    description: str | None
    task_names: Mapping[str, str]
    # Documentation and solutions, by their paths in the package.
    files: Mapping[str, FileEntry]


def tree_places(manifest_subject: Document, snapshot_id: str, role: str) -> tuple[str, str]:
    """Return where a package keeps a snapshot and its files. `role` is `subjects` or `hidden`."""
    if role == "subjects" and manifest_subject.get("snapshot_id") == snapshot_id:
        return str(manifest_subject.get("snapshot")), str(manifest_subject.get("root"))
    return f"snapshots/{snapshot_id}.json", f"{role}/{snapshot_id}"


def trees_of(spec: TaskSpec) -> list[tuple[str, str]]:
    """Return a task's snapshots, each with its role."""
    if spec.world:
        return []
    hidden = [(spec.hidden.snapshot_id, "hidden")] if spec.hidden else []
    return [(str(spec.subject.get("snapshot_id")), "subjects"), *hidden]


def packed_subjects(specs: Iterable[TaskSpec], members: Container[str]) -> list[str]:
    """Return the subjects that a package keeps in its pack: those that its bundle does not list."""
    subjects = _subjects(specs)
    unlisted = (each for each in subjects if tree_places({}, each, "subjects")[0] not in members)
    return sorted(unlisted) if len(subjects) > 1 else []


def _subjects(specs: Iterable[TaskSpec]) -> set[str]:
    return {each for spec in specs for each, role in trees_of(spec) if role == "subjects"}


def lock_place(lock_id: str) -> str:
    return f"locks/{lock_id[-64:]}.json"


def manifest(specs: Mapping[str, TaskSpec], splits: Mapping[str, list[str]]) -> Document:
    """Return the hashed part of an environment's manifest."""
    first = next(iter(specs.values()))
    subject: Document = {"kind": "per_task"}
    if all(spec.subject == first.subject for spec in specs.values()):
        subject = first.subject | (_ONE_WORLD if first.world else _ONE_TREE)
        if first.world:
            subject["world_profile"] = first.world.source.partition("\n")[0].removeprefix(
                "profile "
            )
    rewards = sorted({spec.reward_id for spec in specs.values()})
    return {
        "environment_version": "traaviis.environment.v1",
        "substrate_profile": first.substrate_profile,
        "subject": subject,
        "tasks": [{"path": f"tasks/{task}.json", "task_id": task} for task in sorted(specs)],
        "rewards": [{"path": f"rewards/{each}.json", "reward_id": each} for each in rewards],
        "profiles": {},
        "splits": {name: sorted(tasks) for name, tasks in {**splits, "all": list(specs)}.items()},
    }


def write_bundle(
    transaction: Transaction, splits: Mapping[str, list[str]], presentation: Presentation
) -> tuple[str, str]:
    """Store the environment of the named tasks and its bundle. Return both ids."""
    specs = {task: load(transaction, task, TaskSpec) for task in presentation.task_names.values()}
    if sum(map(transaction.size, _subjects(specs.values()))) < _MIN_BYTES_TO_REMEMBER:
        return _write_bundle(transaction, specs, splits, presentation)[:2]
    work = [
        "bundle",
        MAX_LISTED_SUBJECT_BYTES,
        ids.fingerprint(to_builtins([splits, presentation])),
    ]
    if last := shortcuts.recall(transaction, work, tuple[str, str]):
        return last
    env_id, bundle_id, documents = _write_bundle(transaction, specs, splits, presentation)
    shortcuts.remember(transaction, work, (env_id, bundle_id), [env_id, bundle_id, *documents])
    return env_id, bundle_id


def _write_bundle(
    transaction: Transaction,
    specs: Mapping[str, TaskSpec],
    splits: Mapping[str, list[str]],
    presentation: Presentation,
) -> tuple[str, str, list[str]]:
    """Return both ids, and the blobs that were stored for the bundle's sake."""
    environment = manifest(specs, splits)
    env_id = transaction.put_document("env", environment)
    members, stored = dict(presentation.files), []

    def add_bytes(path: str, data: bytes) -> None:
        stored.append(transaction.put(data))
        members[path] = FileEntry("0644", stored[-1])

    def add(path: str, document: Document) -> None:
        add_bytes(path, pretty(document))

    def add_stored(path: str, oid: str) -> None:
        if path not in members:
            add(path, transaction.document_with_id(oid))

    for member in (*environment["tasks"], *environment["rewards"]):
        add_stored(member["path"], member.get("task_id") or member["reward_id"])
    listed = {pair for spec in specs.values() for pair in trees_of(spec)}
    subjects = _subjects(specs.values())
    if len(subjects) > 1 and sum(map(transaction.size, subjects)) > MAX_LISTED_SUBJECT_BYTES:
        # The env id fixes them all the same. One that also serves as hidden files stays listed.
        hidden = {snapshot_id for snapshot_id, role in listed if role == "hidden"}
        listed = {pair for pair in listed if pair[0] in hidden}
    for snapshot_id, role in listed:
        document, root = tree_places(environment["subject"], snapshot_id, role)
        add_stored(document, snapshot_id)
        # Links stay in the snapshot, so that a package never holds one.
        tree = load(transaction, snapshot_id, Snapshot)
        members.update({f"{root}/{path}": tree.file(path) for path in tree.files})
    members.update(
        {lock_place(s.lock): FileEntry("0644", s.lock) for s in specs.values() if s.lock}
    )
    if world := "path" in environment["subject"] and next(iter(specs.values())).world:
        add_bytes(environment["subject"]["path"], world.source.encode())
    if len(specs) == 1 and not world:
        pointers = {"task": environment["tasks"][0]["path"], "snapshot": "snapshot.json"}
        pointers |= {"reward": environment["rewards"][0]["path"], "subject": "subject"}
        add("bundle.json", {"eval_bundle_version": "traaviis.eval-bundle.v1", **pointers})
    documentation = sorted(path for path in presentation.files if not path.startswith(SOLUTIONS))
    shown = {
        "name": presentation.name,
        "description": presentation.description,
        "task_names": dict(presentation.task_names),
        "distribution": {"documentation": documentation} if documentation else None,
    }
    add(MANIFEST, ids.with_id(env_id, environment | shown))
    return env_id, transaction.put_document("bundle", bundle(env_id, members)), stored


def bundle(env_id: str, members: Mapping[str, FileEntry]) -> Document:
    return {
        "bundle_version": "traaviis.bundle.v1",
        "env_id": env_id,
        "members": [
            {"path": path, "sha256": members[path].blob[-64:], "mode": members[path].mode}
            for path in sorted(members)
        ],
    }


def solutions_of(members: Mapping[str, FileEntry]) -> dict[str, Solution]:
    """Return the solutions among a bundle's members, by task id."""
    whole: dict[str, FileEntry] = {}
    laid: dict[str, dict[str, FileEntry]] = defaultdict(dict)
    for path, file in members.items():
        if path.startswith(SOLUTIONS):
            name, _, below = path.removeprefix(SOLUTIONS).partition("/")
            if below:
                laid[name][below] = file
            elif name.endswith((".diff", ".jsonl")):
                whole.setdefault(name.rpartition(".")[0], file)
    return {**whole, **laid}


def members_of(objects: Objects, bundle_id: str) -> dict[str, FileEntry]:
    return {m.path: FileEntry(m.mode, m.blob) for m in load(objects, bundle_id, Bundle).members}


def is_package(place: str | Path) -> bool:
    return os.path.isfile(Path(place, MANIFEST))
