"""Signals and resource limits are the same in every sandbox, whichever shell started us."""

import contextlib
import functools
import os
import resource
import shutil
import signal
import subprocess
import warnings

from traaviis.objects.refusal import MachineFault
from traaviis.sandbox.launch import Limits

_UNLIMITED = 1 << 63

# Soft and hard values, by their names in `prlimit`. Every usual host allows these.
_FIXED = {
    "as": (_UNLIMITED, _UNLIMITED),
    "core": (0, 0),
    "cpu": (_UNLIMITED, _UNLIMITED),
    "data": (_UNLIMITED, _UNLIMITED),
    "memlock": (64 << 10, 64 << 10),
    "msgqueue": (819200, 819200),
    "nice": (0, 0),
    "nofile": (4096, 4096),
    "rss": (_UNLIMITED, _UNLIMITED),
    "rtprio": (0, 0),
    "rttime": (_UNLIMITED, _UNLIMITED),
    "sigpending": (1024, 1024),
    "stack": (8 << 20, _UNLIMITED),
}

# `subprocess` restores the first two, and the C library keeps the others for itself.
_HARMLESS_TO_IGNORE = sum(1 << number - 1 for number in (signal.SIGPIPE, signal.SIGXFSZ, 32, 33))


def prepare(limits: Limits) -> None:
    """Make this process able to give a sandbox its limits, or refuse."""
    for name, (soft, hard) in _wanted(limits).items():
        ours, ceiling = _get(name)
        if ceiling < hard:
            with contextlib.suppress(ValueError, OSError):
                _set(0, name, ours, hard)
                ceiling = hard
        # The second half of the process limit is only a backstop.
        if ceiling < (limits.processes if name == "nproc" else soft):
            option = {"nproc": ", or lower --processes", "fsize": ", or lower --disk"}.get(name, "")
            raise MachineFault(
                "SANDBOX_UNAVAILABLE",
                f"the hard resource limit `{name}` is {ceiling}, and a sandbox gets "
                + ("no limit" if soft == _UNLIMITED else str(soft)),
                f"start trvs from a shell with a higher one (`prlimit` lists them){option}",
            )
        if name == "stack" and ceiling < hard:
            warnings.warn(
                f"the hard limit on the stack is {ceiling} bytes, so a test that asks for more "
                "fails here and may pass elsewhere",
                stacklevel=1,
            )
        if name in ("nproc", "sigpending", "msgqueue", "memlock") and ours < ceiling:
            # A user namespace is also held to these soft limits of the process that made it.
            _set(0, name, ceiling, ceiling)


def impose(pid: int, limits: Limits) -> None:
    for name, (soft, hard) in _wanted(limits).items():
        ceiling = _get(name)[1]
        _set(pid, name, min(soft, ceiling), min(hard, ceiling))


def hear_children() -> None:
    """While SIGCHLD is ignored, the kernel throws away every exit status."""
    if signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)


def signal_reset() -> list[str]:
    """Return the words to put before a command so that it ignores and blocks no signal.

    There are none unless this thread does, as under `nohup`.
    """
    with open("/proc/thread-self/status", "rb", 0) as status:
        return [] if _is_plain(status.read()) else _resetter()


def _wanted(limits: Limits) -> dict[str, tuple[int, int]]:
    return {**_FIXED, "nproc": (2 * limits.processes,) * 2, "fsize": (limits.disk,) * 2}


def _get(name: str) -> tuple[int, int]:
    soft, hard = resource.getrlimit(getattr(resource, f"RLIMIT_{name.upper()}"))
    return min(soft % (1 << 64), _UNLIMITED), min(hard % (1 << 64), _UNLIMITED)


def _set(pid: int, name: str, *values: int) -> None:
    soft, hard = (resource.RLIM_INFINITY if each >= _UNLIMITED else each for each in values)
    resource.prlimit(pid, getattr(resource, f"RLIMIT_{name.upper()}"), (soft, hard))


def _is_plain(status: bytes) -> bool:
    ignored, blocked = (
        int(status.partition(field)[2].split(maxsplit=1)[0], 16)
        for field in (b"\nSigIgn:", b"\nSigBlk:")
    )
    return not (ignored & ~_HARMLESS_TO_IGNORE or blocked)


@functools.cache
def _resetter() -> list[str]:
    words = [shutil.which("env", path=os.defpath) or "env", "--default-signal"]
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        probe = [*words, "/bin/cat", "/proc/self/status"]
        if _is_plain(subprocess.run(probe, capture_output=True, timeout=60, check=True).stdout):
            return words
    raise MachineFault(
        "SANDBOX_UNAVAILABLE",
        "trvs was started with signals ignored or blocked, and `env` cannot reset them",
        "install GNU coreutils 8.31 or later, or use `setsid` in place of `nohup` or `&`",
    )
