"""Unchanged files are compiled once, and no bytecode but a source's own is ever run."""

import importlib.util
import marshal
import re

import pytest
from support import BROKEN, FIX, Bench

from traaviis.sandbox.checkouts import FROZEN_TIME

# It prints each file of the workspace that is compiled, whether by Python or for pytest.
SPY = """
import os, sys
def spy(event, arguments):
    if event == "compile" and str(arguments[1]).startswith("/workspace/"):
        os.write(2, f"compiled {os.path.basename(arguments[1])}\\n".encode())
sys.addaudithook(spy)
"""
# Python runs such bytecode without a look at the source.
UNCHECKED = importlib.util.MAGIC_NUMBER + b"\1" + bytes(11)
SUBJECT = {
    "repo/conftest.py": SPY,
    "repo/steady.py": "ONE = 1\n",
    "repo/noisy.py": "SAME = 1 is 1\n",
    "repo/pkg/inner.py": "ONE = 1\n",
    "repo/tests/test_steady.py": "import noisy, steady, pkg.inner\ndef test_one():\n    assert steady.ONE == 1\n",
    f"repo/{importlib.util.cache_from_source('calc.py')}": UNCHECKED + marshal.dumps(compile(BROKEN, "calc.py", "exec")),
}  # fmt: skip


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    bench = Bench(tmp_path_factory.mktemp("bytecode"))
    return bench.pytest_lab(SUBJECT, args=["-qs"]).packed()


def judged(bench, script, **options):
    """Return the receipt of a shell agent, and the files that its tests compiled."""
    receipt = bench.episode(script, **options)
    log = bench.run("show", receipt["episode_id"], "--json").json["logs"]["tests/patched-1.log"]
    return receipt, set(re.findall(r"compiled (\S+)", log))


@pytest.mark.xdist_group("bytecode")
def test_only_what_changed_or_warns_is_compiled_and_no_agent_sees_bytecode(lab):
    # In a copy, the agent gets the very folder in which the baseline has just run.
    receipt, compiled = judged(
        lab, f"find . -name 'test_add*'; {FIX}", env={"TRVS_WORKSPACE": "copy"}
    )
    assert (receipt["reward"], compiled, lab.printed(receipt)) == (1, {"calc.py", "noisy.py"}, "")


@pytest.mark.xdist_group("bytecode")
def test_an_edit_of_the_same_size_and_time_is_run_and_planted_bytecode_is_not(lab):
    plant = "python -m compileall -q --invalidation-mode unchecked-hash steady.py"
    edit = f"sed -i s/1/2/ steady.py; touch -d @{FROZEN_TIME} steady.py"
    receipt = lab.episode(f"{FIX}; {plant}; {edit}")
    assert lab.evidence(receipt)["unmet"] == {"tests/test_steady.py::test_one": "failed"}


@pytest.mark.xdist_group("bytecode")
def test_what_a_run_does_to_its_bytecode_stays_in_that_run(lab):
    spoil = "import steady; open(steady.__cached__, 'w').close()"
    assert lab.episode(f'{FIX}; echo "{spoil}" >> calc.py')["reward"] == 1
    # Nor is bytecode written through a link that stands where its source's folder was.
    outside = lab / "outside"
    outside.mkdir()
    _, compiled = judged(lab, f"rm -r pkg; ln -s {outside} pkg; echo 'import steady' >> calc.py")
    assert (compiled, list(outside.iterdir())) == ({"calc.py", "noisy.py"}, [])
