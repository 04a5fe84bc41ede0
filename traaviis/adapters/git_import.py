"""Making a task of each commit whose tests fail without its other changes."""

import itertools
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from traaviis import __version__
from traaviis.adapters.git import Commit, read_history, require_repository, store_edits
from traaviis.adapters.import_journal import ImportJournal
from traaviis.adapters.lab import Finding, Imported, label, write_lab
from traaviis.formats.env_toml import Source, TaskSource, read_reward
from traaviis.formats.tasks import stated
from traaviis.kernel.protocol import Task
from traaviis.objects import files, paths, trees
from traaviis.objects.canonical import Document
from traaviis.objects.documents import convert, load
from traaviis.objects.refusal import Malformed, TaskFault, ToolUnavailable
from traaviis.objects.store import Store
from traaviis.runs.harness import Harness
from traaviis.sandbox.launch import Confinement
from traaviis.substrates.problems import Problem
from traaviis.substrates.repository.diffs import render_diff
from traaviis.substrates.repository.flips import derive_flips
from traaviis.substrates.repository.packing import TaskPacker, test_plan
from traaviis.substrates.repository.pinning import EnvLock, locker
from traaviis.substrates.repository.plan import read_plan
from traaviis.substrates.repository.prepared import PreparedTask
from traaviis.substrates.repository.splitting import (
    as_snapshot,
    is_only_prose,
    may_hold_tests,
    split_change,
)

_NO_PARENT = "no parent here: a first commit, or the edge of a shallow clone"
_MERGE = "a merge; --first-parent imports those"
_NO_TEST = "no test is changed"
_NO_SOURCE = "only tests and documentation are changed"
_NO_MESSAGE = "no message to be the objective"
UNTRIED = (_NO_PARENT, _MERGE, _NO_TEST, _NO_SOURCE, _NO_MESSAGE)
_MAX_TITLE = 48
_MAX_LISTED = 3


def import_git(
    repository: str | Path,
    into: str | Path,
    test_command: Sequence[str],
    *,
    requirements: Sequence[str] = (),
    setup: Sequence[str] = (),
    environment: Mapping[str, str] | None = None,
    report: str | None = None,
    test_timeout: float | None = None,
    revisions: str = "HEAD",
    first_parent: bool = False,
    limit: int | None = None,
    repeat: int = 3,
    jobs: int | None = None,
    confinement: Confinement | None = None,
    on_finding: Callable[[Finding, bool], None] = lambda finding, recalled: None,
) -> Imported:
    """Write the newest `limit` tasks of a history. `on_finding` hears of each commit that is tried.

    A commit that an earlier call tried for the same folder, with the same settings, is recalled.
    """
    repository, into = Path(repository).resolve(), Path(into)
    confinement = confinement or Confinement()
    require_repository(repository)
    history = read_history(repository, revisions, first_parent=first_parent)
    # Read now, so that a wrong revision is refused before any folder is made.
    history = itertools.chain(list(itertools.islice(history, 1)), history)
    defaults = {
        "requirements": list(requirements),
        "setup": list(setup),
        "environment": dict(environment or {}),
    }
    test = stated({"run": list(test_command), "report": report, "timeout": test_timeout})
    recipe = _Recipe(repository, into.resolve(), defaults, test, repeat)
    settings = [__version__, defaults, test, recipe.subject, repeat, repr(confinement)]
    with (
        ImportJournal(into, settings) as journal,
        # A store of its own, since the usual one could be made inside the user's work tree.
        Store.temporary() as store,
        Harness(store, confinement, jobs) as harness,
        locker(store, confinement, into / "env.lock") as lock,
    ):
        harness.sandbox.hide([repository, into])
        importer = _CommitTrials(recipe, harness, lock, journal)
        findings = importer.find(history, limit, on_finding)
        tasks = [finding.task for finding in findings if finding.task]
        if tasks:
            write_lab(journal.path, recipe.into.name, defaults, tasks)
            lock.save(into / "env.lock")
            journal.publish_source()
        else:
            journal.forget()  # The cause may be this machine, and be mended before the next try.
    left_out = {finding.name: finding.reason for finding in findings if not finding.task}
    return Imported(into, [task["name"] for task in tasks], left_out)


class _Recipe:
    """What all the tasks of one import share."""

    def __init__(
        self, repository: Path, into: Path, defaults: Document, test: Document, repeat: int
    ) -> None:
        self.repository = repository
        self.into = into
        self.test = test
        self.repeat = repeat
        self._defaults = defaults
        near = os.path.commonpath([repository, into]) != "/"
        self.subject = os.path.relpath(repository, into) if near else str(repository)
        sample = self.source({"name": "any", "objective": "any", "subject": "."})
        self.plan = read_plan(test_plan(sample), "the test command")

    def table(self, commit: Commit) -> Document:
        subject = {"git": self.subject, "rev": commit.parents[0]}
        return {"name": _name(commit), "objective": commit.message, "subject": subject}

    def source(self, table: Document) -> TaskSource:
        reward = read_reward({"tests": 1.0}, "the reward")
        whole = {**self._defaults, **table, "test": [self.test], "reward": reward}
        return convert(whole, TaskSource, "the options", "USAGE")


class _CommitTrials:
    """Tries each commit of a history as a task."""

    def __init__(
        self, recipe: _Recipe, harness: Harness, lock: EnvLock, journal: ImportJournal
    ) -> None:
        self._recipe = recipe
        self._harness = harness
        self._journal = journal
        self._transaction = harness.store.batch()
        source = Source(recipe.into / "env.toml", "import", None, [])
        self._packer = TaskPacker(source, self._transaction, lock)
        self._packing = threading.Lock()

    def find(
        self,
        history: Iterator[Commit],
        limit: int | None,
        on_finding: Callable[[Finding, bool], None],
    ) -> list[Finding]:
        """Return a finding for each commit, in order, up to the one that makes `limit` tasks."""
        found: dict[str, Finding] = {}
        makers: dict[str, str] = {}

        def candidates() -> Iterator[Commit]:
            for commit in history:
                reason = _plainly_no_task(commit, self._recipe.test["run"])
                found[commit.id] = Finding(_name(commit), reason=reason or "")
                if reason is None:
                    yield commit

        def tell(result: tuple[str, Finding, bool]) -> None:
            if result[1].reason not in UNTRIED:
                on_finding(*result[1:])

        # No more are started than could still be wanted, so `jobs` moves neither result nor cost.
        while results := self._harness.each(
            self._recall_or_try, itertools.islice(candidates(), limit and limit - len(makers)), tell
        ):
            for commit_id, finding, _ in results:
                maker = finding.task and makers.setdefault(finding.identity, finding.name)
                twin = Finding(finding.name, reason=f"the same task as {maker}")
                found[commit_id] = finding if maker in (None, finding.name) else twin
        return list(found.values())

    def _recall_or_try(self, commit: Commit) -> tuple[str, Finding, bool]:
        finding = self._journal.recall(commit.id, Finding)
        answers = (
            [finding.task["hidden"], finding.task["solution"]] if finding and finding.task else []
        )
        if finding and all((self._recipe.into / path).exists() for path in answers):
            return commit.id, finding, True
        try:
            finding = self._try(commit)
        except ToolUnavailable:
            raise  # It would meet every commit.
        except (TaskFault, Malformed) as refusal:
            cause = refusal.cause.encode(errors="replace").decode()
            finding = Finding(_name(commit), reason=cause)
        self._journal.remember(commit.id, finding)
        return commit.id, finding, False

    def _try(self, commit: Commit) -> Finding:
        recipe, name, table = self._recipe, _name(commit), self._recipe.table(commit)
        for path in commit.edits:
            paths.require_safe(path, "the commit")
        with self._packing:
            bare = self._packer.task(recipe.source(table))
            self._transaction.commit()
        tree = self._prepared(bare).tree
        with self._harness.store.batch() as transaction:
            change = store_edits(recipe.repository, commit, transaction)
            hidden, solution = split_change(transaction, tree, recipe.plan, change)
            if not any(transaction.size(entry.blob) for entry in hidden.values()):
                return Finding(name, reason=_NO_TEST)
            if is_only_prose(solution):
                return Finding(name, reason=_NO_SOURCE)
            diff = "".join(render_diff(transaction, tree, solution)).encode()
            laid = {"snapshot_id": as_snapshot(transaction, hidden)}
            task_id = transaction.put_document(
                "task", {**transaction.document(bare), "hidden": laid}
            )
        keys = derive_flips(self._prepared(task_id), diff, recipe.repeat)
        if isinstance(keys, Problem):
            return Finding(name, reason=keys.cause + _some(keys.tests), log=keys.log)
        table |= {"hidden": f"hidden/{name}", "solution": f"solutions/{name}.diff"}
        self._journal.forget(commit.id)
        self._write_answers(table, laid["snapshot_id"], diff)
        return Finding(name, {**table, "test": [recipe.test | keys]}, identity=task_id)

    def _prepared(self, task_id: str) -> PreparedTask:
        return self._harness.repositories.prepared_tasks.of(Task.load(self._harness.store, task_id))

    def _write_answers(self, table: Document, hidden_id: str, diff: bytes) -> None:
        store, into = self._harness.store, self._recipe.into
        staged = self._journal.path / table["name"]
        for place in (staged, into / table["hidden"]):
            files.remove(place)
        staged.mkdir()
        trees.write_tree(store, load(store, hidden_id, trees.Snapshot), staged)
        for key in ("hidden", "solution"):
            (into / table[key]).parent.mkdir(exist_ok=True)
        files.publish(staged, into / table["hidden"])
        files.write_whole(into / table["solution"], diff)


def _plainly_no_task(commit: Commit, test_command: Sequence[str]) -> str | None:
    if len(commit.parents) != 1:
        return _MERGE if commit.parents else _NO_PARENT
    if not may_hold_tests(commit.edits, test_command):
        return _NO_TEST
    return None if commit.message else _NO_MESSAGE


def _name(commit: Commit) -> str:
    return label(f"{commit.id[:10]} {commit.title.lower()[:_MAX_TITLE]}")


def _some(tests: Sequence[str]) -> str:
    more = f" and {len(tests) - _MAX_LISTED} more" if len(tests) > _MAX_LISTED else ""
    return f" ({', '.join(tests[:_MAX_LISTED])}{more})" if tests else ""
