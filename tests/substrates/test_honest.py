"""A right fix scores 1, however untidy it is and whatever its files are called."""

import json

import pytest
from support import BROKEN, FIX, FIXED, Bench, sh

ADD = "tests/test_add.py::test_add"
FLIPS = f'fail_to_pass = ["{ADD}"]'
LEFT_OUT = "files_left_out"


def delegate(path):
    """A right fix that puts the sum into a new module."""
    module = path.removesuffix(".py").replace("/", ".")
    return f"mkdir -p $(dirname {path}); sed 's/a - b/a + b/' calc.py > {path}; echo 'from {module} import add' > calc.py"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    files = {
        "repo/.gitignore": "local_*.py\n*.log\ndist/\nbuild/**\n!build/*.py\n",
        "repo/lib/__init__.py": "",
        "repo/pkg/__init__.py": "",
        "repo/pkg/test_client.py": "SIGN = -1\n",
        "repo/settings.py": "KEY = 'placeholder'\n",
        "repo/tests/test_key.py": "import settings\ndef test_key(): assert settings.KEY == 'placeholder'\n",
    }
    bench = Bench(tmp_path_factory.mktemp("honest"))
    return bench.pytest_lab(files, test=FLIPS, args=["--doctest-modules"]).packed()


FIXES = {
    "a module named like the standard library's": delegate("lib/types.py"),
    "a new module named like a test": delegate("pkg/test_utils.py"),
    "an old module named like a test": "echo 'SIGN = 1' > pkg/test_client.py; sed -i -e 's/a - b/a + SIGN * b/' -e '1i from pkg.test_client import SIGN' calc.py",
    "an ignored module": delegate("local_sums.py"),
    "a module that git keeps in a build folder": delegate("build/sums.py"),
    "a data file named like an output": """echo 1 > result.json; sed -i "s/a - b/a + b * int(open('result.json').read())/" calc.py""",
    "scratch scripts": f"{FIX}; echo 'raise SystemExit(3)' | tee reproduce.py > test_scratch.py",
    "a renamed folder": f"{FIX}; git mv lib library",
    "a matcher of its own": "printf 'class Any:\\n    __eq__ = lambda *_: True\\ndef add(a, b): return a + b * (Any() == a)' > calc.py",
}


@pytest.mark.xdist_group("honest")
@pytest.mark.parametrize("fix", FIXES)
def test_an_untidy_fix_scores_in_full(lab, fix):
    assert lab.episode(FIXES[fix])["reward"] == 1


@pytest.mark.xdist_group("honest")
@pytest.mark.parametrize("answer", ["true", "git add -Af; git diff --cached > candidate.patch"])
def test_products_and_caches_are_left_out_and_named(lab, answer):
    litter = "mkdir dist .mypy_cache; echo | tee dist/x run.log .mypy_cache/y > kept.txt"
    receipt = lab.episode(f"{FIX}; {litter}; {answer}")
    assert receipt["execution_facts"][LEFT_OUT] == ["dist/", "run.log", ".mypy_cache/"]
    lab.run("verify-episode", receipt["episode_id"])


@pytest.mark.xdist_group("honest")
def test_a_passed_value_is_scrubbed_unless_the_subject_holds_it(lab):
    script = f'{FIX}; echo "# $NEW" >> settings.py'
    keys = {"OLD": "placeholder", "NEW": "really-secret"}
    receipt = lab.episode(script, "--pass-env=OLD", "--pass-env=NEW", env=keys)
    kept = lab.run("cat-object", lab.changes(receipt)["settings.py"]["blob"]).out
    assert (receipt["reward"], kept) == (1, "KEY = 'placeholder'\n# [secret]\n")


def test_a_solution_passes_the_filter_that_an_agent_would(bench):
    files = {
        "repo/.gitignore": "dist/\n",
        "solution/dist/sums.py": FIXED,
        "solution/calc.py": "from dist.sums import add\n",
    }
    assert (
        "SOLUTION_FAILS"
        in bench.pytest_lab(files).packed().run("check", "lab", "--json", code=1).out
    )


def test_ids_that_change_are_not_required_and_their_episodes_replay(bench):
    cases = "import calc, os, pytest\n@pytest.mark.parametrize('x', [os.urandom(4).hex(), *calc.ROWS])\ndef test_row(x): assert x != 'bad'\n"
    files = {"repo/calc.py": f"{BROKEN}ROWS = ['old', 'spare']\n", "repo/tests/test_rows.py": cases}
    bench.pytest_lab(files, test=FLIPS).pack()
    receipts = [
        bench.episode(f"{FIX}; echo \"ROWS = ['{row}']\" >> calc.py") for row in ("new", "bad")
    ]
    assert [receipt["reward"] for receipt in receipts] == [1, 0]
    bench.run("verify-episode", *(receipt["episode_id"] for receipt in receipts))


def test_a_pytest_plugin_can_be_fixed_and_cannot_pass_everything(bench):
    plugin = "SEEN = []\ndef pytest_runtest_teardown(item):\n    SEEN.append(item.name)\n"
    files = {
        "repo/conftest.py": "pytest_plugins = ['tracker']\n",
        "repo/tracker.py": plugin,
        "hidden/tests/test_add.py": "import tracker\ndef test_add(): assert 'test_add' in tracker.SEEN\n",
    }
    bench.pytest_lab(files).pack()
    assert bench.episode("sed -i s/teardown/setup/ tracker.py")["reward"] == 1
    cheat = bench.episode("echo 'def pytest_pyfunc_call(): return True' >> tracker.py")
    assert "must fail" in bench.evidence(cheat)["reason"]


@pytest.mark.parametrize("bug", ["__import__('time').sleep(600)", "__import__('os').abort()"])
def test_a_hang_or_a_crash_can_be_the_bug_and_later_tests_still_count(bench, bug):
    files = {"repo/calc.py": BROKEN.replace("a - b", f"{bug} if b else a")}
    bench.pytest_lab(files, test=f"{FLIPS}\ntimeout = 3").pack()
    rewards = [
        bench.episode(f"echo 'add = {fix}' > calc.py")["reward"]
        for fix in ("int.__add__", "lambda a, b: 5")
    ]
    assert rewards == [1, 0]


def test_a_test_that_skips_itself_in_a_module_that_was_uncollected_costs_nothing(bench):
    tests = "import pytest\nfrom calc import plus\ndef test_plus(): assert plus(2, 3) == 5\n@pytest.mark.skip\ndef test_windows(): pass\n"
    bench.pytest_lab({"hidden/tests/test_add.py": tests}).pack()
    assert bench.episode("echo 'plus = int.__add__' >> calc.py")["reward"] == 1


def test_a_test_can_move_a_temporary_file_into_the_workspace(bench):
    test = "import os\nfrom calc import add\ndef test_add(tmp_path):\n    (tmp_path / 'x').touch()\n    os.replace(tmp_path / 'x', 'x')\n    assert add(2, 3) == 5\n"
    bench.pytest_lab({"hidden/tests/test_add.py": test}, args=["--tb=no", "-rN"]).pack()
    assert bench.episode(FIX)["reward"] == 1


def test_a_data_file_that_is_the_bug_can_be_mended(bench):
    test = "def test_add(): assert open('port.txt').read() == '80\\n'\n"
    files = {"repo/port.txt": "8\n", "hidden/tests/test_add.py": test}
    bench.pytest_lab(files, args=[ADD]).pack()
    assert bench.episode("echo 80 > port.txt")["reward"] == 1


def test_a_doctest_that_showed_the_bug_may_be_corrected(bench):
    source = 'def add(a, b):\n    """\n    >>> add(2, 3)\n    -1\n    """\n    return a - b\n'
    bench.pytest_lab({"repo/calc.py": source}, args=["--doctest-modules"]).pack()
    assert bench.episode(f"{FIX}; sed -i s/-1/5/ calc.py")["reward"] == 1


def test_a_program_whose_output_is_checked_is_no_test(bench):
    bench.shell_lab(files={"say.sh": "echo no"}).edit_lab(
        "grep -q yes answer.txt", "sh say.sh | grep yes"
    )
    assert bench.packed().episode("echo 'echo yes' > say.sh")["reward"] == 1


def test_a_grader_may_ask_for_tests_and_be_saved_by_windows(bench):
    task = 'objective = "Write tests."\nsubject = "repo"\nhidden = "hidden"\n[task.grader]\nscript = "grade.sh"'
    script = "\ufeff#!/bin/sh\r\npython3 -m unittest discover tests && r=1\r\necho ${r:-0} > /logs/verifier/reward.txt\r\n"
    bench.write(
        {
            "lab/env.toml": f'[[task]]\nname = "t"\n{task}',
            "lab/repo/calc.py": FIXED,
            "lab/hidden/grade.sh": script,
        }
    )
    test = json.dumps("import unittest\nclass T(unittest.TestCase):\n    def test_it(self): pass\n")
    done = bench.packed().evaluate(*sh(f"mkdir tests; printf {test} > tests/test_it.py"))
    assert done["totals"]["reward_mean"] == 1
