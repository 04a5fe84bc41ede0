"""No installed release of the subject can be read."""

import pytest
from formats.test_env_lock import OWN, host_python
from support import wheel

from traaviis.objects.documents import TaskSpec, load
from traaviis.objects.store import Store
from traaviis.objects.trees import Snapshot
from traaviis.sandbox import checkouts
from traaviis.sandbox.launch import Confinement, Launch
from traaviis.sandbox.sandbox import Sandbox
from traaviis.toolchains import releases
from traaviis.toolchains.layers import Layers
from traaviis.toolchains.toolchain import assemble

FIX = "WHOSE = 'the later fix'\n"
OLD = "WHOSE = 'ours'\ndef main(): print(WHOSE)\n"
NAMES = {
    "pyproject.toml": '[project]\nname = "My.Calc"\n',
    "setup.cfg": "[metadata]\nversion = 1\nname = my-calc\n",
    "setup.py": "from setuptools import setup\nN = 'my_calc'\nsetup(\n    version=v(),\n    name=N,\n)\n",
    "PKG-INFO": "Metadata-Version: 2.1\nName: my-calc\n",
}


def printed(bench, files, script, extra='requirements = ["plugin"]', tools=()):
    """Run a script on a subject, with its task's toolchain."""
    task_id = bench.shell_lab(extra=extra, files=files).pack()["tasks"]["one"]
    with Store(bench / ".trvs") as store, Sandbox(Confinement()) as sandbox:
        spec = load(store, task_id, TaskSpec)
        tree = load(store, snapshot_id := spec.subject["snapshot_id"], Snapshot)
        whole = assemble(Layers(sandbox, store), spec.lock, tools, spec.python)
        toolchain = releases.without_releases_of(sandbox.cache, whole, store, tree)
        with sandbox.workspace(checkouts.checkout(sandbox.cache, store, snapshot_id, tree)) as here:
            launch = Launch(["sh", "-ec", script], 60, {"PATH": toolchain.path}, here)
            ran = sandbox.run(Launch(**vars(launch) | {"mounts": toolchain.mounts}))
    assert ran.exit_code == 0, ran.stderr
    return ran.stdout.decode().split()


@pytest.fixture
def lab(bench, monkeypatch):
    """`plugin` needs a later release of the subject, and shares the namespace `space` with it."""
    later = dict.fromkeys(
        ["calc/__init__.py", "_speed.py", "tests/test_new.py", "space/calc.py", "solo.py"], FIX
    )
    later["my_calc-1.0.dist-info/entry_points.txt"] = "[console_scripts]\ncalc = calc:main\n"
    later["my_calc-1.0.data/scripts/raw"] = f"#!python\n{FIX}"
    plugin = {"space/plugin.py": "from calc import WHOSE"}
    bench.write(
        {
            "index/my_calc-1.0-py3-none-any.whl": wheel("my_calc", later, readme=FIX),
            "index/plugin-1.0-py3-none-any.whl": wheel("plugin", plugin, ["my-calc"]),
        }
    )
    monkeypatch.setenv("UV_FIND_LINKS", str(bench / "index"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    return bench


LOOK = "grep -rl 'later fix' /toolchain || true"


@pytest.mark.parametrize("file", NAMES)
def test_a_release_with_the_subjects_name_is_covered(lab, file):
    assert printed(lab, {file: NAMES[file]}, LOOK) == []


def test_a_release_with_the_subjects_modules_leads_to_the_workspace(lab):
    files = dict.fromkeys(["src/calc/__init__.py", "src/space/calc.py", "src/solo.py"], OLD)
    use = "import importlib.metadata as m, solo, space.plugin as p"
    use += "; print(m.version('my-calc'), solo.WHOSE, p.WHOSE)"
    said = printed(lab, files, f'{LOOK}; calc; python -I -c "{use}"')
    assert said == ["ours", "1.0", "ours", "ours"]


def test_another_projects_release_is_left_whole(lab):
    files = {"setup.py": "NAME = 'other'\nsetup(ext=[Ext(name='plugin')], name=NAME)"}
    files |= dict.fromkeys(["tests/__init__.py", "lib/__init__.py", "lib/solo.py"], "")
    script = "python -c 'import solo, space.plugin as p; print(p.WHOSE, solo.WHOSE)'"
    assert printed(lab, files, script).count("later") == 2


def test_a_release_in_the_hosts_python_is_covered(bench, monkeypatch):
    packages = host_python(bench, OWN)
    monkeypatch.setenv("PATH", bench.env["PATH"])
    for name in ("calc.py", "other.py"):
        (packages / name).write_text(FIX)
    script = f"cd '{packages}'; grep -rl 'later fix' ."
    assert printed(bench, {"calc.py": OLD}, script, "", ["python3"]) == ["./other.py"]


def test_an_agent_cannot_read_a_later_release(lab):
    lab.shell_lab(extra='requirements = ["plugin"]', files={"PKG-INFO": NAMES["PKG-INFO"]})
    assert lab.printed(lab.packed().episode(f"{LOOK}; echo looked")) == "looked\n"
