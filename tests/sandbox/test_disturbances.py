"""The sandbox says when the machine changed under it, and works again afterwards."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys

import pytest
from support import write

from traaviis.objects.refusal import Disturbed, ToolUnavailable
from traaviis.sandbox.cache import Cache
from traaviis.sandbox.disturbance import DELETED, STOPPED
from traaviis.sandbox.launch import Cancelled, Confinement, Launch, Mount
from traaviis.sandbox.sandbox import Sandbox


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRVS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def sandbox(cache):
    with Sandbox(Confinement()) as made:
        yield made


def entry(sandbox, name="subject"):
    return sandbox.cache.entry(name, 1, lambda root: write(root, {"a/b/c": "1", "d": "2"}))


def shell(script, workspace=None, **options):
    return Launch(["sh", "-c", script], 60, workspace=workspace, **options)


class Meanwhile:
    """Acts while a program waits between `echo` and `read`."""

    is_over = False

    def __init__(self, act):
        self.act = act

    def greet(self):
        return b""

    def hear(self, printed):
        if not self.is_over:
            self.act()
        self.is_over = True
        return b"\n"


LOSSES = {
    "the cache": lambda cache, workspace, tool: shutil.rmtree(cache, ignore_errors=True),
    "a file of the checkout": lambda _, workspace, __: (workspace.checkout.path / "a/b/c").unlink(),
    "a file of a toolchain": lambda cache, workspace, tool: (tool.path / "a/b/c").unlink(),
    "/etc": lambda cache, *_: next(cache.glob("entries/etc-*/content/passwd")).unlink(),
    "the workspace": lambda cache, workspace, tool: shutil.rmtree(workspace.root),
}


@pytest.mark.parametrize("as_copy", [False, True])
@pytest.mark.parametrize("loss", LOSSES)
def test_a_launch_that_lost_files_says_so_and_the_next_one_works(sandbox, cache, loss, as_copy):
    def launch(act):
        tool = entry(sandbox, "tool")
        with sandbox.workspace(entry(sandbox), as_copy=as_copy) as workspace:
            script = "echo; read _; cat a/b/c /tool/a/b/c; id -un"
            meanwhile = Meanwhile(lambda: act(cache, workspace, tool))
            mounts = [Mount(str(tool.path), "/tool")]
            return sandbox.run(shell(script, workspace, mounts=mounts, conversation=meanwhile))

    assert launch(LOSSES[loss]).disturbed == DELETED
    again = launch(lambda *_: None)
    assert (again.disturbed, again.stdout) == (None, b"\n11agent\n")


@pytest.mark.parametrize("order", [list, sorted, reversed])
def test_a_delete_is_noticed_before_it_reaches_any_content(sandbox, order):
    with sandbox.workspace(entry(sandbox), as_copy=True) as workspace:
        holder = workspace.folder.parent.parent
        (holder / next(iter(order(os.listdir(holder))))).unlink()
        assert not workspace.is_sound()
        with pytest.raises(Disturbed):
            workspace.touched(lambda folder: False)


@pytest.mark.parametrize("as_copy", [False, True])
def test_a_program_cannot_pass_for_the_machine(sandbox, as_copy):
    script = "rm -rf /workspace /out /etc; chmod 0 /workspace /out; kill -STOP -1; kill -CONT -1"
    with sandbox.workspace(entry(sandbox), as_copy=as_copy) as workspace, sandbox.folder() as out:
        mounts = [Mount(str(out), "/out", writable=True)]
        assert sandbox.run(shell(script, workspace, mounts=mounts)).disturbed is None
        assert workspace.is_sound()


def test_whatever_fails_for_a_deleted_cache_is_a_disturbance(sandbox, cache):
    checkout = entry(sandbox)
    shutil.rmtree(cache)
    with pytest.raises(Disturbed), sandbox.workspace(checkout, as_copy=True):
        pass
    with pytest.raises(Disturbed), sandbox.workspace(checkout) as workspace:
        sandbox.run(shell(":", workspace))
    with pytest.raises(Disturbed):
        sandbox.run(shell(":", mounts=[Mount(str(checkout.path), "/tool")]))
    with pytest.raises(Disturbed), sandbox.folder(on_disk=True) as folder:
        shutil.rmtree(cache)
        (folder / "file").touch()
    with pytest.raises(ToolUnavailable):
        sandbox.run(Launch(["absent"], 60))


def test_a_build_that_was_disturbed_is_not_kept(sandbox):
    def half_deleted(root):
        root.with_name("z").unlink()

    def lost_its_tool(root):
        tool = entry(sandbox, "tool")
        meanwhile = Meanwhile((tool.path / "d").unlink)
        mounts = [Mount(str(tool.path), "/tool")]
        sandbox.run(shell("echo; read _", mounts=mounts, conversation=meanwhile))

    for build in (half_deleted, lost_its_tool):
        with pytest.raises(Disturbed):
            sandbox.cache.entry("built", 1, build)
        assert not sandbox.cache.has("built", 1)


PRELUDE = """
import contextlib, os, sys
from sandbox.test_disturbances import *
from traaviis.sandbox.launch import Limits
"""

ON_A_SMALL_DISK = """
filler = os.environ["TRVS_CACHE_DIR"] + "/filler"
def fill():
    with contextlib.suppress(OSError), open(filler, "wb", 0) as file:
        while True:
            file.write(bytes(1 << 20))
def launch(script, act=lambda: None, **options):
    with sandbox.workspace(entry(sandbox), as_copy=True) as workspace:
        talk = Meanwhile(act)
        return sandbox.run(shell(f"echo; read _; {script}", workspace, conversation=talk, **options))
with Sandbox(Confinement()) as sandbox:
    assert "full" in launch("echo > new", fill).disturbed
    fill()
    for work in (lambda: launch(":"), lambda: entry(sandbox, "other")):
        with pytest.raises(Disturbed, match="DISK_FULL"):
            work()
    os.unlink(filler)
    greedy = "for n in $(seq 40); do head -c 1M /dev/zero > $n; done"
    assert launch(greedy, limits=Limits(disk=2 << 20)).disturbed is None
    again = launch("echo > new")
    assert (again.exit_code, again.disturbed) == (0, None)
"""


def python(script, *prefix, **options):
    argv = [*prefix, sys.executable, "-c", PRELUDE + script]
    return subprocess.Popen(argv, cwd=os.path.dirname(os.path.dirname(__file__)), **options)


def test_a_full_disk_is_the_machines_fault_unless_the_sandbox_passed_its_limit(cache):
    cache.mkdir()
    small = 'mount -t tmpfs -o size=24m small "$TRVS_CACHE_DIR" && exec "$@"'
    assert python(ON_A_SMALL_DISK, "unshare", "-rm", "sh", "-c", small, "sh").wait(120) == 0


BEING_STOPPED = """
class Echo(Meanwhile):
    def hear(self, printed):
        print(flush=True)
        return b""
with Sandbox(Confinement()) as sandbox:
    go = int(sys.stdin.readline())
    argv = ["bash", "-c", f"echo; read _ <&{go}; sleep 0.1"]
    outcome = sandbox.run(Launch(argv, 2, conversation=Echo(None), descriptors=[go]))
    print(outcome.termination, outcome.disturbed)
"""


def test_time_spent_stopped_is_reported_and_not_charged(cache):
    read, go = os.pipe()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with python(BEING_STOPPED, pass_fds=[read], **pipes) as process:
        print(read, file=process.stdin, flush=True)
        process.stdout.readline()
        process.send_signal(signal.SIGSTOP)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(2.5)
        process.send_signal(signal.SIGCONT)
        os.write(go, b"\n")
        assert process.communicate(timeout=60)[0].strip() == f"exited {STOPPED}"
    os.close(read)
    os.close(go)


def test_cancelling_ends_with_its_block_however_that_ends(sandbox):
    with pytest.raises(KeyError), sandbox.cancelling():
        with sandbox.cancelling():
            pass
        with pytest.raises(Cancelled):
            sandbox.run(shell(":"))
        raise KeyError
    assert sandbox.run(shell("sleep 0.01")).exit_code == 0


def test_trimming_drops_the_lock_files_that_nobody_needs(cache):
    store = Cache()
    held = store.entry("held", 1, lambda root: None)
    store.entry("dropped", 1, lambda root: write(root, {"a": "1"}))
    with store.turn("busy"):
        store.trim(0)
    assert {lock.name for lock in cache.glob("locks/*")} == {held.path.parent.name, "busy", "trim"}


@pytest.mark.parametrize("workdir", ["/workspace", "/srv/app"])
def test_a_temporary_file_can_be_renamed_into_a_copy_and_nothing_else_lasts(sandbox, workdir):
    # Unlike `mv`, `ln` does not fall back on copying.
    script = f"""ls -A /tmp ~; pwd -P; touch /tmp/t ~/t; ln /tmp/t /workspace/moved; ls -A
        mv {workdir} /gone; mv /srv /gone; ls /gone; chmod 0 /srv . /tmp /"""
    checkout = entry(sandbox)
    for _ in range(2):
        with sandbox.workspace(checkout, as_copy=True) as workspace:
            outcome = sandbox.run(shell(script, workspace, workdir=workdir, tmp_in_workspace=True))
            assert outcome.stdout.decode().split() == [
                "/home/agent:",
                "/tmp:",
                workdir,
                "a",
                "d",
                "moved",
            ]
            assert outcome.disturbed is None
            assert list(workspace.touched(lambda folder: False).written) == ["moved"]
