"""SymPy's `bin/test`, reporting each test's outcome."""

from __future__ import annotations

import contextlib
import importlib.machinery
import io
import os
import sys
import tempfile
from typing import Any

from _trvs_probe import Report, foreign_code, run_script

# SymPy 1.6 moved its runner from `utilities` to `testing`.
_RUNNERS = ("sympy.testing.runtests", "sympy.utilities.runtests")
_HELPERS = ("sympy.testing.pytest", "sympy.utilities.pytest")

_OUTCOMES = {
    "test_pass": "passed", "test_xpass": "passed", "test_xfail": "xfailed", "test_skip": "skipped",
    "test_fail": "failed", "test_exception": "failed", "import_error": "failed",
}  # fmt: skip

_DOOMED = """\
from {package}.pytest import raises

def test_equal():
    assert 1 == 2

def test_raises():
    raises(KeyError, lambda: None)
"""


def _listen(runner: Any, file: str, reporter: Any, record: Any) -> None:
    """Have a reporter also pass on each outcome, with the running test's name if there is one."""
    current = [None]

    def relay(event: str) -> None:
        def method(*arguments: Any, **options: Any) -> Any:
            if event == "entering_test":
                current[0] = arguments[0].__name__
            else:
                record(file, current[0], _OUTCOMES[event])
            return getattr(runner.PyTestReporter, event)(reporter, *arguments, **options)

        setattr(reporter, event, method)

    for event in ("entering_test", *_OUTCOMES):
        relay(event)


def _attach(runner: Any, report: Report, root: str) -> None:
    plain_test_file = runner.SymPyTests.test_file

    def record(file: str, test: str | None, outcome: str) -> None:
        if test is None:
            report.uncollected.add(os.path.relpath(file, root))
        else:
            report.record(f"{os.path.relpath(file, root)}::{test}", outcome)

    def can_fail() -> bool:
        seen: list[str] = []
        tests = runner.SymPyTests(runner.PyTestReporter())
        with tempfile.NamedTemporaryFile("w", prefix="test_", suffix=".py") as file:
            file.write(_DOOMED.format(package=runner.__package__))
            file.flush()
            _listen(runner, file.name, tests._reporter, lambda *said: seen.append(said[2]))
            with contextlib.redirect_stdout(io.StringIO()):
                plain_test_file(tests, file.name)
        return seen == ["failed", "failed"]

    def test_file(tests: Any, file: str, *arguments: Any, **options: Any) -> None:
        _listen(runner, file, tests._reporter, record)
        plain_test_file(tests, file, *arguments, **options)
        if report.tripwire != "passed":
            report.tripwire = "failed" if can_fail() else "passed"

    runner.SymPyTests.test_file = test_file


class _OnImport:
    """Waits for the runner: the script must set SymPy's options before anything imports it."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._root = os.getcwd()

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        spec: Any = name in _RUNNERS and importlib.machinery.PathFinder.find_spec(name, path)
        if not spec:
            return None
        plain_exec = spec.loader.exec_module

        def exec_module(module: Any) -> None:
            plain_exec(module)
            # After the move, the old name only passes the new one on.
            if getattr(getattr(module, "SymPyTests", None), "__module__", None) == name:
                _attach(module, self._report, self._root)

        spec.loader.exec_module = exec_module
        return spec


def main() -> None:
    report = Report(["_trvs_probe"])
    sys.meta_path.insert(0, _OnImport(report))
    run_script(
        report,
        "--no-subprocess",
        lambda: {**foreign_code(_RUNNERS), **foreign_code(_HELPERS, functions=True)},
    )


if __name__ == "__main__":
    main()
