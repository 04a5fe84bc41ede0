"""The pytest plugin that reports each test's outcome, and adds a test that must fail."""

from __future__ import annotations

import hashlib
import types
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest
from _trvs_probe import Report, unittest_can_fail

_WATCHED = (
    "pytest", "_pytest.assertion.rewrite", "_pytest.main", "_pytest.nodes", "_pytest.outcomes",
    "_pytest.python", "_pytest.python_api", "_pytest.raises", "_pytest.reports", "_pytest.runner",
    "_pytest.skipping", "_pytest.unittest", "pluggy._callers", "pluggy._hooks", "pluggy._manager",
    "unittest.case", "_trvs_probe",
)  # fmt: skip

_DECIDING_HOOKS = (
    "pytest_collection_modifyitems", "pytest_collection_finish", "pytest_pyfunc_call",
    "pytest_runtest_call", "pytest_runtest_logreport", "pytest_runtest_makereport",
    "pytest_runtest_protocol", "pytest_runtest_setup", "pytest_runtestloop",
)  # fmt: skip

if TYPE_CHECKING:
    Wrapper = Generator[None, Any, None]


def _tripwire() -> None:
    try:
        with pytest.raises(KeyError):
            pass
    except pytest.fail.Exception:
        if unittest_can_fail():
            raise AssertionError("this test must fail") from None


def _outcome(report: Any) -> str | None:
    """Return what one phase says of its test. A setup or teardown that went well says nothing."""
    if report.outcome == "skipped":
        return "xfailed" if hasattr(report, "wasxfail") else "skipped"
    if report.outcome == "passed":
        return "passed" if report.when == "call" else None
    return "failed"


class _Probe:
    def __init__(self) -> None:
        self.report = Report(_WATCHED)
        self.config: Any = None
        self.tripwire: Any = None
        self.ran_here: set[str] = set()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: Any) -> Wrapper:
        self.config = early_config
        raised = (yield).excinfo
        if raised and raised[0].__name__ == "ConftestImportFailure":
            self.report.not_collected("conftest.py", raised[1])
            self.report.send({})

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: Any) -> None:
        self.config = config
        # Every test needs an outcome, whatever went wrong before it.
        config.option.continue_on_collection_errors = True
        config.option.maxfail = 0

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            self.report.not_collected(self._name(report), report.longrepr)
        elif report.skipped:
            self.report.record(self._name(report), "skipped")

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, session: Any, items: list[Any]) -> Wrapper:
        yield
        if not items:
            return
        # It looks like one more test of the last module, and has none of its marks or fixtures.
        last = items[-1]
        where = {"path": last.path} if hasattr(last, "path") else {"fspath": last.fspath}
        module = pytest.Module.from_parent(session, **where)
        module._obj = types.ModuleType("test_" + hashlib.sha256(last.name.encode()).hexdigest()[:8])
        name = module._obj.__name__
        setattr(module._obj, name, _tripwire)
        self.tripwire = pytest.Function.from_parent(module, name=name, callobj=_tripwire)
        del self.tripwire.fixturenames[:]
        items.append(self.tripwire)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: Any) -> Wrapper:
        report = (yield).get_result()
        if report.when == "setup":
            self.report.tests.pop(self._name(report), None)  # A plugin may run a test again.
        if item is self.tripwire:
            report.tripwire = _outcome(report) if report.when != "teardown" else None
            if report.tripwire == "failed":
                report.outcome, report.longrepr = "passed", None
        self.ran_here.add(report.nodeid)
        self._take(report)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.nodeid not in self.ran_here:
            self._take(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: Any) -> tuple[str, str, str] | None:
        return ("", "", "") if hasattr(report, "tripwire") else None

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        hooks = {
            f"{name} in {getattr(hook.function, '__module__', None)}": hook.function
            for name in _DECIDING_HOOKS
            for hook in getattr(self.config.hook, name).get_hookimpls()
        }
        self.report.send(hooks)

    def _take(self, report: Any) -> None:
        if hasattr(report, "tripwire"):
            self.report.tripwire = self.report.tripwire or report.tripwire
        elif _outcome(report):
            self.report.record(self._name(report), str(_outcome(report)))

    def _name(self, report: Any) -> str:
        """Return a test's id as pytest prints it: relative to where it was started."""
        return str(self.config.cwd_relative_nodeid(report.nodeid))


def pytest_addoption(pluginmanager: Any) -> None:
    # The earliest hook there is: no conftest, and so nothing of the subject, is loaded yet.
    pluginmanager.register(_Probe(), "trvs")
