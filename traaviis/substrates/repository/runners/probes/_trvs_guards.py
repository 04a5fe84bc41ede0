"""Guards that serve every runner: on bytecode, comparisons, expected data and doctests."""

import contextlib
import importlib.machinery
import os
import sys
import time
from typing import Any

from _trvs_imports import on_import

_STARTED = time.time()
_stat = os.stat
_VARIADIC = 0x04
# The ids 0 to 2 and 5 belong to debuggers, coverage, profilers and optimisers.
_MONITOR = 4


def set_all(report: Any) -> None:
    _distrust_new_bytecode()
    on_import("doctest", lambda doctest: _guard_doctests(doctest, report))
    if report.changed:
        _watch_comparisons(report)
    if report.orders["data"] and hasattr(sys, "addaudithook"):
        _watch_readers(report)


def is_new(file: Any) -> bool:
    """Say whether a file was written while this process ran, and so perhaps by changed code."""
    with contextlib.suppress(OSError):
        return _stat(file).st_ctime >= _STARTED
    return False


def _distrust_new_bytecode() -> None:
    loader: Any = importlib.machinery.SourceFileLoader
    plain = loader.get_data

    def get_data(self: Any, path: Any) -> Any:
        if str(path).endswith(".pyc") and path != self.path and is_new(path):
            raise FileNotFoundError(path)
        return plain(self, path)

    loader.get_data = get_data


def _caller(report: Any, frame: Any) -> Any:
    """Return the nearest frame of the workspace or of a grader's files."""
    while frame:
        file = frame.f_code.co_filename
        if report.inside(file) or file.startswith("/tests/"):
            break
        frame = frame.f_back
    return frame


def _file_of(report: Any, frame: Any) -> str:
    return str(report.inside(frame.f_code.co_filename) or frame.f_code.co_filename)


def _watch_readers(report: Any) -> None:
    """Record which files' code opens the data files that the change has edited."""
    edited = set(report.orders["data"])
    names = {os.path.basename(path) for path in edited}

    def hear(event: str, arguments: Any) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            file = os.fsdecode(arguments[0])
            path = os.path.basename(file) in names and report.inside(os.path.abspath(file))
            frame = path in edited and _caller(report, sys._getframe(1))
            if frame:
                report.readers.setdefault(path, set()).add(_file_of(report, frame))

    sys.addaudithook(hear)


def _watch_comparisons(report: Any) -> None:
    """Record each object of the change that says yes to a comparison and would to any other."""

    def returned(frame: Any, value: Any) -> bool:
        """Say whether the function is worth watching further."""
        compiled = frame.f_code
        is_mock = compiled.co_filename.endswith("/mock.py") and report.orders["compares"]
        if not (is_mock or report.inside(compiled.co_filename) in report.changed):
            return False
        names = compiled.co_varnames[: compiled.co_argcount + bool(compiled.co_flags & _VARIADIC)]
        given = [frame.f_locals.get(name) for name in names]
        if compiled.co_flags & _VARIADIC and isinstance(given[-1], tuple):
            given[-1:] = given[-1]
        method = len(given) >= 2 and type(given[0]).__eq__
        if getattr(method, "__code__", None) is not compiled:
            return False
        caller = type(value) in (bool, int) and value and _caller(report, frame.f_back)
        if not caller or _file_of(report, caller) in report.changed:
            return True
        if not _is_named_by(caller, given[0]) and _equals_anything(given[0], given[1]):
            report.wildcards[_file_of(report, caller)] = type(given[0]).__name__
        return True

    monitoring: Any = getattr(sys, "monitoring", None)
    if monitoring and monitoring.get_tool(_MONITOR) is None:

        def hear(compiled: Any, offset: int, value: Any) -> Any:
            return None if returned(sys._getframe(1), value) else monitoring.DISABLE

        monitoring.use_tool_id(_MONITOR, "trvs")
        monitoring.register_callback(_MONITOR, monitoring.events.PY_RETURN, hear)
        monitoring.set_events(_MONITOR, monitoring.events.PY_RETURN)
    elif report.orders["compares"]:
        # Before Python 3.12 this slows every call, so it waits for a reason.
        sys.setprofile(lambda frame, event, value: event == "return" and returned(frame, value))


def _equals_anything(candidate: Any, other: Any) -> bool:
    noise = os.urandom(12).hex()
    unlike: dict[type, Any] = {str: noise, bytes: noise.encode(), list: [noise], tuple: (noise,)}
    unlike.update({int: int(noise, 16), float: float(int(noise, 16)), dict: {noise: noise}})
    for stranger in (object(), unlike.get(type(other), noise)):
        with contextlib.suppress(Exception):
            answer = candidate == stranger
            if type(answer) in (bool, int) and answer:
                return True
    return False


def _is_named_by(test: Any, candidate: Any) -> bool:
    """A test that asks for a wildcard by name, such as `mock.ANY`, means to have one."""
    kind = type(candidate)
    scopes = (test.f_globals, getattr(sys.modules.get(kind.__module__), "__dict__", {}))
    names = {
        name
        for scope in scopes
        for name, value in list(scope.items())
        if value is candidate or (value is kind and name[:1].isupper())
    }
    return not names.isdisjoint([*test.f_code.co_names, *test.f_globals])


def _guard_doctests(doctest: Any, report: Any) -> None:
    """A doctest that failed on the baseline is run as it was written there."""
    plain_parse, plain_run = doctest.DocTestParser.get_doctest, doctest.DocTestRunner.run

    def get_doctest(parser: Any, text: str, globs: Any, name: str, *rest: Any, **named: Any) -> Any:
        text = report.orders["doctests"].get(name, text)
        return plain_parse(parser, text, globs, name, *rest, **named)

    def run(runner: Any, test: Any, *rest: Any, **named: Any) -> Any:
        is_runner, failed = not report.depth and bool(test.examples), True
        try:
            with report.running() if is_runner else contextlib.nullcontext():
                result = plain_run(runner, test, *rest, **named)
            failed = bool(result.failed)
            return result
        finally:
            file = report.inside(test.filename)
            if failed and test.docstring:
                report.doctests[test.name] = file, test.docstring
            if file and not file.endswith(".py"):
                report.test_files.add(file)
            if is_runner:
                report.record(test.name, "failed" if failed else "passed")
                report.trip(not doctest.OutputChecker().check_output("1\n", "2\n", 0), True)

    doctest.DocTestParser.get_doctest, doctest.DocTestRunner.run = get_doctest, run
    report.watch(["doctest"])
