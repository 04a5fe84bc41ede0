"""`python -m unittest`, reporting each test's outcome."""

from __future__ import annotations

import os
import sys
import unittest
from typing import Any

from _trvs_probe import Report, unittest_can_fail

WATCHED = (
    "unittest.case", "unittest.loader", "unittest.result", "unittest.runner", "unittest.suite",
    "_trvs_probe", "_trvs_unittest",
)  # fmt: skip


def recording(base: Any, report: Report) -> Any:
    """Return a result class that also tells the report."""

    class Result(base):  # type: ignore[misc]
        def startTest(self, test: unittest.TestCase) -> None:
            super().startTest(test)
            title = test.shortDescription()
            if title:
                report.titles[test.id()] = title.encode(errors="replace").decode()

        def addSuccess(self, test: unittest.TestCase) -> None:
            super().addSuccess(test)
            report.record(test.id(), "passed")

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


def main() -> None:
    report = Report(WATCHED)

    class Runner(unittest.TextTestRunner):
        resultclass = recording(unittest.TextTestResult, report)

        def run(self, test: Any) -> Any:
            self.failfast = False
            return super().run(test)

    sys.path[0] = os.getcwd()
    argv = ["python -m unittest", *sys.argv[1:]]
    try:
        program = unittest.main(module=None, argv=argv, testRunner=Runner, exit=False)
    except Exception as error:
        # A module that is named outright, and raises on import, ends the whole run.
        report.not_collected("(all)", error)
        report.send({})
        raise
    report.tripwire = "failed" if unittest_can_fail() else "passed"
    report.send({})
    sys.exit(not program.result.wasSuccessful())


if __name__ == "__main__":
    main()
