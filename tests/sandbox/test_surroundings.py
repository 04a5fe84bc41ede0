"""A sandbox inherits nothing from the shell that started `trvs`."""

import sys

import pytest
from support import ANSWER, sh

LOOK = (
    "umask; grep -E 'Sig(Ign|Blk)' /proc/self/status; grep -v locks /proc/self/limits; "
    "find . /etc/passwd /etc/ssl /trvs -maxdepth 2 -printf '%m %p\\n' | sort"
)

ODD_SHELL = """
import os, resource, signal, sys
os.umask(0o077)
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGCHLD):
    signal.signal(number, signal.SIG_IGN)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
for name, soft in {"NOFILE": 200, "STACK": 1 << 22, "CPU": 900, "AS": 1 << 36, "NPROC": 1500}.items():
    which = getattr(resource, "RLIMIT_" + name)
    resource.setrlimit(which, (soft, resource.getrlimit(which)[1]))
os.execv(sys.argv[1], sys.argv[1:])
"""


def test_signals_umask_and_resource_limits_are_fixed(either_workspace):
    bench = either_workspace.shell_lab(files={"assets/colour": "blue"})
    bench.edit_lab(
        "grep -q yes answer.txt", "test -d new && test $(stat -c %a . new assets | uniq) = 755"
    )
    script = f"mkdir new; touch new/file; {LOOK}"
    usual = bench.packed().episode(script)
    bench.prefix = [sys.executable, "-c", ODD_SHELL]
    odd = bench.episode(script, env={"TRVS_CACHE_DIR": str(bench / "cache")})
    assert bench.printed(odd) == bench.printed(usual)
    assert odd["reward"] == 1


@pytest.mark.parametrize("limit", ["nofile=300", "cpu=900", f"fsize={1 << 30}"])
def test_a_hard_limit_that_is_too_low_is_refused_by_name(bench, limit):
    bench.shell_lab().pack()
    # In a user namespace, not even root can raise it.
    bench.prefix = ["prlimit", f"--{limit}", "unshare", "-r"]
    refused = bench.refuses("SANDBOX_UNAVAILABLE", "eval", "lab", *sh(ANSWER))
    assert f"`{limit.partition('=')[0]}`" in refused.err
