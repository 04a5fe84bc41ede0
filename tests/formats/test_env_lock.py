"""`env.lock`, and each task's own Python."""

import json
import os
import shutil
import subprocess
import tomllib

import pytest
from support import ANSWER, wheel

from traaviis.sandbox.launch import Confinement, Launch
from traaviis.sandbox.sandbox import Sandbox
from traaviis.toolchains import pythons
from traaviis.toolchains.layers import Layers
from traaviis.toolchains.toolchain import assemble, python_of

OWN = pythons.OWN_VERSION
# `scripts/test` installs both.
OTHER = {"3.14": "3.15"}.get(OWN, "3.14")
SAY = "import sys; print('%d.%d' % sys.version_info[:2])"


def release(bench, name, version):
    bench.write({f"index/{name}-{version}-py3-none-any.whl": wheel(name, {}, version=version)})


def tasks(bench, run=("sh", "-c", "grep -q yes answer.txt"), **keys_by_name):
    text = "".join(
        f'[[task]]\nname = "{name}"\nobjective = "Say yes."\nsubject = "."\n{keys}\n'
        f"[[task.test]]\nrun = {json.dumps(run)}\nbaseline = [1]\n"
        for name, keys in keys_by_name.items()
    )
    bench.write({"lab/env.toml": text, "lab/answer.txt": "no\n"})
    return bench


def only_on(version, tool="python3"):
    """A test command that the answer passes on that version alone."""
    check = f"'yes' in open('answer.txt').read() and sys.version.startswith('{version}.')"
    return [tool, "-c", f"import sys; sys.exit(not ({check}))"]


def locked(bench):
    entries = tomllib.loads((bench / "lab/env.lock").read_text())["toolchain"]
    return {p["name"]: p["version"] for entry in entries for p in entry["packages"]}


def host_python(bench, version):
    """Put a new virtual environment first on PATH, and return its folder of packages."""
    folder = bench / f"host-{version}"
    python = pythons.installed(version).path
    subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
    bench.env["PATH"] = f"{folder}/bin:{os.environ['PATH']}"
    return folder / f"lib/python{version}/site-packages"


@pytest.fixture
def lab(bench):
    bench.env |= {"UV_FIND_LINKS": str(bench / "index"), "PIP_NO_INDEX": "1"}
    release(bench, "tiny", "1.0")
    release(bench, "small", "1.0")
    return tasks(bench, one='requirements = ["tiny"]')


def test_the_lock_alone_fixes_the_ids_until_it_is_renewed(lab):
    first, text = lab.pack()["tasks"], (lab / "lab/env.lock").read_text()
    assert "/" not in text
    release(lab, "tiny", "2.0")
    elsewhere = {"TRVS_CACHE_DIR": str(lab / "empty"), "UV_FIND_LINKS": ""}
    for saved in (text, "\ufeff" + text.replace("\n", "\r\n")):
        lab.write({"lab/env.lock": saved})
        assert lab.run("pack", "lab", "--json", env=elsewhere).json["tasks"] == first
        assert (lab / "lab/env.lock").read_bytes() == saved.encode()
    assert lab.pack("--relock")["tasks"] != first
    assert locked(lab) == {"tiny": "2.0"}


def test_only_changed_requirements_are_solved_again(lab):
    tasks(lab, one='requirements = ["tiny"]', two='requirements = ["small"]').pack()
    release(lab, "tiny", "2.0")
    release(lab, "small", "2.0")
    tasks(lab, one='requirements = ["tiny"]', two='requirements = ["small>=1"]').pack()
    assert locked(lab) == {"tiny": "1.0", "small": "2.0"}


def test_a_task_keeps_its_python_under_a_new_name_or_new_requirements(lab):
    lab.pack()
    lock = lab / "lab/env.lock"
    lock.write_text(lock.read_text().replace(f'"{OWN}"', f'"{OTHER}"'))
    first = lab.pack()["tasks"]["one"]
    assert tasks(lab, new='requirements = ["tiny"]').pack()["tasks"] == {"new": first}
    changed = tasks(lab, new='requirements = ["small"]').pack()["tasks"]["new"]
    assert lab.object(first)["python"] == lab.object(changed)["python"] == OTHER
    assert lab.object(lab.pack("--relock")["tasks"]["new"])["python"] == OWN


@pytest.mark.parametrize(
    "damage",
    [lambda text: "", lambda text: text[:-9], lambda text: f"<<<<<<< HEAD\n{text}",
     lambda text: text.replace("sha256:", "md5:"), lambda text: text.replace("= 1\n", "= 2\n")],
)  # fmt: skip
def test_a_damaged_lock_is_refused_until_it_is_renewed(lab, damage):
    first = lab.pack()["tasks"]
    lab.write({"lab/env.lock": damage((lab / "lab/env.lock").read_text())})
    said = lab.refuses("ENV_MALFORMED", "pack", "lab").err
    assert "env.lock" in said and "--relock" in said
    assert lab.pack("--relock")["tasks"] == first


def test_a_folder_that_cannot_be_written_is_packed_with_a_warning(lab):
    tasks(lab, only_on(OWN), one="")
    lab.prefix = ["bwrap", "--dev-bind", "/", "/", "--ro-bind", lab / "lab", lab / "lab"]
    assert "cannot write lab/env.lock" in lab.run("pack", "lab").err


@pytest.mark.parametrize("given", ["3.10", '"3.11.4"', '">=3.9"', '"3"'])
def test_a_python_that_is_not_two_numbers_in_quotes_is_refused(bench, given):
    tasks(bench, one=f"python = {given}")
    assert 'python = "3.10"' in bench.refuses("ENV_MALFORMED", "pack", "lab").err


def test_a_task_on_the_hosts_python_keeps_the_version_that_first_packed_it(bench):
    host_python(bench, OTHER)
    first = tasks(bench, only_on(OTHER), one="").pack()["tasks"]
    shutil.rmtree(bench / f"host-{OTHER}")
    host_python(bench, OWN)
    assert bench.pack()["tasks"] == first
    assert bench.episode(ANSWER)["reward"] == 1


def test_a_script_gets_the_named_python_under_both_names(bench):
    script = (
        f'grep -q yes answer.txt && python -V | grep " {OTHER}" && python3 -V | grep " {OTHER}"'
    )
    tasks(bench, ["sh", "-c", script], one=f'python = "{OTHER}"').pack()
    assert bench.episode(ANSWER)["reward"] == 1


def test_the_hosts_pytest_is_one_that_runs_on_the_version_asked_for(bench, store, monkeypatch):
    for version in (OTHER, OWN):
        host_python(bench, version)
        script = bench / f"host-{version}/bin/pytest"
        # As pip writes it where a path has a space.
        start = f"#!/bin/sh\n'''exec' \"{script.with_name('python')}\" \"$0\" \"$@\"\n' '''\n"
        script.write_text(start + SAY, encoding="utf-8")
        script.chmod(0o755)
        monkeypatch.setenv("PATH", bench.env["PATH"])
    with Sandbox(Confinement()) as sandbox:
        for asked, got in ((None, OWN), (OTHER, OTHER)):
            toolchain = assemble(Layers(sandbox, store), None, ["pytest"], asked)
            ran = sandbox.run(Launch(toolchain.commands["pytest"], 60, mounts=toolchain.mounts))
            assert ran.stdout.decode().strip() == python_of(toolchain.resolved) == got


def test_the_state_of_a_toolchain_moves_with_the_hosts_tools(bench, store, monkeypatch):
    packages = host_python(bench, OWN)
    monkeypatch.setenv("PATH", bench.env["PATH"])
    module, program = packages / "speedups.py", bench / f"host-{OWN}/bin/new"
    with Sandbox(Confinement()) as sandbox:

        def state():
            return assemble(Layers(sandbox, store), None, ["python3"], None).state

        seen = [state()]
        assert state() == seen[0]
        for change in (module.touch, lambda: module.write_text("FAST = 1"), program.touch):
            change()
            seen.append(state())
        module.unlink()
        assert len({*seen, state()}) == 5
