"""Making a task of each SWE-bench row, and trying it with the row's own patch."""

import contextlib
import fnmatch
import functools
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec import structs

from traaviis import __version__
from traaviis.adapters.import_journal import ImportJournal
from traaviis.adapters.lab import Finding, Imported, label, write_lab
from traaviis.adapters.swebench import tasks
from traaviis.adapters.swebench.environments import Environments
from traaviis.adapters.swebench.records import Row, files_of, read_rows
from traaviis.adapters.swebench.specs import Spec, Specs
from traaviis.adapters.swebench.tasks import Unusable
from traaviis.adapters.swebench.trial import try_row
from traaviis.formats.answers import note_origins
from traaviis.formats.env_toml import Source, TaskSource, read_reward
from traaviis.formats.requirements import Reader
from traaviis.formats.tasks import stated
from traaviis.kernel.protocol import Task
from traaviis.objects import files, ids
from traaviis.objects.canonical import Document
from traaviis.objects.documents import convert
from traaviis.objects.refusal import (
    Disturbed,
    Malformed,
    Refusal,
    TaskFault,
    ToolUnavailable,
    UsageFault,
)
from traaviis.objects.store import Store
from traaviis.runs.harness import Harness
from traaviis.sandbox import clones
from traaviis.sandbox.git import git
from traaviis.sandbox.launch import Confinement
from traaviis.substrates.problems import Problem
from traaviis.substrates.repository.packing import TaskPacker
from traaviis.substrates.repository.pinning import EnvLock, locker
from traaviis.substrates.repository.prepared import PreparedTask


def import_swebench(
    file: str | Path,
    repositories: Mapping[str, str | Path],
    into: str | Path,
    *,
    test_command: Sequence[str] = (),
    requirements: Sequence[str] = (),
    setup: Sequence[str] = (),
    environment: Mapping[str, str] | None = None,
    instances: Sequence[str] = (),
    limit: int | None = None,
    store: Store | None = None,
    jobs: int | None = None,
    confinement: Confinement | None = None,
    on_finding: Callable[[Finding, bool], None] = lambda finding, recalled: None,
) -> Imported:
    """Write a task for each row in a file or a data set, or for the first `limit` that match.

    `repositories` are clones to use in place of GitHub's. Toolchains are built in `store`, where
    `pack` finds them again. A task that an earlier call wrote to the same folder is recalled.
    """
    into, confinement = Path(into), confinement or Confinement()
    tasks.require_outcomes(test_command)
    every = read_rows(*(sources := files_of(file)))
    given = _given_clones(repositories, every, file)
    rows = _chosen(every, instances, file)[:limit]
    defaults = {
        "requirements": list(requirements),
        "setup": list(setup),
        "environment": dict(environment or {}),
    }
    settings = [__version__, defaults, list(test_command), repr(given), repr(confinement)]
    with (
        ImportJournal(into, settings) as journal,
        contextlib.nullcontext(store) if store else Store.temporary() as store,
        Harness(store, confinement, jobs) as harness,
        locker(store, confinement, into / "env.lock") as lock,
    ):
        harness.sandbox.hide([into, *sources, *given.values()])
        importer = _RowTrials(into.resolve(), given, defaults, test_command, harness, lock, journal)
        findings = importer.find(rows, on_finding)
        tables = [finding.task for finding in findings.values() if finding.task]
        if tables:
            write_lab(journal.path, into.resolve().name, defaults, tables)
            note_origins(into, into, [*sources, *given.values()])
            lock.save(into / "env.lock")
            journal.publish_source()
    left_out = {row: finding.reason for row, finding in findings.items() if not finding.task}
    return Imported(into, [table["name"] for table in tables], left_out)


def _given_clones(
    repositories: Mapping[str, str | Path], rows: list[Row], file: object
) -> dict[str, Path]:
    given = {name.lower(): Path(path).expanduser().resolve() for name, path in repositories.items()}
    if unused := given.keys() - {row.repo.lower() for row in rows}:
        known = ", ".join(sorted({row.repo for row in rows})[:20])
        cause = f"no row of {file} is of {min(unused)!r}; its rows are of {known}"
        raise UsageFault("REPO_UNKNOWN", cause, "write --repo OWNER/NAME=PATH with one of those")
    for clone in given.values():
        git(clone, "rev-parse", "--git-dir")
    return given


def _chosen(rows: list[Row], globs: Sequence[str], file: object) -> list[Row]:
    names = [row.instance_id for row in rows]
    matches = {glob: fnmatch.filter(names, glob) for glob in globs}
    if idle := [glob for glob in globs if not matches[glob]]:
        cause = f"no row of {file} matches {idle[0]!r}"
        raise UsageFault("TASK_UNKNOWN", cause, f"write --instance as an id, such as {names[0]}")
    wanted = {name for found in matches.values() for name in found}
    return [row for row in rows if not globs or row.instance_id in wanted]


@dataclass
class _RowTrials:
    """Writes each row as a task, and tries it."""

    into: Path
    given: dict[str, Path]
    defaults: Document
    test_command: Sequence[str]
    harness: Harness
    lock: EnvLock
    journal: ImportJournal

    def __post_init__(self) -> None:
        self._shared = self.harness.repositories.prepared_tasks
        self._environments = Environments(self._shared, self.into)
        self._transaction = self.harness.store.batch()
        self._source = Source(self.into / "env.toml", "import", None, [])
        self._packer = TaskPacker(self._source, self._transaction, self.lock)
        self._packing = threading.Lock()

    def find(
        self, rows: list[Row], on_finding: Callable[[Finding, bool], None]
    ) -> dict[str, Finding]:
        """Return what became of each row, by its id."""
        is_own_recipe = self.defaults["requirements"] or self.defaults["setup"]
        needs_specs = not is_own_recipe and any(row.version for row in rows)
        specs = Specs(self.harness.sandbox.cache) if needs_specs else None
        first = {label(row.instance_id): row for row in reversed(rows)}

        def attend(row: Row) -> tuple[Finding, bool]:
            if first[name := label(row.instance_id)] is not row:
                return Finding(name, reason=f"an earlier row has taken the name {name}"), False
            return self._recall_or_try(row, name, specs.of(row) if specs else None)

        results = self.harness.each(attend, rows, lambda result: on_finding(*result))
        return {row.instance_id: found for row, (found, _) in zip(rows, results, strict=True)}

    def _recall_or_try(self, row: Row, name: str, spec: Spec | None) -> tuple[Finding, bool]:
        identity = ids.object_id(repr(row).encode())
        finding = self.journal.recall(name, Finding)
        if finding and finding.task and finding.identity == identity:
            with contextlib.suppress(Refusal):  # Some of its files are gone.
                if (self.into / (finding.task["solution"] or "")).exists():
                    self._pack(finding.task)
                    return finding, True
        self.journal.forget(name)
        self._remove_answers(name)
        try:
            finding = self._try(row, name, spec)
        except Unusable as reason:
            finding = Finding(name, reason=str(reason))
        except (TaskFault, ToolUnavailable, Malformed, UsageFault, Disturbed) as refusal:
            finding = Finding(name, reason=refusal.cause)
        # A row that is left out is tried again, since the cause may have been the network.
        if not finding.task:
            self._remove_answers(name)
        elif not finding.reason:
            self.journal.remember(name, structs.replace(finding, identity=identity))
        return finding, False

    def _try(self, row: Row, name: str, spec: Spec | None) -> Finding:
        clone = self.given.get(row.repo.lower())
        if not (clone or spec) and (self.given or not self.defaults["requirements"]):
            why = "no clone was given" if self.given else "the official specs do not cover it"
            raise Unusable(
                f"{why}: add --repo {row.repo}=PATH, and a --requirement for each package"
            )
        repository, commit = self._commit(row, row.base_commit)
        table, tree = tasks.write_task(row, name, repository, commit, self.into, self.test_command)
        place = str(clone) if clone else _address(row)
        table["subject"] = {
            "git": place,
            "rev": commit,
            "submodules": ".gitmodules" in tree or None,
        }
        variables = self.defaults["environment"]
        if spec:
            with self._packing:
                snapshot_id = self._packer.subject(self._as_source(table))
                self._transaction.commit()
            table |= self._environments.keys(row, spec, snapshot_id, self._listings(row))
            table["environment"] = {
                k: v for k, v in spec.variables.items() if k not in variables
            } or None
            if not self.test_command:
                table["test"][0]["run"] = tasks.with_options(table["test"][0]["run"], spec.runner)
        elif "PYTHONPATH" not in variables and (root := tasks.import_root(tree)):
            table["environment"] = {"PYTHONPATH": root}
        tried: Document | Problem = table
        try:
            if table["solution"]:
                tried = try_row(table, (self.into / table["solution"]).read_bytes(), self._prepared)
            else:
                self._pack(table)
        except (TaskFault, ToolUnavailable) as refusal:
            tried = Problem(refusal.code, refusal.cause)
        if isinstance(tried, Problem):
            # The user's own recipe may be a requirement short, which `env.toml` can be given.
            return Finding(name, None if spec else table, tried.cause, tried.log)
        return Finding(name, tried)

    def _commit(self, row: Row, revision: str) -> tuple[Path, str]:
        if not (clone := self.given.get(row.repo.lower())):
            return clones.fetch(_address(row), revision)
        if commit := clones.commit_in(clone, revision):
            return clone, commit
        raise Unusable(f"{clone} has no commit {revision}; fetch its full history")

    def _listings(self, row: Row) -> Reader:
        """Return a way to read the files that list a release's requirements."""

        @functools.cache
        def source() -> tuple[Path, str]:
            try:
                return self._commit(row, row.environment_setup_commit or row.base_commit)
            except Unusable:  # A clone of the user's may hold one commit alone.
                return self._commit(row, row.base_commit)

        def read(path: str) -> bytes | None:
            repository, commit = source()
            return git(repository, "cat-file", "blob", f"{commit}:{path}", allowed=(0, 128)) or None

        return read

    def _as_source(self, table: Document) -> TaskSource:
        variables = {**self.defaults["environment"], **(table.get("environment") or {})}
        whole = {**self.defaults, **stated(table), "environment": variables}
        whole |= {"subject": stated(table["subject"]), "reward": read_reward({"tests": 1.0}, "")}
        return convert(whole, TaskSource, table["name"], "USAGE")

    def _pack(self, table: Document) -> str:
        with self._packing:
            task_id = self._packer.task(self._as_source(table))
            self._transaction.commit()
        return task_id

    def _prepared(self, table: Document) -> PreparedTask:
        return self._shared.of(Task.load(self.harness.store, self._pack(table)))

    def _remove_answers(self, name: str) -> None:
        for path in (f"hidden/{name}", f"solutions/{name}.diff"):
            files.remove(self.into / path)


def _address(row: Row) -> str:
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", row.repo):
        raise Unusable(f"its repo, {row.repo!r}, is not OWNER/NAME")
    return f"https://github.com/{row.repo}"
