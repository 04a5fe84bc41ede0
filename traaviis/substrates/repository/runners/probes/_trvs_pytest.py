"""The pytest plugin that reports each test's outcome, and tries the runner on two tripwires."""

import errno
import os
import sys
import types
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import _trvs_code as code
import pytest
from _pytest.assertion import rewrite
from _pytest.runner import runtestprotocol
from _trvs_guards import is_new
from _trvs_probe import current
from _trvs_unittest import try_tripwires

_WATCHED = (
    "pytest", "_pytest.assertion.rewrite", "_pytest.doctest", "_pytest.main", "_pytest.nodes",
    "_pytest.outcomes", "_pytest.python", "_pytest.python_api", "_pytest.raises", "_pytest.reports",
    "_pytest.runner", "_pytest.skipping", "_pytest.unittest", "unittest.case", "_trvs_pytest",
)  # fmt: skip

_DECIDING_HOOKS = (
    "pytest_collection_modifyitems", "pytest_collection_finish", "pytest_pyfunc_call",
    "pytest_runtest_call", "pytest_runtest_logreport", "pytest_runtest_makereport",
    "pytest_runtest_protocol", "pytest_runtest_setup", "pytest_runtestloop",
)  # fmt: skip

# Tests may patch `os.path`.
_relative = os.path.relpath

if TYPE_CHECKING:
    Wrapper = Generator[None, Any, None]


def _doomed() -> None:
    try:
        with pytest.raises(KeyError):
            pass
    except pytest.fail.Exception:
        if try_tripwires()[0] and pytest.approx(1) != 2:
            raise AssertionError("this test must fail") from None


def _outcome(report: Any) -> "str | None":
    """Return what one phase says of its test. A setup or teardown that went well says nothing."""
    if report.outcome == "skipped":
        return "xfailed" if hasattr(report, "wasxfail") else "skipped"
    if report.outcome == "passed":
        return "passed" if report.when == "call" else None
    return None if report.outcome == "rerun" else "failed"


def _file(node: Any) -> str:
    return code.real(str(getattr(node, "path", None) or node.fspath))  # type: ignore[no-any-return]


def _node(kind: Any, parent: Any, **keys: Any) -> Any:
    """`from_parent` came with pytest 5.4."""
    return (
        kind.from_parent(parent, **keys)
        if hasattr(kind, "from_parent")
        else kind(parent=parent, **keys)
    )


def _implementations(hook: Any) -> Any:
    """`get_hookimpls` came with pluggy 0.8."""
    return (
        hook.get_hookimpls()
        if hasattr(hook, "get_hookimpls")
        else [*hook._wrappers, *hook._nonwrappers]
    )


class _Probe:
    def __init__(self) -> None:
        self.report = current()
        self.config: Any = None
        self.root = self.start = os.getcwd()
        self.last: Any = None
        self.ran_here: "set[str]" = set()
        self.is_tripping = False
        # The packages of the plugins that pytest was told to load. Their hooks are their business.
        self.plugins: "set[str]" = set()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: Any) -> "Wrapper":
        self.config = early_config
        raised = (yield).excinfo
        if raised and raised[0].__name__ == "ConftestImportFailure":
            self.report.not_collected("conftest.py", raised[1])

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: Any) -> None:
        self.config = config
        self.root = str(getattr(config, "rootpath", None) or config.rootdir)
        if self.report.orders["thorough"]:
            # Every test needs an outcome, whatever went wrong before it.
            config.option.continue_on_collection_errors = True
            config.option.maxfail = 0
        self.report.wrote_junit = bool(getattr(config.option, "xmlpath", None))

    def pytest_sessionstart(self) -> None:
        manager = self.config.pluginmanager
        self.plugins.update(
            plugin.__name__.partition(".")[0]
            for plugin in manager.get_plugins()
            if isinstance(plugin, types.ModuleType) and not plugin.__name__.endswith("conftest")
        )

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: Any) -> "Wrapper":
        is_file = isinstance(collector, pytest.File)
        path = self.report.inside(_file(collector)) if is_file else None
        # What an agent adds may be imported by the tests, and is no test itself.
        if path in self.report.unasked and not isinstance(
            collector, getattr(pytest, "Package", ())
        ):
            collector.collect = list
        if is_file:
            self.report.begin("(all)")
        outcome = yield
        self.report.begin("")
        if outcome.excinfo:
            return
        result = outcome.get_result()
        if type(collector) is pytest.Module and not result.passed:
            self.report.test_files.add(path)
        if is_file and result.skipped and getattr(result, "call", None):
            self.report.note_skip(self._name(result), result.call.excinfo.tb)

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            self.report.not_collected(self._name(report), report.longrepr)
        elif report.skipped:
            self.report.record(self._name(report), "skipped")

    def pytest_itemcollected(self, item: Any) -> None:
        # A doctest or a linter makes tests of source files too.
        if isinstance(item, pytest.Function) or not _file(item).endswith(".py"):
            self.report.test_files.add(self.report.inside(_file(item)))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: Any) -> None:
        if self.is_tripping:
            return
        self.last, name = item, self._name(item)
        self.report.begin(name)
        if name in self.report.orders["halting"]:
            pytest.fail("this test hangs or crashes", pytrace=False)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: Any) -> None:
        if isinstance(item, pytest.Function) and not self.is_tripping:
            parts = [item.obj, item.runtest]
            if hasattr(item.instance, "_testMethodName"):
                parts += code.parts_of_case(item.instance)
            self.report.note_test(self._name(item), item.obj, _file(item), parts)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: Any) -> "Wrapper":
        report = (yield).get_result()
        if self.is_tripping:
            return
        if report.when == "setup":
            self.report.tests.pop(self._name(report), None)  # A plugin may run a test again.
        if call.excinfo and report.skipped and not isinstance(call.excinfo.value, Exception):
            self.report.note_skip(self._name(report), call.excinfo.tb)
        if call.excinfo and isinstance(call.excinfo.value, OSError):
            self.report.crossed_devices |= call.excinfo.value.errno == errno.EXDEV
        self.ran_here.add(report.nodeid)
        self._take(report)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.nodeid not in self.ran_here:
            self._take(report)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: Any) -> "Wrapper":
        self.report.begin("")
        # A worker may be stopped as soon as it has said that it is done.
        if hasattr(self.config, "workerinput"):
            self._finish(session)
        yield
        if not hasattr(self.config, "workerinput"):
            self._finish(session)

    def _finish(self, session: Any) -> None:
        if self.last:
            self._trip(session)
        for name in _DECIDING_HOOKS:
            for hook in _implementations(getattr(self.config.hook, name)):
                module = str(getattr(hook.function, "__module__", None))
                if module.partition(".")[0] not in self.plugins:
                    self.report.note_replaced(f"{name} in {module}", hook.function)
        if "failed" in self.report.tests.values() and not session.exitstatus:
            self.report.replaced["the exit status"] = None
        self.report.send()

    def _trip(self, session: Any) -> None:
        """Run them last and unlogged, so that no summary, report file or grader counts them."""
        self.is_tripping = True
        try:
            doomed, sound = (self._run_beside(session, body) for body in (_doomed, lambda: None))
            self.report.trip("passed" not in doomed, "failed" in doomed and "passed" in sound)
        except Exception:
            self.report.trip(True, False)  # A project's own hooks may not take a strange test.

    def _run_beside(self, session: Any, body: Any) -> "list[str | None]":
        """It looks like one more test of the last module, and has none of its marks or fixtures."""
        last, name = self.last, f"test_{os.urandom(4).hex()}"
        where = {"path": last.path} if hasattr(last, "path") else {"fspath": last.fspath}
        module = _node(pytest.Module, session, **where)
        module._obj = types.ModuleType(name)
        setattr(module._obj, name, body)
        test = _node(pytest.Function, module, name=name, callobj=body)
        del test.fixturenames[:]
        return [_outcome(report) for report in runtestprotocol(test, log=False)]

    def _take(self, report: Any) -> None:
        if _outcome(report):
            self.report.record(self._name(report), str(_outcome(report)))

    def _name(self, report: Any) -> str:
        """Return a test's id as pytest prints it: relative to where it was started."""
        file, colons, rest = str(report.nodeid).partition("::")
        return _relative(os.path.join(self.root, file), self.start) + colons + rest

    def pytest_unconfigure(self) -> None:
        self.report.depth -= 1


def pytest_addhooks(pluginmanager: Any) -> None:
    # The earliest hook there is: no conftest, and so nothing of the subject, is loaded yet.
    if pluginmanager.has_plugin("trvs"):
        return
    report = current()
    report.open(optional="PYTEST_XDIST_WORKER" in os.environ)
    report.depth += 1
    report.watch([*_WATCHED, *(name for name in sys.modules if "pluggy" in name)])
    pluginmanager.register(_Probe(), "trvs")


def _read_pyc(source: Any, pyc: Any, *rest: Any, **named: Any) -> Any:
    return None if is_new(pyc) else _plain_read_pyc(source, pyc, *rest, **named)


_plain_read_pyc, rewrite._read_pyc = rewrite._read_pyc, _read_pyc
