"""Launching a test command with the probe in reach of its runner, and taking the reports."""

import contextlib
import hashlib
import os
import socket
import stat
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from traaviis.sandbox.launch import Launch, Mount, Outcome
from traaviis.sandbox.sandbox import Sandbox
from traaviis.toolchains.prefixes import SITE_HOOK

PROBES = Mount(str(Path(__file__).with_name("probes")), "/run/trvs/probes")

MAX_REPORT_BYTES = 64 << 20

_MAX_REPORTS = 1024
_CHANNEL, _USER_BASE = "/run/trvs/channel", "/run/trvs/user"
_BOOT = f"{PROBES.target}/boot"
_KEY_BYTES, _PROGRESS_BYTES, _SIGNATURE_BYTES = 32, 4096, 64
_PYTHONS = range(6, 20)

type TestOutcome = Literal["passed", "xfailed", "skipped", "failed"]


class Orders(msgspec.Struct):
    """What the probe is told. Paths are the workspace's."""

    root: str = ""
    changed: list[str] = []
    # New files, which are no tests whatever their names.
    unasked: list[str] = []
    # Edited files that may hold the tests' expected values.
    data: list[str] = []
    # The text to run for a doctest, by its name.
    doctests: dict[str, str] = {}
    # Tests that hang or crash, and are to fail at once.
    halting: list[str] = []
    # Whether the change may have brought an object that equals everything.
    compares: bool = False
    # Whether to go on after a failure, whatever the command says.
    thorough: bool = True


class ProbeReport(msgspec.Struct, omit_defaults=True):
    """What one process of a test runner saw. A file of None is code that has no file."""

    tests: dict[str, TestOutcome] = {}
    # The first line of a test's docstring, which unittest prints in place of its id.
    titles: dict[str, str] = {}
    uncollected: list[str] = []
    # The top-level modules for want of which those could not be imported.
    missing_modules: list[str] = []
    # `failed` if the tripwires went as they must, and `passed` if a doomed one did not fail.
    tripwire: Literal["failed", "stuck", "passed"] | None = None
    # Parts of the runner that were replaced, and tests whose own code was, each with the file.
    replaced: dict[str, str | None] = {}
    foreign: dict[str, str | None] = {}
    # Tests that changed code skipped.
    dodged: list[str] = []
    # By the file that compared with it, the class of an object that equals everything.
    wildcards: dict[str, str] = {}
    # For each of the orders' data files, the files whose code opened it.
    readers: dict[str, list[str]] = {}
    # Each failing doctest's file and text.
    doctests: dict[str, tuple[str | None, str]] = {}
    test_files: list[str] = []
    # The workspace's folders on the import path, and the modules that came from there or not.
    roots: list[str] = []
    imported: list[str] = []
    modules: list[str] = []
    wrote_junit: bool = False
    crossed_devices: bool = False
    # Whether the process went on to its natural end.
    ended: bool = False


class Probed(NamedTuple):
    """How a command ended, and what its probes reported."""

    outcome: Outcome
    # The sum of all reports. None if no runner started, or one that did gave none.
    report: ProbeReport | None
    started: bool
    # The test in which a runner was when it hung or died.
    stuck: str | None


def run_probed(sandbox: Sandbox, launch: Launch, orders: Orders, *, direct: bool) -> Probed:
    """A `direct` command names its probe itself. Any other is searched for runners as it goes."""
    assert launch.workspace
    is_confined = not sandbox.confinement.trusted_local
    root = launch.workdir if is_confined else os.path.realpath(launch.workspace.root)
    searched = [launch.environment.get("PYTHONPATH"), PROBES.target if direct else _BOOT]
    environment = {"PYTHONPATH": ":".join(filter(None, searched)), "TRVS_CHANNEL": _CHANNEL}
    mounts = [*launch.mounts, PROBES]
    if not direct:
        # Scripts often set PYTHONPATH, so it has two more ways in. tox must be told to pass it.
        sites = [SITE_HOOK, *(f"{_USER_BASE}/lib/python3.{n}/site-packages" for n in _PYTHONS)]
        mounts += [Mount(_BOOT, site, link=True) for site in sites]
        environment["PYTHONUSERBASE"] = _USER_BASE
        environment["TOX_TESTENV_PASSENV"] = " ".join(environment)
        passed = ";".join(f"testenv.pass_env+={name}" for name in environment)
        environment["TOX_OVERRIDE"] = launch.environment.get("TOX_OVERRIDE", passed)
    with sandbox.folder() as folder, _listening(folder) as listener:
        orders = msgspec.structs.replace(orders, root=root)
        (folder / "orders.json").write_bytes(msgspec.json.encode(orders))
        mounts.append(Mount(str(folder), _CHANNEL))
        outcome = sandbox.run(
            replace(launch, environment={**launch.environment, **environment}, mounts=mounts)
        )
        received = list(_received(listener))
    owed = [each for each in received if each.report or not each.optional]
    reports = [each.report for each in owed if each.report]
    is_whole = 0 < len(reports) == len(owed) and len(received) < _MAX_REPORTS
    stuck = next((each.running for each in received if each.running), None)
    return Probed(outcome, _sum(reports) if is_whole else None, bool(received), stuck)


class _Received(NamedTuple):
    report: ProbeReport | None
    running: str = ""
    # A worker of a parallel run may die: its controller reports that.
    optional: bool = False


@contextlib.contextmanager
def _listening(folder: Path) -> Iterator[socket.socket]:
    """What is sent waits in the socket's queue, where nothing in the sandbox can get at it."""
    with socket.socket(socket.AF_UNIX) as listener:
        # The folder's own path may be too long to bind to.
        descriptor = os.open(folder, os.O_PATH)
        try:
            listener.bind(f"/proc/self/fd/{descriptor}/socket")
        finally:
            os.close(descriptor)
        listener.listen(_MAX_REPORTS)
        listener.setblocking(False)
        yield listener


def _received(listener: socket.socket) -> Iterator[_Received]:
    room = 4 * MAX_REPORT_BYTES
    for _ in range(_MAX_REPORTS):
        try:
            connection, _ = listener.accept()
        except BlockingIOError:
            return
        with connection, contextlib.ExitStack() as stack:
            connection.setblocking(False)
            try:
                greeting, files, *_ = socket.recv_fds(connection, _KEY_BYTES + 1, 1)
                stack.callback(os.close, files[0])
                status = os.fstat(files[0])
                size = min(status.st_size, MAX_REPORT_BYTES, room) * stat.S_ISREG(status.st_mode)
                room -= size
                yield _read(greeting, os.pread(files[0], size, 0))
            except OSError, IndexError:
                yield _Received(None)


def _read(greeting: bytes, data: bytes) -> _Received:
    key, signed = greeting[:_KEY_BYTES], data[_PROGRESS_BYTES:]
    signature, body = signed[:_SIGNATURE_BYTES], signed[_SIGNATURE_BYTES:]
    report, running = None, ""
    with contextlib.suppress(ValueError, RecursionError):
        running = msgspec.json.decode(data[:_PROGRESS_BYTES].partition(b"\n")[0], type=str)
    with contextlib.suppress(ValueError, RecursionError):
        if hashlib.blake2b(body, key=key).digest() == signature:
            report = msgspec.json.decode(body, type=ProbeReport)
    return _Received(report, running, greeting[_KEY_BYTES:] == b"\1")


def _sum(reports: list[ProbeReport]) -> ProbeReport:
    """Where processes disagree, the worst news counts."""
    if len(reports) == 1:
        return reports[0]
    total = ProbeReport()
    for report in reports:
        for name, value in msgspec.structs.asdict(report).items():
            held = getattr(total, name)
            if name == "tests":
                value = {t: each for t, each in value.items() if held.get(t, "passed") == "passed"}
            if isinstance(value, dict):
                held.update(value)
            elif isinstance(value, list):
                setattr(total, name, sorted({*held, *value}))
            else:
                setattr(total, name, held or value)
    tripwires = {report.tripwire for report in reports}
    total.tripwire = next((t for t in ("passed", "failed", "stuck") if t in tripwires), None)
    total.ended = all(report.ended for report in reports)
    return total
