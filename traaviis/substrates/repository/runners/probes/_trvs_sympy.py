"""SymPy's `bin/test`, reporting each test's outcome."""

import contextlib
import os
import tempfile
from typing import Any

from _trvs_code import foreign
from _trvs_imports import on_import
from _trvs_probe import Report, current, run_script

# SymPy 1.6 moved its runner from `utilities` to `testing`.
_RUNNERS = ("sympy.testing.runtests", "sympy.utilities.runtests")
_HELPERS = ("sympy.testing.pytest", "sympy.utilities.pytest")

_OUTCOMES = {
    "test_pass": "passed", "test_xpass": "passed", "test_xfail": "xfailed", "test_skip": "skipped",
    "test_fail": "failed", "test_exception": "failed", "import_error": "failed",
}  # fmt: skip

_TRIPWIRES = """\
from {package}.pytest import raises

def test_{0}():
    assert 1 == 2

def test_{1}():
    raises(KeyError, lambda: None)

def test_{2}():
    assert 1 == 1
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

    def record(file: str, test: "str | None", outcome: str) -> None:
        if test is None:
            report.uncollected.add(os.path.relpath(file, root))
        else:
            report.record(f"{os.path.relpath(file, root)}::{test}", outcome)

    def try_tripwires() -> "tuple[bool, bool]":
        seen: list[str] = []
        tests = runner.SymPyTests(runner.PyTestReporter())
        with tempfile.NamedTemporaryFile("w", prefix="test_", suffix=".py") as file:
            names = (os.urandom(4).hex() for _ in range(3))
            file.write(_TRIPWIRES.format(*names, package=runner.__package__))
            file.flush()
            _listen(runner, file.name, tests._reporter, lambda *said: seen.append(said[2]))
            # Before 1.6 the reporter asks for the stream's encoding.
            with open(os.devnull, "w", encoding="utf-8") as sink, contextlib.redirect_stdout(sink):
                plain_test_file(tests, file.name)
        return seen.count("failed") >= 2, "passed" in seen

    def test_file(tests: Any, file: str, *arguments: Any, **options: Any) -> None:
        _listen(runner, file, tests._reporter, record)
        plain_test_file(tests, file, *arguments, **options)
        report.test_files.add(report.inside(os.path.abspath(file)))
        report.trip(*try_tripwires())

    runner.SymPyTests.test_file = test_file


def main() -> None:
    report, root = current(), os.getcwd()

    def attach(module: Any) -> None:
        # After the move, the old name only passes the new one on.
        if getattr(getattr(module, "SymPyTests", None), "__module__", None) == module.__name__:
            _attach(module, report, root)

    # The script must set SymPy's options before anything imports the runner.
    for name in _RUNNERS:
        on_import(name, attach)
    report.depth += 1
    run_script("--no-subprocess", lambda: {**foreign(_RUNNERS), **foreign(_HELPERS, True)})


if __name__ == "__main__":
    main()
