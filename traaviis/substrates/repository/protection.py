"""Protected paths: the tests and all that steers their runner. Changes there are set aside."""

import configparser
import contextlib
import re
import shlex
import sys
import tomllib
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

from traaviis.objects import paths, trees
from traaviis.objects.documents import Change
from traaviis.objects.store import Objects
from traaviis.objects.trees import Changes, Snapshot
from traaviis.substrates.repository.changes import is_cache
from traaviis.substrates.repository.plan import Command, Plan

_TEST_FILE = re.compile(
    r"""
      test_.*\.(py|sh|rb) | .*_test\.(py|go|rb|sh|c|cc|cpp|exs) | .*_spec\.rb | .*\.bats
    | .*[._-]test\.[cm]?[jt]sx? | .*\.spec\.[cm]?[jt]sx? | test(-.*)?\.[cm]?js
    """,
    re.VERBOSE | re.DOTALL,
)
_TEST_FOLDERS = frozenset({"test", "tests", "testing", "spec", "specs"})
_ONLY_EVER_TESTS = frozenset({"__tests__", "__snapshots__", "__mocks__", "testdata"})

_RUNNER_FILE = re.compile(
    r"""
    (.*/)? (
        conftest\.py | \.?pytest\.(ini|toml) | [^/]*\.pth | \.coveragerc | \.npmrc
      | (site|user)customize ([./].*)?
      | (jest|vitest|ava)\.(config|setup)\.[^/]* | \.mocharc\.[^/]*
      | [^/]*\.(dist-info|egg-info) (/entry_points\.txt)?
    )
    """,
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)
# These hold pytest's settings among others, so only an edit to that part counts.
_SHARED_SETTINGS = ("pyproject.toml", "setup.cfg", "tox.ini")
_MAX_SETTINGS_BYTES = 4 << 20

_INTERPRETER = re.compile(r"(python|pypy)[\d.]*|(ba|da|z)?sh|node|ruby|perl|php|\.|source")
_DRIVEN_BY = {
    "make": ("Makefile", "makefile", "GNUmakefile"),
    **dict.fromkeys(("npm", "npx", "yarn", "pnpm"), ("package.json",)),
}

# Django and SymPy are judged by a runner that is part of their own source.
RUNNER_SOURCES = {
    "django": ("django/test/runner.py", "django/test/testcases.py"),
    "sympy": (
        "bin/get_sympy.py", "sympy/testing/pytest.py", "sympy/testing/runtests.py",
        "sympy/utilities/pytest.py", "sympy/utilities/runtests.py",
    ),
}  # fmt: skip

# What pytest and unittest import. A new module with one of these names would be run in its place.
RUNNER_MODULES = frozenset(
    """
    _trvs_django _trvs_probe _trvs_pytest _trvs_sympy _trvs_unittest
    _pytest attr attrs colorama exceptiongroup execnet
    iniconfig packaging pluggy py pygments pytest tomli typing_extensions xdist

    abc annotationlib argparse array ast asyncio
    atexit base64 bdb binascii bisect bz2 calendar cmd
    code codecs codeop collections compression concurrent configparser contextlib contextvars copy
    copyreg csv dataclasses datetime decimal difflib dis doctest email encodings enum errno
    faulthandler fcntl fnmatch functools gc genericpath getpass gettext glob grp hashlib heapq
    hmac importlib inspect io ipaddress itertools json keyword linecache locale logging lzma math
    ntpath numbers opcode operator os pathlib pdb pickle pkgutil platform posixpath pprint pwd
    pyexpat quopri random re readline reprlib rlcompleter runpy select selectors shlex shutil
    signal site socket stat string struct subprocess sysconfig tempfile termios textwrap threading
    time token tokenize tomllib traceback types typing unicodedata unittest urllib uuid warnings
    weakref html xml zipfile zipimport zlib
    """.split()  # noqa: SIM905
)
_MODULE = re.compile(r"([^/.]+)(?:/__init__)?(?:\.py|(?:\.[^/]+)?\.so)")


class Protection:
    def __init__(
        self,
        tree: Snapshot,
        imposed: Snapshot,
        plan: Plan,
        patterns: Sequence[str],
        installed_modules: Collection[str],
    ) -> None:
        """`imposed` is what is laid over the subject. A pattern with `!` lifts a protection."""
        self._tree = tree
        self._imposed = imposed
        self._plan = plan
        self._listed = paths.matcher(each for each in patterns if not each.startswith("!"))
        self._lifted = paths.matcher(each[1:] for each in patterns if each.startswith("!"))
        self._installed = installed_modules
        self._test_folders: dict[str, bool] = {}

    def divide(
        self, objects: Objects, changes: Changes
    ) -> tuple[dict[str, Change | None], list[str]]:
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

    def _protects(self, objects: Objects, path: str, change: Change | None) -> bool:
        if path in self._imposed or self._imposed.in_the_way(path) or is_cache(path):
            return True
        if self._lifted(path):
            return False
        return (
            self._listed(path)
            or self._is_test(objects, path)
            or _RUNNER_FILE.fullmatch(path) is not None
            or path in self._runner_sources
            or self._edits_runner_settings(objects, path, change)
            or (change is not None and self._shadows(objects, path, change))
        )

    def _is_test(self, objects: Objects, path: str) -> bool:
        name = path.rpartition("/")[2]
        if _TEST_FILE.fullmatch(name) or path in self._scripts:
            return True
        if name in ("test.py", "tests.py") and path in self._tree:
            # Libraries use these names for source too.
            text = self._tree.content(objects, path)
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
            candidates = (*self._imposed.below(folder), *self._tree.below(folder))
            self._test_folders[folder] = any(
                (_TEST_FILE.fullmatch(path.rpartition("/")[2]) or path in self._scripts)
                and _TEST_FOLDERS.isdisjoint(path[len(folder) :].split("/"))
                for path in candidates
            )
        return self._test_folders[folder]

    @cached_property
    def _runner_sources(self) -> set[str]:
        runners = (command.runner for command in self._plan.commands)
        return {path for runner in runners for path in RUNNER_SOURCES.get(runner, ())}

    @cached_property
    def _scripts(self) -> set[str]:
        """Return the files that the test commands run by name."""
        named = (
            command.in_tree(word) for command in self._plan.commands for word in _scripts(command)
        )
        return {
            path
            for path in named
            if path and (path in self._tree or path in self._imposed or path.endswith("akefile"))
        }

    def _edits_runner_settings(self, objects: Objects, path: str, change: Change | None) -> bool:
        name = path.rpartition("/")[2]
        if name not in _SHARED_SETTINGS:
            return False
        before, after = self._tree.entry(path), change
        sides = [side for side in (before, after) if side]
        if any(s.mode == trees.LINK or objects.size(s.blob) > _MAX_SETTINGS_BYTES for s in sides):
            return True
        try:
            old, new = (
                _settings(name, objects.read(s.blob) if s else b"") for s in (before, after)
            )
        except ValueError, RecursionError, configparser.Error:
            return True
        return old != new

    def _shadows(self, objects: Objects, path: str, change: Change) -> bool:
        """Say whether a new module would be imported in place of the runner's, or of a test."""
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
            if module in self._imposed or module in self._runner_sources:
                return True
            if module in self._tree and self._is_test(objects, module):
                return True
            if module in self._tree or package in self._tree or root not in self._import_roots:
                continue
            private = name.startswith("_") and name in sys.stdlib_module_names
            if private or name in RUNNER_MODULES or name in self._installed:
                return True
        return False

    @cached_property
    def _import_roots(self) -> set[str]:
        listed = self._plan.run_policy.environment.get("PYTHONPATH", "").split(":")
        entries = [entry.replace("/workspace", ".", 1) for entry in (*listed, ".", "src", "lib")]
        folders = {command.in_tree(entry) for command in self._plan.commands for entry in entries}
        folders |= {script.rpartition("/")[0] for script in self._scripts}
        return {"", *(f"{folder}/" for folder in folders if folder)}


def _scripts(command: Command) -> Iterator[str]:
    if command.runner in ("pytest", "unittest"):
        if "--doctest-modules" not in command.args:
            named = (argument.partition("::")[0] for argument in command.args)
            yield from (name for name in named if name.endswith(".py"))
        return
    if command.script_at is not None:
        yield command.args[command.script_at]
        return
    words = [command.tool, *command.args]
    if command.tool.endswith("sh") and "-c" in command.args[:-1]:
        with contextlib.suppress(ValueError):
            script = command.args[command.args.index("-c") + 1]
            words = list(shlex.shlex(script, posix=True, punctuation_chars=True))
    starts_command, awaits_script = True, False
    for word in words:
        yield from _DRIVEN_BY.get(word, ())
        if word in ("-c", "-e", "-m", "--eval") and awaits_script:
            awaits_script = word == "-e" and command.tool.endswith("sh")
        elif awaits_script and not word.startswith("-"):
            awaits_script = False
            yield word
        elif starts_command and "/" in word:
            yield word
        elif starts_command:
            awaits_script = _INTERPRETER.fullmatch(word) is not None
        starts_command = word in (";", "&&", "||", "|", "(", "exec", "!")


def _settings(name: str, data: bytes) -> object:
    """Return the part of a settings file that pytest reads."""
    text = data.decode("utf-8-sig")
    if name == "pyproject.toml":
        tools = tomllib.loads(text).get("tool", {})
        return tools.get("pytest") if isinstance(tools, dict) else tools
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    parser.read_string(text)
    sections = {name: dict(parser[name]) for name in parser.sections() if "pytest" in name}
    # pytest's own INI reader splits lines at more characters than this one does.
    headers = [line.strip() for line in text.splitlines() if re.match(r"\s*\[.*pytest", line)]
    return sections, headers
