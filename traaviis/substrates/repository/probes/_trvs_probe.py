"""What the test probes share: the signed report, and the watch on the runner's own code."""

from __future__ import annotations

import hashlib
import json
import os
import re
import runpy
import sys
import unittest
from collections.abc import Callable, Iterable, Iterator
from typing import Any

# The worst outcome of a test's phases and subtests is the test's.
_SEVERITY = ("passed", "xfailed", "skipped", "failed")


class Report:
    """Collects outcomes. The key is taken, and erased, before the subject is imported."""

    def __init__(self, watched_modules: Iterable[str]) -> None:
        self.tests: dict[str, str] = {}
        self.titles: dict[str, str] = {}
        self.uncollected: set[str] = set()
        self.missing_modules: set[str] = set()
        self.tripwire: str | None = None
        self._process = os.getpid()
        # A worker of a parallel run has no channel: its controller reports for it.
        self._channel = int(os.environ.pop("TRVS_REPORT_FD", -1))
        if self._channel >= 0:
            self._key = os.pread(self._channel, 32, 0)
            os.ftruncate(self._channel, 0)
            os.set_inheritable(self._channel, False)
        self._watched = [name for name in watched_modules if name in sys.modules]
        self._runner = dict(_behaviour(self._watched))

    def record(self, test: str, outcome: str) -> None:
        self.tests[test] = max(self.tests.get(test, outcome), outcome, key=_SEVERITY.index)

    def not_collected(self, name: str, why: object) -> None:
        self.uncollected.add(name)
        self.missing_modules.update(re.findall(r"No module named '(\w+)'", str(why)))

    def send(self, hooks: dict[str, Any]) -> None:
        if self._channel < 0 or os.getpid() != self._process:
            return
        replaced = {
            name: now[0]
            for name, now in _behaviour(self._watched)
            if any(new is not old for new, old in zip(now, self._runner.get(name, (None, None))))
        }
        body = json.dumps(
            {
                "tests": self.tests,
                "titles": self.titles,
                "uncollected": sorted(self.uncollected),
                "missing_modules": sorted(self.missing_modules),
                "tripwire": self.tripwire,
                "replaced": {name: _origin(code) for name, code in {**replaced, **hooks}.items()},
            }
        ).encode()
        os.ftruncate(self._channel, 0)
        os.pwrite(self._channel, hashlib.blake2b(body, key=self._key).digest() + body, 0)


def run_script(report: Report, option: str, hooks: Callable[[], dict[str, Any]]) -> None:
    """Run a project's own test script as Python would, with one more option, and report."""
    sys.argv = [*sys.argv[1:], option]
    script = os.path.abspath(sys.argv[0])
    sys.path[:1] = [os.path.dirname(script), os.path.dirname(os.path.dirname(script))]
    try:
        runpy.run_path(script, run_name="__main__")
    except Exception as error:
        report.not_collected("(all)", error)
        raise
    finally:
        report.send(hooks())


def foreign_code(modules: Iterable[str], functions: bool = False) -> dict[str, Any]:
    """Return the methods, and the functions if asked, that were written in another file.

    A runner that is part of the subject cannot be seen before the subject has run.
    """
    found = {}
    for module in modules:
        home = getattr(sys.modules.get(module), "__file__", None)
        for name, (value, _) in _behaviour([module]):
            wanted = functions or "." in name[len(module) + 1 :]
            if wanted and not isinstance(value, type) and _origin(value) != home:
                found[f"{name} from {os.path.basename(_origin(value) or 'nowhere')}"] = value
    return found


def unittest_can_fail(base: Any = unittest.TestCase) -> bool:
    """Say whether unittest still reports each of a few tests that cannot pass."""

    class Doomed(base):  # type: ignore[misc]
        def test_equal(self) -> None:
            self.assertEqual(1, 2)

        def test_true(self) -> None:
            self.assertTrue(False)

        def test_raises(self) -> None:
            with self.assertRaises(KeyError):
                pass

    result = unittest.TestResult()
    unittest.TestSuite(map(Doomed, ("test_equal", "test_true", "test_raises"))).run(result)
    return len(result.failures) == 3


def _behaviour(modules: Iterable[str]) -> Iterator[tuple[str, tuple[Any, Any]]]:
    """Yield each function, class and method of the modules, with the code that it runs."""
    for module in modules:
        owners: list[tuple[str, Any]] = [(module, sys.modules.get(module))]
        for prefix, owner in owners:
            for name, value in list(getattr(owner, "__dict__", {}).items()):
                if callable(value) or isinstance(value, (property, classmethod, staticmethod)):
                    yield f"{prefix}.{name}", (value, getattr(value, "__code__", None))
                if isinstance(value, type) and value.__module__ == prefix:
                    owners.append((f"{prefix}.{name}", value))


def _origin(value: Any) -> str | None:
    """Return the file that a function was written in, if it has one."""
    function = getattr(value, "fget", getattr(value, "__func__", value))
    name = getattr(getattr(function, "__code__", None), "co_filename", None)
    return os.path.abspath(name) if isinstance(name, str) and os.path.isfile(name) else None
