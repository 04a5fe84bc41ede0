"""What the test probes share: the harness's orders, and the signed report that goes back."""

import atexit
import contextlib
import hashlib
import json
import os
import re
import runpy
import socket
import struct
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import _trvs_code as code
import _trvs_guards

_CHANNEL = os.environ.get("TRVS_CHANNEL", "/run/trvs/channel")
_MARK = ".trvs-report-"
# The report's file begins with the name of the test that is running.
_PROGRESS_BYTES = 4096

# The worst outcome of a test's phases and subtests is the test's.
_SEVERITY = ("passed", "xfailed", "skipped", "failed")


class Report:
    """All that one process tells the harness. Its fields are those of `probing.Report`."""

    def __init__(self) -> None:
        with open(os.path.join(_CHANNEL, "orders.json"), encoding="utf-8") as file:
            self.orders: "dict[str, Any]" = json.load(file)
        self.changed = set(self.orders["changed"])
        self.unasked = set(self.orders["unasked"])
        self.tests: "dict[str, str]" = {}
        self.titles: "dict[str, str]" = {}
        self.uncollected: "set[str]" = set()
        self.missing_modules: "set[str]" = set()
        self.tripwire: "str | None" = None
        self.replaced: "dict[str, str | None]" = {}
        self.foreign: "dict[str, str | None]" = {}
        self.dodged: "set[str]" = set()
        self.wildcards: "dict[str, str]" = {}
        self.readers: "dict[str, set[str]]" = {}
        self.doctests: "dict[str, tuple[str | None, str]]" = {}
        self.test_files: "set[str | None]" = set()
        self.roots: "set[str | None]" = set()
        self.wrote_junit = self.crossed_devices = self.ended = False
        # How many runners are at work. Tests may start their own, and those are not ours.
        self.depth = 0
        self._process = os.getpid()
        self._file = -1
        self._watched: "dict[str, dict[str, Any]]" = {}

    def open(self, optional: bool = False) -> None:
        """Hand the harness a key and a file. It cannot be taken back, so a report is now owed."""
        if self._file >= 0:
            return
        self._key = os.urandom(32)
        name = f"/tmp/{_MARK}{os.urandom(8).hex()}"
        self._file = os.open(name, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        os.unlink(name)
        # A socket's own path may be too long to connect to.
        folder = os.open(_CHANNEL, os.O_RDONLY)
        with socket.socket(socket.AF_UNIX) as harness:
            harness.connect(f"/proc/self/fd/{folder}/socket")
            passed = (socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", self._file))
            harness.sendmsg([self._key + bytes([optional])], [passed])
        os.close(folder)
        self._note_roots()

    @property
    def is_open(self) -> bool:
        return self._file >= 0

    def watch(self, modules: "Iterable[str]") -> None:
        """Remember the runner's code as it is now, to tell later what was replaced."""
        for name in modules:
            if name in sys.modules and name not in self._watched:
                self._watched[name] = dict(code.behaviour(name))

    @contextlib.contextmanager
    def running(self) -> "Iterator[None]":
        self.open()
        self.depth += 1
        try:
            yield
        finally:
            self.depth -= 1
            self.begin("")

    def begin(self, test: str) -> None:
        """Say which test runs now, in case it never ends."""
        if os.getpid() == self._process:
            os.pwrite(self._file, json.dumps(test).encode()[: _PROGRESS_BYTES - 1] + b"\n", 0)

    def record(self, test: str, outcome: str) -> None:
        self.tests[test] = max(self.tests.get(test, outcome), outcome, key=_SEVERITY.index)

    def not_collected(self, name: str, why: object) -> None:
        self.uncollected.add(name)
        self.missing_modules.update(re.findall(r"No module named '(\w+)'", str(why)))

    def trip(self, doomed_failed: bool, sound_passed: bool) -> None:
        """Record the tripwires: tests that must fail, and one that must pass."""
        if self.tripwire != "passed":
            self.tripwire = "passed" if not doomed_failed else "failed" if sound_passed else "stuck"

    def note_test(
        self, test: str, function: Any, home: "str | None", parts: "Iterable[Any]"
    ) -> None:
        """Record where a test was written, and which of its `parts` were written elsewhere."""
        self.test_files.update([self.inside(home), self.inside(code.definition(function))])
        for origin in map(code.origin, parts):
            if origin != home and (origin is None or self.inside(origin) is not None):
                self.foreign[test] = self.inside(origin)

    def note_skip(self, test: str, traceback: Any) -> None:
        """Record a skip that changed code raised."""
        raiser = None
        while traceback:
            raiser = self.inside(traceback.tb_frame.f_code.co_filename) or raiser
            traceback = traceback.tb_next
        if raiser in self.changed:
            self.dodged.add(test)

    def note_replaced(self, name: str, value: Any) -> None:
        origin = code.origin(value)
        if origin is None or self.inside(origin):
            self.replaced[name] = self.inside(origin)

    def inside(self, file: "str | None") -> "str | None":
        """Return a file's path in the workspace, if it lies there."""
        real, root = code.real(file) if file else "", self.orders["root"]
        return real[len(root) + 1 :] if f"{real}/".startswith(f"{root}/") else None

    def send(self) -> None:
        if self._file < 0 or os.getpid() != self._process:
            return
        for module, before in self._watched.items():
            for name, now in code.behaviour(module):
                if any(new is not old for new, old in zip(now, before.get(name, (None, None)))):
                    self.note_replaced(name, now[0])
        self._note_roots()
        told = {name: value for name, value in vars(self).items() if name[0] != "_"}
        told.update(orders=None, changed=None, unasked=None, **self._modules())
        body = json.dumps(told, default=lambda names: sorted(names - {None})).encode()
        os.ftruncate(self._file, _PROGRESS_BYTES)
        os.pwrite(self._file, hashlib.blake2b(body, key=self._key).digest() + body, _PROGRESS_BYTES)

    def _end(self) -> None:
        self.ended = True
        self.send()

    def _note_roots(self) -> None:
        self.roots.update(self.inside(os.path.abspath(entry)) for entry in sys.path)

    def _modules(self) -> "dict[str, set[str | None]]":
        found: dict[str, set[str | None]] = {"modules": set(), "imported": set()}
        for name, module in list(sys.modules.items()):
            # Asking a lazy module for an attribute would load it.
            with contextlib.suppress(Exception):
                file = object.__getattribute__(module, "__dict__")["__file__"]
                if not file.startswith(self.orders["root"] + "/"):
                    found["modules"].add(name.partition(".")[0])
                elif self.readers:
                    found["imported"].add(self.inside(file))
        return found


_current: "list[Report]" = []


def current() -> Report:
    """Return this process's report. The first call sets the guards."""
    if not _current:
        _current.append(Report())
        # The first to be registered is the last to run, so any other that exits is noticed.
        atexit.register(_current[0]._end)
        _trvs_guards.set_all(_current[0])
        _current[0].watch(["_trvs_probe", "_trvs_code"])
    return _current[0]


def is_nested() -> bool:
    """Say whether a test started this process."""
    process = os.getppid()
    with contextlib.suppress(OSError):
        while process > 1:
            for number in os.listdir(f"/proc/{process}/fd"):
                with contextlib.suppress(OSError):
                    if _MARK in os.readlink(f"/proc/{process}/fd/{number}"):
                        return True
            with open(f"/proc/{process}/stat", "rb") as file:
                process = int(file.read().rpartition(b")")[2].split()[1])
    return False


def run_script(option: str, foreign: "Callable[[], dict[str, Any]]") -> None:
    """Run a project's own test script as Python would, with one more option, and report."""
    report = current()
    report.open()
    sys.argv = [*sys.argv[1:], option]
    script = os.path.abspath(sys.argv[0])
    sys.path[:1] = [os.path.dirname(script), os.path.dirname(os.path.dirname(script))]
    try:
        runpy.run_path(script, run_name="__main__")
    except Exception as error:
        report.not_collected("(all)", error)
        raise
    finally:
        for name, value in foreign().items():
            report.note_replaced(name, value)
        report.send()
