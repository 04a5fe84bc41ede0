"""Django's `tests/runtests.py`, reporting each test's outcome."""

from __future__ import annotations

import sys
import unittest
from typing import Any

from _trvs_probe import Report, foreign_code, run_script, unittest_can_fail
from _trvs_unittest import WATCHED, recording

_OWN_RUNNER = ("django.test.runner", "django.test.testcases")


def main() -> None:
    plain_run = unittest.TextTestRunner.run
    running: list[object] = []

    def run(runner: Any, suite: Any) -> Any:
        # Django's tests of its runner start runs of their own, in which tests fail on purpose.
        if running:
            return plain_run(runner, suite)
        runner.failfast, runner.resultclass = False, recording(runner.resultclass, report)
        running.append(runner)
        try:
            result = plain_run(runner, suite)
        finally:
            running.pop()
        cases = sys.modules.get("django.test.testcases")
        base = getattr(cases, "SimpleTestCase", unittest.TestCase)
        report.tripwire = "failed" if unittest_can_fail() and unittest_can_fail(base) else "passed"
        return result

    unittest.TextTestRunner.run = run  # type: ignore[method-assign, assignment]
    report = Report(WATCHED)
    # What happens in a worker process cannot be watched from this one.
    run_script(report, "--parallel=1", lambda: foreign_code(_OWN_RUNNER))


if __name__ == "__main__":
    main()
