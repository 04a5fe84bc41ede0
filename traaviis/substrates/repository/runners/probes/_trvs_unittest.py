"""unittest, reporting each test's outcome. As a script, it is `python -m unittest`."""

import atexit
import os
import sys
import unittest
from typing import Any

import _trvs_code as code
from _trvs_probe import Report, current

_WATCHED = (
    "unittest.case", "unittest.loader", "unittest.main", "unittest.result", "unittest.runner",
    "unittest.suite",
)  # fmt: skip


def _raises_nothing(case: Any) -> None:
    with case.assertRaises(KeyError):
        pass


def try_tripwires(base: Any = unittest.TestCase) -> "tuple[bool, bool]":
    """Say whether tests that cannot pass still fail, and whether one that must pass does."""
    bodies = [
        lambda case: case.assertEqual(1, 2),
        lambda case: case.assertTrue(False),
        _raises_nothing,
        lambda case: case.assertEqual(1, 1),
    ]
    methods = {f"test_{os.urandom(4).hex()}": body for body in bodies}
    cases = list(map(type(f"Test{os.urandom(4).hex()}", (base,), methods), methods))
    result = unittest.TestResult()
    unittest.TestSuite(cases).run(result)
    failed = [case for case, _ in result.failures]
    return failed[:3] == cases[:3], len(failed) == 3 and not result.errors


def _recording(base: Any, report: Report) -> Any:
    """Return a result class that also tells the report."""

    class Result(base):  # type: ignore[misc]
        def startTest(self, test: Any) -> None:
            super().startTest(test)
            report.begin(test.id())
            title = test.shortDescription()
            if title:
                report.titles[test.id()] = title.encode(errors="replace").decode()
            method = getattr(test, getattr(test, "_testMethodName", ""), None)
            if method:
                home = code.home(type(test).__module__)
                report.note_test(test.id(), method, home, code.parts_of_case(test))
            if test.id() in report.orders["halting"]:
                test.setUp = lambda: test.fail("this test hangs or crashes")

        def addSuccess(self, test: Any) -> None:
            super().addSuccess(test)
            report.record(test.id(), "passed")

        def addSkip(self, test: Any, reason: str) -> None:
            super().addSkip(test, reason)
            report.note_skip(test.id(), sys.exc_info()[2])

        def stopTestRun(self) -> None:
            super().stopTestRun()
            endings: list[tuple[str, list[Any]]] = [
                ("failed", [*self.failures, *self.errors]),
                ("failed", [(test, "") for test in self.unexpectedSuccesses]),
                ("skipped", self.skipped),
                ("xfailed", self.expectedFailures),
            ]
            for outcome, tests in endings:
                for test, why in tests:
                    # A module that did not import, or a class whose set-up raised, is no test.
                    kind = type(test).__name__
                    if outcome == "failed" and kind in ("_FailedTest", "_ErrorHolder"):
                        name = test.id().replace("unittest.loader._FailedTest.", "")
                        report.not_collected(name, why)
                    else:
                        report.record(getattr(test, "test_case", test).id(), outcome)

    return Result


def attach() -> Report:
    """Have every run of unittest's runner report, but for those that tests start themselves."""
    report = current()
    loader: Any = unittest.TestLoader
    plain_run, plain_match = unittest.TextTestRunner.run, loader._match_path

    def run(runner: Any, suite: Any) -> Any:
        if report.depth:
            return plain_run(runner, suite)
        runner.resultclass = _recording(runner.resultclass, report)
        runner.failfast = runner.failfast and not report.orders["thorough"]
        with report.running():
            result = plain_run(runner, suite)
            report.trip(*try_tripwires())
            django = getattr(sys.modules.get("django.test.testcases"), "SimpleTestCase", None)
            if django:
                report.trip(try_tripwires(django)[0], True)
        report.send()
        return result

    def match_path(self: Any, name: str, file: str, pattern: str) -> Any:
        return report.inside(file) not in report.unasked and plain_match(self, name, file, pattern)

    def report_crash() -> None:
        # A test script that raises as it imports the subject never gets to run its tests.
        error, script = getattr(sys, "last_value", None), vars(sys.modules["__main__"]).values()
        uses_unittest = any(each is unittest or each is unittest.main for each in script)
        if error and uses_unittest and not report.tests:
            report.open()
            report.not_collected("(all)", error)

    unittest.TextTestRunner.run = run  # type: ignore[method-assign, assignment]
    loader._match_path = match_path
    report.watch(_WATCHED)
    atexit.register(report_crash)
    return report


if __name__ == "__main__":
    attach().open()
    sys.path[0] = os.getcwd()
    unittest.main(module=None, argv=["python -m unittest", *sys.argv[1:]])
