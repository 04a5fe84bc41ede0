"""Interpreters and programs from conda-forge itself."""

import pytest
from support import ANSWER, FIX, sh

from traaviis.toolchains.toolchain import python_of

CHEAT = """
cat >> calc.py <<END
class Anything:
    def __eq__(self, other): return True
def add(a, b): return Anything()
END
"""
FORGE = "printf 'import os\\nos._exit(0)\\n' >> calc.py"


@pytest.mark.parametrize(("python", "runner"), [("3.6", "3.0.7"), ("3.8", "4.6.11")])
def test_old_pythons_and_pytests_judge_rightly_and_verify_offline(bench, stranger, python, runner):
    bench.pytest_lab(task=f'python = "{python}"\nas_of = 2024-11-15')
    bench.edit_lab("8.3.5", runner)
    bench.packed().run("check", "lab", "--repeat=1")
    assert [bench.episode(agent)["reward"] for agent in (CHEAT, FORGE)] == [0, 0]
    [episode] = bench.evaluate("--name=run", *sh(FIX))["episodes"]
    facts = bench.object(episode["episode_id"])["execution_facts"]
    assert (episode["reward"], python_of(facts["toolchain"]["resolved"])) == (1, python)
    assert "://" not in (bench / "lab/env.lock").read_text()

    bench.run("archive", "run", stranger / "run.trvs")
    stranger.prefix = ["bwrap", "--dev-bind", "/", "/", "--unshare-net"]
    stranger.run("verify-eval", "run.trvs", env={"TRVS_CACHE_DIR": str(stranger / "cache")})


def test_packages_and_requirements_are_taken_as_of_a_day(bench):
    keys = 'packages = ["jq"]\nrequirements = ["six"]\npython = "3.8"\nas_of = 2021-03-01'
    agent = f"jq --version; python -c 'import six; print(six.__version__)'; {ANSWER}"
    receipt = bench.shell_lab(extra=keys).packed().episode(agent)
    jq, six = bench.printed(receipt).split()
    assert (receipt["reward"], "jq-1" < jq < "jq-1.7", six) == (1, True, "1.15.0")


def test_what_conda_forge_lacks_is_refused_or_gives_no_verdict(bench):
    bench.shell_lab(extra='packages = ["jq=0.0.1"]')
    assert "jq" in bench.refuses("TOOLCHAIN_UNAVAILABLE", "pack", "lab").err
    bench.shell_lab(extra='python = "3.99"').pack()
    said = bench.run("eval", "lab", "--agent", "true", code=None).err
    assert "Python 3.99" in said and "no score" in said


def test_a_python_that_the_host_lacks_is_fetched_for_a_run_and_for_its_replay(bench, stranger):
    bench.shell_lab(extra='python = "3.7"')
    bench.edit_lab("grep -q", "python -V | grep 3.7 && grep -q")
    run = bench.packed().evaluate("--output=out", *sh(ANSWER))
    assert run["totals"]["reward_mean"] == 1
    stranger.run("verify-episode", *bench.path.glob("out/episode-*"))
