"""From a task in `env.toml` to its documents."""

import bisect
import functools
import os
from collections.abc import Sequence
from pathlib import Path

from msgspec import structs, to_builtins

from traaviis.formats.env_toml import CommandSource, Revision, Source, TaskSource
from traaviis.formats.requirements import Reader, name_of, read_requirements
from traaviis.formats.tasks import stated, task_basics, whole_if_possible
from traaviis.objects import paths
from traaviis.objects.canonical import Document
from traaviis.objects.documents import REPOSITORY, load
from traaviis.objects.refusal import TaskFault
from traaviis.objects.store import Transaction
from traaviis.objects.trees import Snapshot, TreeBuilder
from traaviis.sandbox import clones
from traaviis.substrates.repository import freeze
from traaviis.substrates.repository.changes import is_cache
from traaviis.substrates.repository.identity import identity_policy
from traaviis.substrates.repository.pinning import EnvLock
from traaviis.substrates.repository.plan import read_plan
from traaviis.substrates.repository.setup import installer_needs
from traaviis.substrates.repository.substrate import toolchain_profile


class TaskPacker:
    def __init__(self, source: Source, transaction: Transaction, lock: EnvLock) -> None:
        self._source = source
        self._transaction = transaction
        self._lock = lock
        self._snapshots: dict[object, str] = {}
        self._histories: dict[object, freeze.History] = {}
        own = (source.file.resolve(), source.lock_file.resolve())
        self._private = sorted(map(str, (*own, *source.answers(), transaction.path)))

    def task(self, task: TaskSource) -> str:
        where = self._source.where(task)
        plan = test_plan(task)
        tools = read_plan(plan, where).tools if plan else []
        snapshot_id = self.subject(task)
        needs = read_requirements(task.requirements, self._reader(snapshot_id), where)
        locked = {package.name for package in needs.locked}
        for_pip = installer_needs(self._transaction, snapshot_id, task.setup)
        needs.requirements += (each for each in for_pip if name_of(each) not in locked)
        python, lock = self._lock.pin(task, needs, tools)
        writable = None if task.writable is None else sorted(set(task.writable))
        document = {
            **task_basics(task, REPOSITORY, self._transaction, writable),
            "subject": {"snapshot_id": snapshot_id},
            "termination": {"mode": "one_shot"},
            "identity_policy": identity_policy(
                self._transaction, snapshot_id, task.must_remain, where
            ),
            "test_plan": plan,
            "hidden": task.hidden and {"snapshot_id": self.overlay(task, "hidden", task.hidden)},
            "protected": sorted(set(task.protected)) or None,
            "must_cite": sorted({paths.normalize(path, where) for path in task.must_cite}) or None,
            "lock": lock and self._transaction.put_json(lock),
            "python": python,
            "setup": task.setup or None,
            "grader": task.grader and to_builtins(task.grader),
        }
        return self._transaction.put_document("task", stated(document))

    def overlay(self, task: TaskSource, key: str, path: str) -> str:
        """Freeze a folder that is laid over the subject."""
        folder = self._source.place(path)
        if folder not in self._snapshots:
            frozen = freeze.freeze_folder(self._transaction, folder, is_cache, whole=True)
            self._snapshots[folder] = _filled(frozen, f"{self._source.where(task)}: `{key}`")
        return self._snapshots[folder]

    def subject(self, task: TaskSource) -> str:
        subject = task.subject
        key = (
            *(structs.astuple(subject) if isinstance(subject, Revision) else [subject]),
            *task.exclude,
        )
        if key not in self._snapshots:
            if isinstance(subject, Revision):
                frozen = self._commit(subject, task.exclude)
            else:
                root = self._source.place(subject)
                frozen = freeze.freeze_folder(
                    self._transaction, root, self._excluded(root, task.exclude), task.exclude
                )
            self._snapshots[key] = _filled(frozen, f"{self._source.where(task)}: `subject`")
        return self._snapshots[key]

    def _commit(self, subject: Revision, globs: Sequence[str]) -> str | None:
        if clones.is_url(subject.git):
            root, revision = clones.fetch(subject.git, subject.rev)
        else:
            root, revision = self._source.place(subject.git), subject.rev
        # It is put back only once it has moved, since a refusal leaves it halfway.
        key, excluded = (root, subject.submodules, *globs), self._excluded(root, globs)
        history = self._histories.pop(key, None) or freeze.History(
            TreeBuilder(self._transaction), root, excluded, submodules=subject.submodules
        )
        commit = history.move_to(revision)
        self._histories[key] = history
        if not len(history.tree):
            return None
        return self._transaction.put_document("snap", history.tree.document(globs, commit))

    def _reader(self, snapshot_id: str) -> Reader:
        """Return a way to read the subject's files, and else those beside `env.toml`."""
        subject = functools.cache(lambda: load(self._transaction, snapshot_id, Snapshot))

        def read(path: str) -> bytes | None:
            if path in subject().files:
                return subject().content(self._transaction, path)
            place = self._source.place(path)
            is_near = place.is_relative_to(self._source.place("."))
            return place.read_bytes() if is_near and place.is_file() else None

        return read

    def _excluded(self, root: Path, globs: Sequence[str]) -> freeze.Excluded:
        listed = paths.matcher(globs)
        inside = f"{root}/"
        # Sorted, the places inside a folder lie side by side, and `0` follows `/`.
        first, last = (bisect.bisect_left(self._private, end) for end in (inside, f"{root}0"))
        private = {place[len(inside) :] for place in self._private[first:last]}
        if not private:
            return listed
        checked: dict[str, bool] = {}

        def is_private(path: str) -> bool:
            # Packages and exports made from this environment may lie in it too.
            if path not in checked:
                marks = ("TRAAVIIS_BUNDLE.json", "episode-bundle.json")
                checked[path] = path in private or any(
                    os.path.exists(f"{inside}{path}/{mark}") for mark in marks
                )
            return checked[path]

        return lambda path: (
            path in private or listed(path) or any(map(is_private, paths.parents(path)))
        )


def _filled(snapshot_id: str | None, where: str) -> str:
    if snapshot_id is None:
        raise TaskFault(
            "SUBJECT_EMPTY", f"{where} holds no file", "check the path, `exclude` and .gitignore"
        )
    return snapshot_id


def test_plan(task: TaskSource) -> Document | None:
    if not task.test:
        return None
    return {
        "test_plan_version": "traaviis.test-plan.v2",
        "toolchain_profile": toolchain_profile(locked=bool(task.requirements or task.packages)),
        "commands": [_command(command) for command in task.test],
        **({"run_policy": {"environment": task.environment}} if task.environment else {}),
    }


def _command(command: CommandSource) -> Document:
    def listed(tests: list[str] | None) -> list[str] | None:
        return None if tests is None else sorted(set(tests))

    return stated(
        {
            "tool": command.run[0],
            "args": command.run[1:],
            "cwd": command.cwd,
            "timeout_seconds": whole_if_possible(command.timeout),
            "baseline": command.baseline and {"allowed_exit_codes": sorted(set(command.baseline))},
            "patched": command.patched and {"allowed_exit_codes": sorted(set(command.patched))},
            "fail_to_pass": listed(command.fail_to_pass),
            "pass_to_pass": listed(command.pass_to_pass),
            "left_out": listed(command.left_out) or None,
            "report": command.report,
        }
    )
