"""A SWE-bench row as a task of `env.toml`, with its hidden files and its solution."""

import os
import re
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from traaviis.adapters.swebench.records import Row, as_bytes
from traaviis.objects import files, paths, trees
from traaviis.objects.canonical import Document
from traaviis.objects.refusal import Refusal, UsageFault
from traaviis.sandbox.git import git
from traaviis.substrates.repository.plan import Command, read_plan
from traaviis.substrates.repository.runners.own_scripts import Django, SymPy

# SWE-bench's own default.
TEST_TIMEOUT = 1800

# Pieces of pytest's progress column, which some rows list as tests.
_NO_TEST = re.compile(r"\[(\s*\d+%?\])?|\s*")
_TEST_MODULE = re.compile(r"(.*/)?(test[^/]*|[^/]*_tests?|unittest_[^/]*)\.py")
_DJANGO_ID = re.compile(r"\w+ \(([\w.]+?)\.[A-Z_][\w.]*\)")
_GIT_MODES = {"100644": "0644", "100755": "0755", trees.LINK: trees.LINK}


class Unusable(Exception):
    """Says why a row is left out."""


@dataclass(frozen=True)
class _Edit:
    mode: str
    content: bytes


def write_task(
    row: Row, name: str, repository: Path, commit: str, folder: Path, run: Sequence[str]
) -> tuple[Document, set[str]]:
    """Write a row's files into `folder`. Return its table, and the paths that its tests see."""
    fail_to_pass, pass_to_pass = _tests(row.fail_to_pass), _tests(row.pass_to_pass)
    objective = row.problem_statement.replace("\0", "").strip()
    if not fail_to_pass:
        raise Unusable("FAIL_TO_PASS is empty, so doing nothing would pass")
    if not objective:
        raise Unusable("its problem_statement is empty")
    edits = _applied(repository, commit, row.test_patch, "test_patch")
    fixed = _applied(repository, commit, row.patch or "", "patch")
    hidden = {path: edit for path, edit in edits.items() if edit}
    listing = git(repository, "ls-tree", "-r", "-z", "--name-only", commit)
    tree = {*os.fsdecode(listing).split("\0")[:-1], *hidden}
    argv = _through_python(run) or _usual_command([*fail_to_pass, *pass_to_pass], hidden, tree)

    for path, edit in hidden.items():
        place = folder / "hidden" / name / path
        place.parent.mkdir(parents=True, exist_ok=True)
        trees.write_file(str(place), [edit.content], edit.mode)
    if fixed:
        (folder / "solutions").mkdir(exist_ok=True)
        files.write_whole(folder / "solutions" / f"{name}.diff", _whole(row.patch or ""))
    test = {"fail_to_pass": fail_to_pass, "pass_to_pass": pass_to_pass}
    # Where the bug is in the project's own test runner, a fix must be able to reach it.
    sources = Command(argv[0], argv[1:]).runner.sources
    table = {
        "name": name,
        "objective": objective,
        "hidden": f"hidden/{name}" if hidden else None,
        "solution": f"solutions/{name}.diff" if fixed else None,
        "protected": [f"!{path}" for path in sources if path in fixed] or None,
        "test": [{"run": argv, "timeout": TEST_TIMEOUT, **test}],
    }
    return table, tree


def with_options(argv: list[str], official: Sequence[str]) -> list[str]:
    """Put the options of the official command in place of ours, where the runner is the same."""
    theirs = _through_python(["python", "-m", *official] if official[0] == "pytest" else official)
    start = 3 if argv[1] == "-m" else 2
    if [word.removeprefix("./") for word in theirs[:start]] != argv[:start]:
        return argv
    targets = (word for word in argv[start:] if not word.startswith("-"))
    return [*argv[:start], *theirs[start:], *targets]


def require_outcomes(run: Sequence[str]) -> None:
    """Refuse a test command that cannot say how each test ended."""
    if argv := _through_python(run):
        command = {"tool": argv[0], "args": argv[1:]}
        if not read_plan({"commands": [command]}, "the test command").commands[0].runner.is_probed:
            raise UsageFault(
                "PLAN_MALFORMED",
                f"rows list single tests, and {argv[0]} gives no outcome for each",
                "give `python -m pytest`, `python -m unittest`, `tests/runtests.py` or `bin/test`",
            )


def _tests(listed: Sequence[str]) -> list[str]:
    return [test for test in dict.fromkeys(listed) if not _NO_TEST.fullmatch(test)]


def _whole(diff: str) -> bytes:
    return as_bytes(diff if diff.endswith("\n") else f"{diff}\n")


def _applied(repository: Path, commit: str, diff: str, key: str) -> dict[str, _Edit | None]:
    """Return what a diff leaves at each path that it changes. The repository is only read."""
    if not diff.strip():
        return {}
    objects = git(repository, "rev-parse", "--path-format=absolute", "--git-path", "objects")
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        kind = git(repository, "rev-parse", "--show-object-format").decode().strip()
        git(scratch, "init", "--quiet", "--template=", f"--object-format={kind}")
        (scratch / ".git/objects/info/alternates").write_bytes(objects)
        git(scratch, "read-tree", commit)
        try:
            git(scratch, "apply", "--cached", "--whitespace=nowarn", "-", stdin=_whole(diff))
        except Refusal as refusal:
            said = refusal.cause.removeprefix(f"git in {scratch}: ")
            raise Unusable(f"its {key} does not apply to its base_commit: {said}") from refusal
        listing = git(scratch, "diff-index", "--cached", "--no-renames", "-z", commit)
        fields = os.fsdecode(listing).split("\0")[:-1]
        edits: dict[str, _Edit | None] = {}
        for description, path in zip(fields[::2], fields[1::2], strict=True):
            if not paths.is_safe(path):
                raise Unusable(f"its {key} changes {path!r}, which is not a plain path")
            _, mode, _, blob, _ = description.split()
            edits[path] = None
            if mode in _GIT_MODES:
                edits[path] = _Edit(_GIT_MODES[mode], git(scratch, "cat-file", "blob", blob))
        return edits


def _through_python(run: Sequence[str]) -> list[str]:
    is_script = run and run[0].removeprefix("./") in (Django.script, SymPy.script)
    return ["python", *run] if is_script else list(run)


def _usual_command(tests: list[str], hidden: Collection[str], tree: Collection[str]) -> list[str]:
    modules = [path for path in hidden if _TEST_MODULE.fullmatch(path)]
    if "tests/runtests.py" in tree and "django/test/runner.py" in tree:
        start = ["python", "tests/runtests.py", "--verbosity=2"]
        targets = _django_labels(tests, modules, tree)
    elif "bin/test" in tree and "sympy/__init__.py" in tree and not _has_moved_to_pytest(tree):
        start = ["python", "bin/test", "--no-cache", "--verbose", "--no-colors"]
        targets = [path for path in modules if "/tests/" in path]
    else:
        start = ["python", "-m", "pytest"]
        named = {test.partition("::")[0] for test in tests}
        targets = sorted(path for path in named if path in tree) or modules
    if not targets:
        raise Unusable("neither its ids nor its test_patch name a test file; give a test command")
    return [*start, *targets]


def _has_moved_to_pytest(tree: Collection[str]) -> bool:
    return "sympy/testing/runtests_pytest.py" in tree


def _django_labels(tests: list[str], modules: list[str], tree: Collection[str]) -> list[str]:
    """A docstring names no module, and a test patch may change only data, so both are read."""
    named = (found[1].replace(".", "/") for test in tests if (found := _DJANGO_ID.fullmatch(test)))
    listed = {f"tests/{module}.py" for module in named}
    return sorted(
        path.removeprefix("tests/").removesuffix(".py").replace("/", ".")
        for path in {*listed, *modules}
        if path in tree and path.startswith("tests/") and path.count("/") > 1
    )


def import_root(tree: Collection[str]) -> str | None:
    """Return the folder that an editable install would have put on Python's path."""
    if Django.sources[0] in tree:
        return "."
    roots = (
        found[1] for path in tree if (found := re.fullmatch(r"(src|lib)/(\w+/)?\w+\.py", path))
    )
    return max((root for root in roots if f"{root}/__init__.py" not in tree), default=None)
