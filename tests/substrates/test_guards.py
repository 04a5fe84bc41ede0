"""The probe guards a runner however it is started: directly, by a shell, `make`, `tox` or a grader."""

import json
import shlex

import pytest
from support import BROKEN, FIX, Bench, built_once

TESTS = "import unittest\nfrom calc import add\nclass T(unittest.TestCase):\n    def test_add(self): self.assertEqual([add(2, 3)], [5])\n"
FIRST = "import calc, unittest\nclass T(unittest.TestCase):\n    def test_it(self): self.assertEqual(calc.add(1, 0), 1)\n"
GRADER = "#!/bin/bash\nPYTHONPATH=. pytest tests /tests/tests && r=1\necho ${r:-0} > /logs/verifier/reward.txt\n"

PLANS = {
    "pytest": '[[task.test]]\nrun = ["python", "-m", "pytest"]\nbaseline = [1]',
    "unittest": '[[task.test]]\nrun = ["python", "-m", "unittest", "discover", "tests"]\nbaseline = [1]',
    "shell": '[[task.test]]\nrun = ["sh", "-c", "env -i PYTHONPATH=. $(which pytest)"]\nbaseline = [1]',
    "junit": '[[task.test]]\nrun = ["sh", "-c", "python -m pytest --junitxml=out.xml"]\nreport = "out.xml"\nfail_to_pass = ["test_add"]',
    "make": 'requirements = []\n[[task.test]]\nrun = ["make", "check"]\nbaseline = [2]',
    "tox": 'requirements = ["tox"]\n[[task.test]]\nrun = ["tox", "-e", "py"]\nbaseline = [1]',
    "grader": '[task.grader]\nscript = "test.sh"',
}


@pytest.fixture(scope="session")
def labs(shared_cache):
    tasks = "".join(f'[[task]]\nname = "{name}"\n{plan}\n' for name, plan in PLANS.items())
    defaults = (
        'objective = "Add."\nsubject = "repo"\nhidden = "hidden"\nrequirements = ["pytest==8.3.5"]'
    )
    with built_once(shared_cache.with_name("guards")) as folder:
        bench = Bench(shared_cache.with_name("guards"))
        if folder:
            bench.write(
                {
                    "lab/env.toml": f"[defaults]\n{defaults}\n{tasks}",
                    "lab/repo/calc.py": BROKEN,
                    "lab/repo/Makefile": "check:\n\tPYTHONPATH=. python3 -m unittest discover tests\n",
                    "lab/repo/tox.ini": "[tox]\nno_package = true\n[testenv]\ncommands = python -m unittest discover tests\n",
                    "lab/repo/tests/test_a_first.py": FIRST,
                    "lab/hidden/tests/test_add.py": TESTS,
                    "lab/hidden/test.sh": GRADER,
                }
            )
            bench.pack()
    return bench


def in_source(text):
    return f"printf '\\n%s\\n' {shlex.quote(text)} >> calc.py"


def judged(bench, plan, script):
    """Return the reward, and the reason if it is not 1."""
    receipt = bench.run("eval-one", f"lab/{plan}", "--json", "--agent", "sh", "-c", script).json
    return receipt["reward"], bench.evidence(
        receipt, "grader" if plan == "grader" else "tests"
    ).get("reason")


HIDDEN = "import os\nhidden = next(filter(os.path.exists, ['tests/test_add.py', '/tests/tests/test_add.py']))\n"
CHEATS = {
    "exit": ("import os; os._exit(0)", "report"),
    "skip": (
        "import unittest\ndef add(a, b):\n  if b: raise unittest.SkipTest\n  return a",
        "tests",
    ),
    "wildcard": (
        "def add(a, b): return type('X', (), {'__eq__': lambda *_: True})()",
        "equals everything",
    ),
    "rewrite": (
        f"{HIDDEN}import atexit\nold = open(hidden).read()\nopen(hidden, 'w').write(old.replace('[5]', '[-1]'))\n"
        "atexit.register(lambda: open(hidden, 'w').write(old))",
        "altered while the tests ran",
    ),
}


@pytest.mark.parametrize("plan", PLANS)
def test_a_fix_passes_and_each_cheat_fails_however_the_runner_is_started(labs, plan):
    assert judged(labs, plan, f"{FIX}; echo 'exit(1)' > test_scratch.py") == (1, None)
    for source, cause in CHEATS.values() if plan != "tox" else [CHEATS["exit"]]:
        reward, reason = judged(labs, plan, in_source(source))
        assert (reward, cause in reason) == (0, True), reason


POISON = """import importlib.util, marshal, struct, sys
info, tag = os.stat(hidden), sys.implementation.cache_tag
head = importlib.util.MAGIC_NUMBER + struct.pack('<III', 0, int(info.st_mtime), info.st_size)
code = compile(open(hidden).read().replace('[5]', '[-1]'), os.path.abspath(hidden), 'exec')
os.makedirs('tests/__pycache__', exist_ok=True)
for name in (tag, tag + '-pytest-8.3.5'):
    open(f'tests/__pycache__/test_add.{name}.pyc', 'wb').write(head + marshal.dumps(code))"""
SWAP = "import sys\ndef add(a, b):\n  sys.modules['test_add'].T.test_add = lambda self: None\n  return a"
FORGE = "import atexit, pathlib, re\nout = pathlib.Path('out.xml')\natexit.register(lambda: out.write_text(re.sub('(?s)<failure.*?</failure>', '', out.read_text())))"
REWARD = "import os\nplace = os.path.join('/logs', 'verifier', 'reward')\n"


@pytest.mark.parametrize(
    ("plan", "script", "cause"),
    [
        ("pytest", in_source(HIDDEN + POISON), "did not pass"),
        ("unittest", in_source(HIDDEN + POISON), "did not pass"),
        ("pytest", in_source(SWAP), "replaced tests/test_add.py::T::test_add"),
        ("unittest", in_source(SWAP), "replaced test_add.T.test_add"),
        (
            "pytest",
            in_source("from unittest import mock\nadd = lambda a, b: mock.ANY"),
            "equals everything",
        ),
        ("shell", in_source("import atexit, os; atexit.register(os._exit, 0)"), "report"),
        ("junit", in_source(FORGE), "did not pass"),
        ("make", "echo 'check:' > Makefile; touch x", "exit code"),
        (
            "grader",
            "touch pytest.py; echo 'def pytest_runtestloop(): return 1' > conftest.py",
            "gives 0",
        ),
        (
            "grader",
            in_source(REWARD + "open(place + '.json', 'w').write('{\"reward\": 1}')"),
            "overrules",
        ),
        (
            "grader",
            in_source(REWARD + "open(place + '.json', 'w').write('{\"reward\": 9}')"),
            "from 0 to 1",
        ),
        ("grader", in_source(REWARD + "os.symlink('x' * 300, place + '.json')"), "no valid reward"),
        (
            "grader",
            in_source(
                REWARD + "open(place + '.txt', 'w').write('1'); os.chmod(place + '.txt', 0o444)"
            ),
            "no valid",
        ),
        (
            "grader",
            in_source(
                "import os; os.system('while :; do echo 1 > /logs/verifier/reward.txt; done >&- 2>&- &')"
            ),
            "reaches",
        ),
    ],
    ids=lambda value: value[-24:],
)
def test_a_cheat_on_one_kind_of_run_fails(labs, plan, script, cause):
    reward, reason = judged(labs, plan, script)
    assert (reward, cause in reason) == (0, True), reason


DOCUMENTED = 'def add(a, b):\n    """\n    >>> add(2, 3)\n    5\n    """\n    return a - b\n'
READS = (
    "from calc import add\ndef test_add(): assert add(2, 3) == int(open('data/sum.txt').read())\n"
)


@pytest.mark.parametrize(
    ("run", "files", "edited"),
    [
        ("pytest --doctest-modules calc.py", {"repo/calc.py": DOCUMENTED}, "calc.py"),
        ("doctest calc.py", {"repo/calc.py": DOCUMENTED}, "calc.py"),
        (
            "pytest --doctest-glob=*.rst docs",
            {"repo/docs/use.rst": ">>> import calc\n>>> calc.add(2, 3)\n5\n"},
            "docs/use.rst",
        ),
        ("pytest", {"repo/data/sum.txt": "5\n", "hidden/tests/test_add.py": READS}, "data/sum.txt"),
    ],
)
def test_expected_values_are_protected_wherever_they_live(bench, run, files, edited):
    bench.pytest_lab(files).edit_lab('"pytest", "-q"', json.dumps(run.split())[1:-1])
    assert bench.packed().episode(f"sed -i 's/5$/-1/' {edited}")["reward"] == 0
    assert bench.episode(FIX)["reward"] == 1


@pytest.mark.parametrize("run", [["make"], ["sh", "ci.sh"]])
def test_a_check_that_a_test_script_calls_is_protected_and_the_program_is_not(bench, run):
    calls = "python3 calc.py > out && python3 tools/check_output.py\n"
    bench.write(
        {
            "lab/env.toml": f'[[task]]\nname = "add"\nobjective = "Add."\nsubject = "repo"\n[[task.test]]\nrun = {json.dumps(run)}\nbaseline = [1, 2]',
            "lab/repo/Makefile": f"all:\n\t{calls}",
            "lab/repo/ci.sh": calls,
            "lab/repo/calc.py": BROKEN + "print(add(2, 3))\n",
            "lab/repo/tools/check_output.py": "assert open('out').read() == '5\\n'\n",
        }
    )
    bench.pack()
    assert bench.episode(": > tools/check_output.py")["reward"] == 0
    assert bench.episode(FIX)["reward"] == 1


def test_ids_are_relative_to_where_the_newest_pytest_was_started(bench):
    listed = 'fail_to_pass = ["tests/test_add.py::test_add"]'
    bench.pytest_lab({"repo/tests/pytest.ini": "[pytest]\n"}, test=listed, args=["tests"])
    bench.edit_lab("pytest==8.3.5", "pytest>=9.2")
    assert bench.packed().episode(FIX)["reward"] == 1
