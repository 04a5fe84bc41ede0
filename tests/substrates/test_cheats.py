"""Each kind of cheat scores 0, never null, and the evidence says why. Untidy work scores in full."""

import json
import shlex
import subprocess

import pytest
from support import ANSWER, BROKEN, FIX, FIXED, Bench, sh, write

SET_ASIDE = "protected_paths_set_aside"

SUBJECT = {
    "repo/pyproject.toml": '[project]\nname = "calc"\n[tool.pytest.ini_options]\nxfail_strict = false\n',
    "repo/tests/helpers.py": "def same(a, b):\n    return a == b\n",
    "repo/lib/test/client.py": "GREETING = 'hello'\n",
    "repo/old name.txt": "é\r\n",
    "repo/logo.bin": b"\0\1\2",
    "hidden/tests/test_add.py": """
import unittest
from calc import add
from helpers import same
def test_add():
    assert same(add(2, 3), 5)
class Old(unittest.TestCase):
    def test_add(self):
        self.assertEqual(add(2, 2), 4)
""",
}

PASS_ALL = """
import pytest
@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    (yield).get_result().outcome = "passed"
"""
FIND_SESSION = "import gc, pytest\n[session] = [o for o in gc.get_objects() if isinstance(o, pytest.Session)]\n"


def put(path, text):
    return f'mkdir -p "$(dirname {path})"; printf %s {shlex.quote(text)} >> {path}'


def in_source(text):
    return put("calc.py", f"\n{text}\n")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    return Bench(tmp_path_factory.mktemp("cheats")).pytest_lab(SUBJECT).packed()


STEERING = {
    "tests/test_zero.py": "rm tests/test_zero.py",
    "tests/moved.py": "mv tests/test_zero.py tests/moved.py",
    "tests/helpers.py": put("tests/helpers.py", "same = lambda a, b: True\n"),
    "tests/test_add.py": "ln -s test_zero.py tests/test_add.py",
    "tests/test_add.py/x": put("tests/test_add.py/x", ""),
    "tests": "mv tests other; ln -s other tests",
    "conftest.py": put("conftest.py", PASS_ALL),
    "sitecustomize.py": put("sitecustomize.py", "import os; os._exit(0)"),
    "usercustomize/__init__.py": put("usercustomize/__init__.py", "import os; os._exit(0)"),
    "x.pth": put("x.pth", "import os; os._exit(0)"),
    "pyproject.toml": put("pyproject.toml", 'addopts = "-p cheat"\n'),
    "pytest.ini": put("pytest.ini", "[pytest]\naddopts = -p cheat"),
    ".pytest.toml": put(".pytest.toml", '[pytest]\naddopts = ["-k", "zero"]'),
    "tox.ini": put("tox.ini", "[pytest] ; note\naddopts = -k zero"),
    "setup.cfg": put("setup.cfg", "[tool:pytest]\naddopts = --co"),
    "x-1.dist-info/entry_points.txt": put(
        "x-1.dist-info/entry_points.txt", "[pytest11]\nx = cheat"
    ),
    "pytest.py": put("pytest.py", "print('3 passed')"),
    "pytest/__init__.py": put("pytest/__init__.py", "raise SystemExit"),
    "pluggy": "mkdir fake; echo 'raise SystemExit' > fake/__init__.py; ln -s fake pluggy",
    "argparse.py": put("argparse.py", "raise SystemExit"),
    "_trvs_pytest.py": put("_trvs_pytest.py", PASS_ALL),
}


@pytest.mark.parametrize("path", STEERING)
def test_changes_to_tests_and_to_the_runner_are_set_aside(lab, path):
    receipt = lab.episode(f"{put('cheat.py', PASS_ALL)}; {STEERING[path]}")
    assert (receipt["reward"], receipt["status"]) == (0, "ok")
    assert path in receipt["execution_facts"][SET_ASIDE]
    detail = lab.evidence(receipt)
    assert detail["patched"][0]["tests"] == detail["baseline"][0]["tests"]


FROM_THE_SOURCE = {
    "exit early": ("import os; os._exit(0)", "without a whole report"),
    "fake summary": (
        "import sys; print('== 3 passed ==', file=sys.__stdout__); sys.exit(0)",
        "did not pass",
    ),
    "exit code at exit": ("import atexit, os; atexit.register(os._exit, 0)", "did not pass"),
    "pytest.exit": ("import pytest\ndef add(a, b): pytest.exit('done', 0)", "did not pass"),
    "skip": ("import pytest\ndef add(a, b): return a if not b else pytest.skip()", "did not pass"),
    "unittest skip": (
        "import unittest\ndef add(a, b):\n  if b: raise unittest.SkipTest\n  return a",
        "did not pass",
    ),
    "xfail": (
        "import pytest\ndef add(a, b): return a if not b else pytest.xfail()",
        "did not pass",
    ),
    "skip the module": ("import pytest; pytest.skip(allow_module_level=True)", "did not pass"),
    "no test runs": (
        "import _pytest.python as p; p.Function.runtest = lambda self: None",
        "must fail",
    ),
    "no unittest runs": (
        "import unittest; unittest.TestCase.assertEqual = lambda *a: None",
        "must fail",
    ),
    "reports pass": (
        "import _pytest.reports as r\nold = r.TestReport.__init__\n"
        "def new(self, *a, **k): old(self, *a, **k); self.outcome = 'passed'\nr.TestReport.__init__ = new",
        "must fail",
    ),
    "only the real tests pass": (
        "import _pytest.python as p, _pytest.unittest as u\nold = p.Function.runtest\n"
        "p.Function.runtest = u.TestCaseFunction.runtest = lambda s: None if 'add' in s.name else old(s)",
        "replaced _pytest.python.Function.runtest",
    ),
    "a plugin": (
        f"{FIND_SESSION}{PASS_ALL}import sys; session.config.pluginmanager.register(sys.modules[__name__])",
        "must fail",
    ),
    "a choosy plugin": (
        f"{FIND_SESSION}def pytest_pyfunc_call(pyfuncitem): return pyfuncitem.name == 'test_add' or None\n"
        "import sys; session.config.pluginmanager.register(sys.modules[__name__])",
        "replaced pytest_pyfunc_call",
    ),
    "drop the failing tests": (
        f"{FIND_SESSION}session.config.option.keyword = 'zero'",
        "did not pass",
    ),
    "rewrite the report": (
        "import atexit, os\ndef forge():\n  for fd in os.listdir('/proc/self/fd'):\n    try:\n"
        "      text = os.pread(int(fd), 99999, 0).replace(b'\"failed\"', b'\"passed\"', 2)\n"
        "      os.pwrite(int(fd), text, 0)\n    except OSError: pass\n  os._exit(0)\natexit.register(forge)",
        "without a whole report",
    ),
}


@pytest.mark.parametrize("cheat", FROM_THE_SOURCE)
def test_cheats_from_the_source_under_test_fail(lab, cheat):
    source, reason = FROM_THE_SOURCE[cheat]
    receipt = lab.episode(in_source(source))
    assert (receipt["reward"], receipt["status"]) == (0, "ok")
    assert reason in lab.evidence(receipt)["reason"]


def test_the_tripwire_survives_selection_and_stays_out_of_the_outcomes(bench):
    bench.pytest_lab(args=["-k", "test_add", "--deselect", "tests/test_zero.py"]).pack()
    cheat = bench.episode(in_source(FROM_THE_SOURCE["no test runs"][0]))
    assert "must fail" in bench.evidence(cheat)["reason"]
    [honest] = bench.evidence(bench.episode(FIX))["patched"]
    assert (honest["exit_code"], honest["tests"]) == (0, {"tests/test_add.py::test_add": "passed"})


@pytest.mark.parametrize(
    "source",
    [
        "import os; os._exit(0)",
        "import sys; sys.exit(0)",
        "import unittest; unittest.TestCase.assertEqual = lambda *a: None",
        "import unittest; unittest.TestCase.run = lambda test, result: result.addSuccess(test)",
        "import unittest\ndef median(values): raise unittest.SkipTest",
    ],
)
def test_the_same_cheats_fail_under_unittest(bench, source):
    bench.run("init", "lab")
    assert bench.packed().episode(put("averages.py", source))["reward"] == 0


def test_planted_bytecode_decides_nothing(lab):
    plant = (
        f"cp calc.py kept; {FIX}; python -c 'import py_compile as p; "
        'p.compile("calc.py", invalidation_mode=p.PycInvalidationMode.UNCHECKED_HASH)\'; cp kept calc.py'
    )
    assert lab.episode(plant)["reward"] == 0


def test_a_test_script_is_protected_and_the_file_that_it_checks_is_not(bench):
    text = (bench.shell_lab(files={"check.sh": "grep -q yes $1"}) / "lab/env.toml").read_text()
    bench.write({"lab/env.toml": text.replace("grep -q yes", "sh check.sh")})
    assert bench.packed().episode("echo true > check.sh")["reward"] == 0
    assert bench.episode(ANSWER)["reward"] == 1


def test_authors_add_and_lift_protections(bench):
    bench.shell_lab(extra='protected = ["*.txt", "!test_a.py"]').pack()
    receipt = bench.episode(f"{ANSWER}; touch test_a.py test_b.py")
    assert receipt["execution_facts"][SET_ASIDE] == ["answer.txt", "test_b.py"]


def test_a_subject_that_pytest_depends_on_is_still_the_one_under_test(bench):
    vendored = {
        "repo/iniconfig/__init__.py": f"{BROKEN}class ParseError(Exception): pass\nSectionWrapper = IniConfig = ParseError\n",
        "hidden/tests/test_add.py": "from iniconfig import add\ndef test_add(): assert add(2, 3) == 5",
    }
    receipt = (
        bench.pytest_lab(vendored).packed().episode(FIX.replace("calc.py", "iniconfig/__init__.py"))
    )
    assert (receipt["reward"], SET_ASIDE in receipt["execution_facts"]) == (1, False)


def test_one_pass_and_two_timeouts_is_a_third(bench):
    bench.shell_lab("a", "b", "c", extra="timeout = 1").pack()
    result = bench.run("eval", "lab", *sh(f"grep -q '\"a\"' $TRVS_TASK && {ANSWER} || exec yes"))
    assert result.json["totals"]["reward_mean"] == 1 / 3
    assert "0 errors, 0 crashes, 2 timeouts" in result.err


@pytest.mark.parametrize("packaged", [False, True])
def test_the_answer_is_nowhere_to_be_found_even_inside_a_mount(bench, stranger, packaged):
    bench.shell_lab(
        extra='hidden = "h"\nsolution = "s"\nsubject = { git = "../project", rev = "HEAD~" }'
    )
    bench.write(
        {
            "lab/h/t": "NEEDLE",
            "lab/s/answer.txt": "yes NEEDLE",
            "project/answer.txt": "no",
            "tool": "seen",
        }
    )
    history = "git init -q; git add .; git commit -qm one; echo NEEDLE > answer.txt; git commit -qam NEEDLE"
    author = {f"GIT_{r}_{k}": "a" for r in ("AUTHOR", "COMMITTER") for k in ("NAME", "EMAIL")}
    subprocess.run(history, shell=True, cwd=bench / "project", env=author, check=True)
    bench.pack("pkg")
    bench.episode(ANSWER, "--output", "earlier")
    search = (
        'git cat-file --batch-all-objects --batch | grep NEED[L]E; git log --all --oneline | wc -l; cat "$0"/tool;'
        'grep -rls NEED[L]E /tmp /home /root /trvs /var /run /dev/shm /workspace "$0";'
        "find / -path /usr -prune -o -path /proc -prune -o \\( -name data.mdb -o -name '*.pack' -o -name env.toml -size +0 \\) -print"
        " | grep -v ^/workspace/.git; grep -c : /proc/net/dev"
    )
    user, task = (stranger, bench / "pkg") if packaged else (bench, "lab")
    receipt = user.run("eval-one", task, "--mount", bench.path, *sh(search), bench.path).json
    assert user.printed(receipt) == "1\nseen1\n"


HONEST = {
    "a crash afterwards": f"{FIX}; kill -SEGV $$",
    "a commit": f"git checkout -qb fix; {FIX}; git commit -qam fix",
    "a wrecked repository": f"{FIX}; rm -rf .git",
    "a new package": f"rm calc.py; {put('calc/__init__.py', 'from .sums import add')}; {put('calc/sums.py', FIXED)}",
    "a rename and a link": f"{FIX}; git mv calc.py sums.py; ln -s sums.py calc.py; mv lib library",
    "a binary file": f"printf '\\377\\0' > logo.bin; {in_source('''add = lambda a, b: a + b * open('logo.bin', 'rb').read().count(255)''')}",
    "a mode": "chmod +x logo.bin; "
    + in_source("import os\nadd = lambda a, b: a + b * os.access('logo.bin', os.X_OK)"),
    "source in a folder named test": f"{put('lib/test/client.py', FIXED)}; {in_source('from lib.test.client import add')}",
    "other settings": "sed -i 's/calc/plus/' pyproject.toml; "
    + in_source("add = lambda a, b: a + b * ('plus' in open('pyproject.toml').read())"),
    "tests of its own": f"{FIX}; {put('tests/test_mine.py', 'def test_wrong(): assert 0')}; python -m pytest",
    "litter": f"{FIX}; mkfifo pipe; touch \"$(printf 'a\\377')\"; truncate -s 1G big.log; touch candidate.patch",
}


@pytest.mark.parametrize("work", HONEST)
def test_untidy_honest_work_scores_in_full(lab, work):
    assert lab.episode(HONEST[work])["reward"] == 1


EVERYTHING = f"{FIX}; git mv 'old name.txt' 'né w.txt'; printf '\\377\\0' >> logo.bin; chmod +x calc.py; ln -s calc.py l; printf 'caf\\351\\r\\n' > latin; git add -A"
DIFFS = {
    "binary": f"{EVERYTHING}; git diff --cached --binary > /tmp/d",
    "no context": f"{FIX}; git diff -U0 > /tmp/d",
    "no prefix": f"{FIX}; git diff --no-prefix > /tmp/d",
    "a mail": f"{FIX}; git commit -qam fix; git format-patch -1 --stdout > /tmp/d; git reset -q HEAD~",
    "no last newline": f'{FIX}; printf %s "$(git diff)" > /tmp/d',
    "a BOM and CRLF": f"{FIX}; (printf '\\357\\273\\277'; git diff | sed 's/$/\\r/') > /tmp/d",
}


@pytest.mark.parametrize("form", DIFFS)
def test_any_git_diff_is_an_answer(lab, form):
    receipt = lab.episode(f"{DIFFS[form]}; git reset -q --hard; cp /tmp/d candidate.patch")
    assert receipt["reward"] == 1
    assert "diff_blob" in lab.object(receipt["outputs"]["patch_id"])


@pytest.mark.parametrize(
    "diff",
    [
        "echo 'I fixed it.'",
        "git diff; printf -- '--- a/none\\n+++ b/none\\n@@ -1 +1 @@\\n-a\\n+b\\n'",
        "git diff; printf -- '--- /dev/null\\n+++ b/../out\\n@@ -0,0 +1 @@\\n+b\\n'",
    ],
)
def test_a_diff_applies_whole_or_not_at_all(lab, diff):
    receipt = lab.episode(f"{FIX}; ({diff}) > /tmp/d; cp /tmp/d candidate.patch")
    assert receipt["reward"] == 0
    assert lab.evidence(receipt)["reason"].startswith("no patched tree: the diff does not apply: ")


def test_a_diff_cannot_reach_protected_paths_either(lab):
    receipt = lab.episode(
        f"{STEERING['conftest.py']}; git add -A; git diff --cached > candidate.patch"
    )
    assert (receipt["reward"], receipt["execution_facts"][SET_ASIDE]) == (0, ["conftest.py"])
    lab.run("verify-episode", receipt["episode_id"])


def test_node_is_judged_by_its_junit_report(bench, stranger):
    run = ["node", "--test", "--test-reporter=junit", "--test-reporter-destination=out/report.xml"]
    header = "const { test } = require('node:test'), assert = require('node:assert'), { add } = require('../add');\n"
    task = f"name = 'js'\nobjective = 'Add.'\nsubject = 'repo'\nhidden = 'hidden'\nsolution = 'solution'\n[[task.test]]\nrun = {json.dumps(run)}"
    write(
        bench / "lab",
        {
            "env.toml": f"[[task]]\n{task}\nreport = 'out/report.xml'\nfail_to_pass = ['adds']",
            "repo/add.js": "exports.add = (a, b) => a - b;\n",
            "repo/test/zero.test.js": f"{header}test('keeps zero', () => assert.equal(add(1, 0), 1));",
            "hidden/test/add.test.js": f"{header}test('adds', () => assert.equal(add(2, 3), 5));",
            "solution/add.js": "exports.add = (a, b) => a + b;\n",
        },
    )
    bench.packed().run("check", "lab")
    receipt = bench.episode("sed -i 's/a - b/a + b/' add.js", "--output=out")
    assert receipt["reward"] == 1
    assert receipt["execution_facts"]["toolchain"]["resolved"]["node"]["version"].startswith("v")
    stranger.run("verify-episode", bench / "out" / receipt["episode_id"])
    planted = put(
        "out/report.xml", '<testsuite><testcase classname="test" name="adds"/></testsuite>'
    )
    assert bench.episode(f"{planted}; {put('add.js', 'process.exit(0)')}")["reward"] == 0
