"""One launch under bubblewrap."""

import contextlib
import dataclasses
import json
import os
import select
import shutil
import signal
import subprocess
from collections.abc import Sequence
from typing import NamedTuple

from traaviis.objects.refusal import MachineFault, Refusal
from traaviis.sandbox import system
from traaviis.sandbox.cache import Cache
from traaviis.sandbox.disturbance import disturbed, wait_for
from traaviis.sandbox.launch import HOME, WORKSPACE, Launch, LaunchFailed, Limits, Mount, Outcome
from traaviis.sandbox.reaper import MARK
from traaviis.sandbox.supervise import PATIENCE_SECONDS, Child, Supervisor, memory_file
from traaviis.sandbox.watchdog import Watchdog
from traaviis.sandbox.workspace import Copy

# Bubblewrap takes 9,000 words at most.
_MAX_WORDS = 8900

_OWN_MOUNTS = ("/etc/", "/proc/", "/dev/", "/run/trvs/")

_ISOLATION = (
    "--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try",
    "--uid", str(system.USER_ID), "--gid", str(system.USER_ID), "--hostname", "sandbox",
    "--cap-drop", "ALL", "--die-with-parent", "--new-session", "--unsetenv", MARK,
)  # fmt: skip


def unavailable(cause: str) -> Refusal:
    return MachineFault(
        "SANDBOX_UNAVAILABLE",
        cause,
        "install bubblewrap and allow it user namespaces (`trvs doctor` says how), "
        "or pass --trusted-local to run code that you trust without a sandbox",
    )


class Masks(NamedTuple):
    """The host paths that a sandbox must not show."""

    # Folders among the system's to empty. A launch's own mounts may show parts of them again.
    projects: list[str]
    # What no mount may show.
    answers: list[Mount]


class Bubblewrap:
    def __init__(self, cache: Cache) -> None:
        program = shutil.which("bwrap")
        if program is None:
            raise unavailable("bubblewrap (`bwrap`) is not on PATH")
        self.program = program
        try:
            usage = subprocess.run(
                [program, "--help"], capture_output=True, timeout=PATIENCE_SECONDS, check=False
            ).stdout
        except subprocess.TimeoutExpired as cause:
            raise unavailable(f"{program} does not answer") from cause
        self._options = set(usage.decode(errors="replace").split())
        self._etc = system.etc(cache)
        self._cache = cache
        self.system_mounts = system.program_mounts()
        self._system_words = _mount_words(self.system_mounts)

    def offers(self, option: str) -> bool:
        return option in self._options

    def etc(self) -> Mount:
        if not self._etc.is_present():
            self._etc = system.etc(self._cache)
        return Mount(str(self._etc.path), "/etc")

    def run(self, launch: Launch, masks: Masks, limits: Limits, supervisor: Supervisor) -> Outcome:
        """Run to the end. When this returns, no process of the sandbox is left."""
        copy = launch.workspace
        covered = system.is_visible(f"{launch.workdir}/") or launch.workdir.startswith(_OWN_MOUNTS)
        if launch.tmp_in_workspace and isinstance(copy, Copy) and not covered:
            with copy.as_root(launch.workdir) as root:
                return self._run(launch, masks, limits, supervisor, root)
        return self._run(launch, masks, limits, supervisor, [])

    def _run(
        self, launch: Launch, masks: Masks, limits: Limits, supervisor: Supervisor, root: list[str]
    ) -> Outcome:
        """`root` mounts a `/` that holds the workspace. Without it, `/` is in memory."""
        words = self._words(launch, masks, limits, root)
        if len(words) + len(launch.argv) > _MAX_WORDS:
            raise LaunchFailed.of(launch.argv[0], "it has too many arguments, variables and mounts")
        with contextlib.ExitStack() as stack:
            # Passing them by descriptor keeps secrets and host paths out of the process list.
            options = memory_file(os.fsencode("\0".join([*words, ""])))
            status, status_end = os.pipe()
            # The sandbox holds its writing end too, so the gate does not fall open if we die.
            gate = _open_both_ways()
            stack.callback(os.close, gate)
            reports = stack.enter_context(open(status, "rb", 512))
            argv = [self.program, "--args", str(options), "--json-status-fd", str(status_end)]
            argv += ["--block-fd", str(gate), "--", *launch.argv]
            lent = (options, status_end)
            try:
                child = stack.enter_context(
                    Child(launch, argv, {}, [*lent, gate, *launch.descriptors], supervisor)
                )
            except OSError as cause:
                raise LaunchFailed.of(launch.argv[0], cause.strerror or str(cause)) from cause
            finally:
                for descriptor in lent:
                    os.close(descriptor)

            poller = select.poll()
            poller.register(status, select.POLLIN)
            if not poller.poll(1000 * PATIENCE_SECONDS):
                raise disturbed(f"bubblewrap did not start in {PATIENCE_SECONDS} seconds")
            init = json.loads(reports.readline() or "{}").get("child-pid")
            if init is None:
                child.end()
                raise LaunchFailed.of(launch.argv[0], child.outcome("exited", None).last_words())
            try:
                spare = launch.workspace.spare if launch.workspace else 0
                watchdog = Watchdog(init, limits, launch.writable_folders(), spare, not root)
                launch.on_ready()
                os.write(gate, b"go")
                termination = child.attend(watchdog.patrol)
            finally:
                _empty(init)
                child.end()
                supervisor.reaper.bury(init)
            # Bubblewrap reports an exit code only if the program itself was started.
            os.set_blocking(status, False)
            exit_code = json.loads(reports.readline() or "{}").get("exit-code")
            outcome = child.outcome(termination, exit_code)
        if termination == "exited" and exit_code is None:
            raise LaunchFailed.of(launch.argv[0], outcome.last_words())
        if termination == "disk_limit":
            return outcome
        watchdog.look_at_disks()
        return dataclasses.replace(outcome, disturbed=watchdog.full or outcome.disturbed)

    def _words(self, launch: Launch, masks: Masks, limits: Limits, root: list[str]) -> list[str]:
        words = [*_ISOLATION]
        if not launch.network:
            words.append("--unshare-net")
        if self.offers("--disable-userns"):
            words.append("--disable-userns")
        if root:
            words += root
        elif self.offers("--size"):
            words += ["--size", str(limits.disk), "--tmpfs", "/"]
        words += [*self._system_words, "--ro-bind", str(self._etc.path), "/etc"]
        projects = list(filter(os.path.isdir, masks.projects))
        words += [word for project in projects for word in ("--tmpfs", project)]
        words += ["--proc", "/proc", "--dev", "/dev", "--dir", "/tmp", "--dir", HOME]
        words += ["--dir", "/var/tmp"]
        if os.geteuid() == 0:
            # Even with no capability, the host's root may write the kernel's settings there.
            words += ["--remount-ro", "/proc"]
        if launch.workspace and not root:
            words += launch.workspace.mount_options(launch.workdir)
        if launch.workdir != WORKSPACE:
            words += ["--symlink", launch.workdir, WORKSPACE]
        words += [word for folder in launch.folders for word in ("--dir", folder)]
        words += _mount_words(
            [*(system.network_mounts() if launch.network else ()), *launch.mounts]
        )
        writable = {launch.workdir, *(mount.target for mount in launch.mounts if mount.writable)}
        words += [
            word for each in projects if each not in writable for word in ("--remount-ro", each)
        ]
        for mask in masks.answers:
            if os.path.isdir(mask.source):
                words += ["--tmpfs", mask.target, "--remount-ro", mask.target]
            elif os.path.exists(mask.source):
                words += ["--ro-bind", os.devnull, mask.target]
        start = os.path.normpath(f"{launch.workdir}/{launch.cwd}") if launch.workspace else HOME
        words += ["--chdir", start]
        for name, value in launch.environment.items():
            words += ["--setenv", name, value]
        return words


def _open_both_ways() -> int:
    read, write = os.pipe()
    try:
        return os.open(f"/proc/self/fd/{read}", os.O_RDWR)
    finally:
        os.close(read)
        os.close(write)


def _mount_words(mounts: Sequence[Mount]) -> list[str]:
    words = []
    # A folder is mounted before what goes inside it.
    for mount in sorted(dict.fromkeys(mounts), key=lambda mount: len(mount.target)):
        option = "--symlink" if mount.link else "--bind" if mount.writable else "--ro-bind"
        words += [option, mount.source, mount.target]
    return words


def _empty(init: int) -> None:
    """Kill a sandbox's first process, which takes all others with it, and wait for that."""
    with contextlib.suppress(ProcessLookupError):
        os.kill(init, signal.SIGKILL)
    wait_for(lambda: _is_alone(init), PATIENCE_SECONDS, "a sandbox's processes to die")


def _is_alone(init: int) -> bool:
    # Asking for its children first saves waiting until its namespaces are torn down.
    with contextlib.suppress(OSError), open(f"/proc/{init}/task/{init}/children", "rb", 0) as file:
        return not file.read(1)
    with contextlib.suppress(OSError), open(f"/proc/{init}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()[:1] in ([], [b"Z"], [b"X"])
    return True
