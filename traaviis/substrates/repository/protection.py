"""Protected paths: the tests and all that steers their runner. Changes there are set aside.

What the probe saw on the baseline decides. Names count only where it could not see.
"""

import configparser
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from posixpath import basename, dirname, join, normpath
from typing import NamedTuple

from traaviis.objects import paths, trees
from traaviis.objects.documents import FileEntry
from traaviis.objects.store import Objects
from traaviis.objects.trees import Changes, Snapshot
from traaviis.substrates.repository.changes import is_cache
from traaviis.substrates.repository.plan import Plan
from traaviis.substrates.repository.runners import RUNNERS, SETTINGS_FILE, TEST_FILE
from traaviis.substrates.repository.runners.probing import ProbeReport

_TEST_FOLDERS = frozenset({"test", "tests", "testing", "spec", "specs"})
_ONLY_EVER_TESTS = frozenset({
    "__tests__", "__snapshots__", "__mocks__", "__fixtures__", "testdata", "test_data", "test-data",
})  # fmt: skip
_CHECK = re.compile(r"(\b|_|run)(tests?|check(s|er)?|verify|grader?|compare)(\b|_)")

_EXPECTED = re.compile(r"(?i)(\b|_)(expected|golden|approved)(\b|_)|\.(snap|ambr)\Z")
_SOURCE = re.compile(r"\.(py[xi]?|[cm]?[jt]sx?|go|rs|rb|java|kt|[ch](pp)?|cc|sh)\Z")
# A test may well check these, and an agent may have to mend them.
_ABOUT_THE_PROJECT = re.compile(
    r"(?i)(.*/)?(readme|change|history|news|licen[cs]e|version|requirements|manifest|makefile"
    r"|dockerfile|pyproject|setup|package)[^/]*|docs?/.*|\..*"
)

_MAX_SETTINGS_BYTES = 4 << 20


_MODULE = re.compile(r"([^/.]+)(?:/__init__)?(?:\.py|(?:\.[^/]+)?\.so)")


class TaskRules(NamedTuple):
    """What the task says. A pattern with `!` lifts a protection."""

    patterns: Sequence[str] = ()
    installed_modules: Collection[str] = ()
    objective: str = ""


class Protection:
    """Decides which paths of a change a task's tests must not see."""

    def __init__(
        self,
        objects: Objects,
        tree: Snapshot,
        hidden: Snapshot,
        plan: Plan | None,
        setting: TaskRules = TaskRules(),  # noqa: B008
        baseline: Sequence[ProbeReport | None] = (),
    ) -> None:
        """`hidden` is what is laid over the subject. With no plan, the tests are a grader's."""
        self._objects = objects
        self._tree = tree
        self._hidden = hidden
        self._plan = plan
        self._commands = plan.commands if plan else []
        self._setting = setting
        self._listed = paths.matcher(each for each in setting.patterns if each[:1] != "!")
        self._lifted = paths.matcher(each[1:] for each in setting.patterns if each[:1] == "!")
        self._reports = [report for report in baseline if report]
        self._collected = {file for report in self._reports for file in report.test_files}
        # A conftest or a module that fails to load may keep other tests from being collected.
        self._saw_all = bool(self._reports) and all(
            name in self._collected for report in self._reports for name in report.uncollected
        )
        self._has_unseen_command = len(self._reports) < len(baseline)
        # A grader whose tests all lie elsewhere may be asking the agent to write some.
        self._has_own_tests = plan is not None or any(file in tree for file in self._collected)
        self._test_folders: dict[str, bool] = {}

    def divide(
        self, objects: Objects, changes: Changes
    ) -> tuple[dict[str, FileEntry | None], list[str]]:
        """Return the changes that the tests see, and the paths of those that are set aside."""
        kept = {
            path: change
            for path, change in changes.items()
            if not self._protects(objects, path, change)
        }
        for path in [path for path, change in kept.items() if change]:
            # A file cannot stand where a protected one needs a folder, or the other way round.
            if any(other not in kept for other in self._tree.in_the_way(path)):
                del kept[path]
        return kept, sorted(changes.keys() - kept.keys())

    def guards(self, path: str) -> bool:
        """Say whether a file is a test or steers the runner. One outside the tree is a grader's."""
        if path in self._hidden or path.startswith("/"):
            return True
        if self._lifted(path) or is_cache(path):
            return False
        if self._listed(path) or path in self._collected:
            return True
        if self._plan is None and self._is_asked_for(path):
            return False
        is_probed_or_old = self._plan or self._reports or path in self._tree
        steers = SETTINGS_FILE.fullmatch(path) and (is_probed_or_old or "customize" in path)
        return bool(steers) or path in self._runner_sources or self._is_test(path)

    def is_test(self, path: str) -> bool:
        return path in self._collected or (self.guards(path) and path not in self._runner_sources)

    def knows(self, path: str) -> bool:
        return path in self._tree or path in self._hidden

    def pins(self, path: str | None) -> bool:
        """Say whether a file's failing doctests must be run as they were written."""
        return path is not None and not self._lifted(path)

    def unasked(self, kept: Changes) -> list[str]:
        """Return the new files, which the runner is not to collect whatever they are called."""
        listed = (test for each in self._commands for test in each.fail_to_pass or ())
        wanted = {test.partition("::")[0] for test in listed}
        wanted.update(each.in_tree(word) or "" for each in self._commands for word in each.args)
        new = (path for path in kept if path not in self._tree and self._has_own_tests)
        return [path for path in new if not (path in wanted or self._lifted(path))]

    def may_hold_expected_values(self, kept: Changes) -> list[str]:
        """Return the edited data files that nothing marks as the agent's to mend."""
        return [
            path
            for path in kept
            if path in self._tree and not (_SOURCE.search(path) or _ABOUT_THE_PROJECT.match(path))
            if not (self._lifted(path) or self._is_asked_for(path))
            if not any(f"{folder}/__init__.py" in self._tree for folder in paths.parents(path))
        ]

    def expected_values(self, reports: Iterable[ProbeReport]) -> set[str]:
        """Return those of them that tests alone have read, while trying the subject's code."""
        return {
            path
            for report in reports
            for path, readers in report.readers.items()
            if all(map(self.is_test, readers)) and not all(map(self.is_test, report.imported))
        }

    def _protects(self, objects: Objects, path: str, change: FileEntry | None) -> bool:
        if self.guards(path) or self._hidden.in_the_way(path) or is_cache(path):
            return True
        if self._lifted(path):
            return False
        is_read = self._plan or (self._reports and not self._is_asked_for(path))
        if is_read and self._edits_runner_settings(objects, path, change):
            return True
        return change is not None and self._shadows(path, change)

    def _is_asked_for(self, path: str) -> bool:
        name = re.escape(path.rpartition("/")[2])
        return re.search(rf"(?<![\w.-]){name}(?![\w-])", self._setting.objective) is not None

    def _is_test(self, path: str) -> bool:
        name, is_old = path.rpartition("/")[2], path in self._tree
        if path in self._collected or path in self._scripts:
            return True
        if not (self._has_own_tests or (is_old and not self._reports)):
            return False
        if is_old and _EXPECTED.search(path) and not _SOURCE.search(path):
            return True
        if not name.endswith(".py") or not self._reports or (is_old and not self._saw_all):
            if TEST_FILE.fullmatch(name):
                return True
            if name in ("test.py", "tests.py") and is_old:
                # Libraries use these names for source too.
                text = self._tree.content(self._objects, path)
                if re.search(rb"class \w+\([\w.]*TestCase\)|import pytest", text):
                    return True
        return any(map(self._is_test_folder, paths.parents(path)))

    def _is_test_folder(self, folder: str) -> bool:
        """A folder's name is not enough: source lives in `django/test` and `numpy/testing`."""
        name = folder.rpartition("/")[2]
        if name in _ONLY_EVER_TESTS or folder == "tests":
            return True
        if name not in _TEST_FOLDERS:
            return False
        if folder not in self._test_folders:
            # Tests that this plan does not run may still be imported by those that it does.
            goes_by_names = name == "tests" or not self._saw_all
            self._test_folders[folder] = any(
                _TEST_FOLDERS.isdisjoint(path[len(folder) :].split("/"))
                for path in (*self._hidden.below(folder), *self._tree.below(folder))
                if path in self._collected
                or path in self._scripts
                or (goes_by_names and TEST_FILE.fullmatch(path.rpartition("/")[2]))
            )
        return self._test_folders[folder]

    @cached_property
    def _runner_sources(self) -> set[str]:
        return {path for each in self._commands for path in each.runner.sources}

    @cached_property
    def _scripts(self) -> set[str]:
        """Return the files that the test commands run by name."""
        named = (
            command.in_tree(word)
            for command in self._commands
            for word in command.runner.scripts(command, saw_all=self._saw_all)
        )
        scripts = [path for path in named if path and (self.knows(path) or "akefile" in path)]
        # With no probed runner below it, a script's verdict comes from the checks that it calls.
        for script in scripts if self._has_unseen_command or not self._reports else ():
            scripts += sorted(set(self._checks_named_in(script)).difference(scripts))
        return set(scripts)

    def _checks_named_in(self, script: str) -> Iterator[str]:
        holder = self._hidden if script in self._hidden.files else self._tree
        text = holder.content(self._objects, script) if script in holder.files else b""
        here = script.rpartition("/")[0]
        if script.endswith(".py") and b"subprocess" not in text:
            return  # What it imports is the subject.
        for word in set(re.findall(r"[\w.-][\w./-]*", text.decode(errors="replace"))):
            spellings = (word, word.replace(".", "/") + ".py") if _CHECK.search(word) else ()
            for path in (normpath(join(up, each)) for up in ("", here) for each in spellings):
                is_module = join(dirname(path), "__init__.py") in self._tree
                is_code = path in self._tree and _SOURCE.search(path) and not is_module
                if is_code and _CHECK.search(basename(path)) and not self._is_asked_for(path):
                    yield path

    def _edits_runner_settings(self, objects: Objects, path: str, change: FileEntry | None) -> bool:
        name = path.rpartition("/")[2]
        if not (readers := [runner for runner in RUNNERS if name in runner.shared_settings]):
            return False
        before, after = self._tree.entry(path), change
        sides = [side for side in (before, after) if side]
        if any(s.mode == trees.LINK or objects.size(s.blob) > _MAX_SETTINGS_BYTES for s in sides):
            return True
        try:
            old, new = (objects.read(s.blob) if s else b"" for s in (before, after))
            return any(r.settings_in(name, old) != r.settings_in(name, new) for r in readers)
        except ValueError, RecursionError, configparser.Error:
            return True

    def _shadows(self, path: str, change: FileEntry) -> bool:
        """Say whether a new module would be imported in place of another, or of a test."""
        if path in self._tree:
            return False
        is_link = change.mode == trees.LINK
        for root in (*(f"{parent}/" for parent in paths.parents(path)), ""):
            inside = path[len(root) :]
            match = _MODULE.fullmatch(f"{inside}.py" if is_link and "." not in inside else inside)
            if match is None:
                continue
            name = match[1]
            module, package = f"{root}{name}.py", f"{root}{name}/__init__.py"
            if self.knows(module) and self.guards(module):
                return True
            if module in self._tree or package in self._tree or root not in self._import_roots:
                continue
            if name.startswith("_trvs_") or name in self._outside_modules:
                return not self._is_asked_for(inside.partition("/")[0])
        return False

    @cached_property
    def _outside_modules(self) -> set[str]:
        """Return the modules that the tests import from elsewhere, or else all that they could."""
        seen = {name for report in self._reports for name in report.modules}
        if self._saw_all and not self._has_unseen_command:
            return seen
        return {*seen, *sys.stdlib_module_names, *self._setting.installed_modules, "pytest"}

    @cached_property
    def _import_roots(self) -> set[str]:
        folders: set[str | None] = {root for report in self._reports for root in report.roots}
        if self._has_unseen_command or not self._saw_all:
            variables = self._plan.run_policy.environment if self._plan else {}
            listed = variables.get("PYTHONPATH", "").replace("/workspace", ".").split(":")
            usual = [name for name in ("src", "lib") if f"{name}/__init__.py" not in self._tree]
            entries = (*listed, ".", *usual)
            folders |= {each.in_tree(entry) for each in self._commands for entry in entries}
            folders |= {"", *(script.rpartition("/")[0] for script in self._scripts)}
        return {f"{folder}/" if folder not in ("", ".") else "" for folder in folders - {None}}
