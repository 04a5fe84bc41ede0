"""The command line as a shell sees it: completion, pipes, colour, and a fresh install."""

import os
import pty
import subprocess
import sys

import pytest
from support import ANSWER, ROOT, TRVS, sh
from uv import find_uv_bin

EXTRAS = {"mcp", "pyarrow", "ray", "s3fs", "starlette", "uvicorn"}
ON_MACOS = """
import os, platform, sys
platform.system = lambda: "Darwin"
for name in ("eventfd", "sched_getaffinity", "memfd_create"):
    vars(os).pop(name, None)
del sys.argv[0]
from traaviis.cli import main
main()
"""


def completions(bench, line):
    asked = {
        "COMP_WORDS": line,
        "COMP_CWORD": str(line.count(" ")),
        "_TRVS_COMPLETE": "bash_complete",
    }
    return bench.run(env=asked).out.split()


def on_a_terminal(bench, *arguments, env=None):
    ours, theirs = pty.openpty()
    bench.start(*arguments, env=env, stdout=theirs, stderr=theirs).wait()
    os.close(theirs)
    with open(ours, "rb", 0) as screen:
        return screen.read(1 << 16)


def test_commands_names_and_files_complete(bench):
    assert completions(bench, "trvs eval ") == ["file,"]
    bench.shell_lab().packed().evaluate("--name=first", *sh(ANSWER))
    assert completions(bench, "trvs ev") == ["plain,eval", "plain,eval-one"]
    assert completions(bench, "trvs eval ") == ["plain,lab"]
    assert completions(bench, "trvs eval-one lab/") == ["plain,lab/one"]
    assert completions(bench, "trvs report f") == ["plain,first"]
    assert completions(bench, "trvs pack l") == ["file,l"]


@pytest.mark.parametrize("command", ["--help", "show-ref", "cat-object lab", "check lab"])
def test_output_that_nobody_takes_is_no_verdict(bench, command):
    reading, writing = os.pipe()
    os.close(reading)
    bench.shell_lab().packed()
    with bench.start(*command.split(), stdout=writing) as cut:
        assert (cut.stderr.read(), cut.wait()) == (b"", 141)
    with open("/dev/full", "wb") as disk, bench.start(*command.split(), stdout=disk) as full:
        assert (full.stderr.read().count(b"\n"), full.wait()) == (2, 2)


def test_colour_needs_a_terminal_and_no_no_color(bench):
    bench.shell_lab().packed()
    assert b"\x1b[32m" in on_a_terminal(bench, "check", "lab", env={"NO_COLOR": ""})
    assert b"\x1b" not in on_a_terminal(bench, "check", "lab", env={"NO_COLOR": "1"})
    assert "\x1b" not in bench.run("check", "lab").out


def test_help_fits_a_narrow_terminal_and_imports_no_extra(bench):
    shown = bench.run("--help", env={"COLUMNS": "52", "PYTHONPROFILEIMPORTTIME": "1"})
    assert max(map(len, shown.out.splitlines())) <= 56
    imported = {line.rpartition("|")[2].strip() for line in shown.err.splitlines()}
    assert "click" in imported
    assert imported.isdisjoint(EXTRAS)


def test_elsewhere_than_linux_the_way_to_a_sandbox_is_named(bench):
    bench.shell_lab().packed().prefix = [sys.executable, "-c", ON_MACOS]
    assert "Lima" in bench.run("doctor").out
    bench.refuses("SANDBOX_UNAVAILABLE", "eval", "lab", *sh(ANSWER))


def test_a_wheel_without_extras_runs_every_template(tmp_path):
    subprocess.run([find_uv_bin(), "build", "-q", "--wheel", "-o", tmp_path, ROOT], check=True)
    [wheel] = tmp_path.glob("*.whl")
    path = {"PATH": f"{os.environ['PATH']}:{os.path.dirname(TRVS)}"}
    argv = [ROOT / "scripts/try-install", wheel, sys.executable]
    said = subprocess.check_output(argv, env=os.environ | path, text=True)
    assert (said.count("closed"), said.count("pip install")) == (5, 4)
