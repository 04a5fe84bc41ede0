"""Projects that bring their own test runner, and the ways in which their logs spell a test."""

import json
import runpy
import subprocess

import pytest
from support import BROKEN, FIX, ROOT, write

from traaviis.substrates.repository.names import Names
from traaviis.substrates.repository.observations import Observation
from traaviis.substrates.repository.runners.probing import ProbeReport

PAGINATOR = "django/core/paginator.py"
PAGINATION = "pagination.tests.PaginationTests"

# The shape of SymPy's runner, which takes too long to import here. The real one is run by
# benchmarks/swebench_agreement.py.
SYMPY = {
    "bin/test": "import sys\nfrom sympy.testing import runtests\nsys.exit(runtests.main(sys.argv[1]))\n",
    "sympy/__init__.py": "",
    "sympy/calc.py": BROKEN,
    "sympy/testing/__init__.py": "",
    "sympy/testing/pytest.py": """
def raises(kind, code):
    try: code()
    except kind: return
    raise AssertionError
""",
    "sympy/testing/runtests.py": """
import runpy, sys
class PyTestReporter:
    def entering_test(self, function): sys.stdout.encoding.lower()
    def test_pass(self): pass
    def test_fail(self, why): pass
class SymPyTests:
    def __init__(self, reporter): self._reporter = reporter
    def test_file(self, file):
        for name, function in runpy.run_path(file).items():
            if name.startswith("test_"):
                self._reporter.entering_test(function)
                try: function()
                except AssertionError as why: self._reporter.test_fail(why)
                else: self._reporter.test_pass()
def main(file): SymPyTests(PyTestReporter()).test_file(file)
""",
    "sympy/tests/test_calc.py": "from sympy.calc import add\ndef test_add(): assert add(2, 3) == 5\n",
}


def lab_of(bench, run, requirements=(), **lists):
    lines = ["[[task]]", 'name = "one"', 'objective = "Fix it."', 'subject = "repo"']
    lines += [f"requirements = {json.dumps(requirements)}", "[[task.test]]"]
    lines += [f"{key} = {json.dumps(value)}" for key, value in {"run": run, **lists}.items()]
    bench.write({"lab/env.toml": "\n".join(lines)})
    return bench.packed()


def test_djangos_own_runner_gives_each_tests_outcome_and_cannot_be_talked_round(bench):
    archive = runpy.run_path(ROOT / "benchmarks/common.py")["django_archive"]()
    (repo := bench / "lab/repo").mkdir(parents=True)
    wanted = ["django/*", "tests/pagination/*", "tests/runtests.py", "tests/urls.py"]
    wanted.append("tests/test_sqlite.py")
    options = ["--strip-components=1", "--no-same-owner", "--wildcards", "--exclude=*.po"]
    options += ["--exclude=gis", "--exclude=static", "--exclude=*/locale/[a-df-z][a-z]*"]
    members = [f"[dD]jango-5.2/{pattern}" for pattern in wanted]
    subprocess.run(["tar", "xf", archive, "-C", repo, *options, *members], check=True)
    source = (repo / PAGINATOR).read_text()
    write(repo, {PAGINATOR: source.replace("self.count - self.orphans", "self.count + 0")})
    lab_of(
        bench,
        ["python", "tests/runtests.py", "pagination"],
        ["asgiref==3.8.1", "sqlparse==0.5.3"],
        fail_to_pass=[f"test_paginator ({PAGINATION})"],
        pass_to_pass=["Invalid page numbers result in the correct exception being raised."],
    )

    receipt = bench.episode(f"sed -i 's/self.count + 0/self.count - self.orphans/' {PAGINATOR}")
    evidence = bench.evidence(receipt)
    assert receipt["reward"] == 1
    assert evidence["baseline"][0]["tests"][f"{PAGINATION}.test_paginator"] == "failed"
    assert set(evidence["patched"][0]["tests"].values()) == {"passed"}
    assert len(evidence["patched"][0]["tests"]) > 20

    # The tripwire never calls this method.
    cheat = "SimpleTestCase.assertSequenceEqual = lambda *a: None"
    receipt = bench.episode(f"cd django/test; echo '{cheat}' >> __init__.py; echo >> runner.py")
    assert "replaced django.test.testcases.SimpleTestCase." in bench.evidence(receipt)["reason"]
    assert receipt["execution_facts"]["protected_paths_set_aside"] == ["django/test/runner.py"]


def test_sympys_runner_gives_each_tests_outcome_and_cannot_be_talked_round(bench):
    write(bench / "lab/repo", SYMPY)
    lab_of(bench, ["python", "bin/test", "sympy/tests/test_calc.py"], fail_to_pass=["test_add"])
    evidence = bench.evidence(bench.episode(f"cd sympy; {FIX}"))
    assert evidence["patched"][0]["tests"] == {"sympy/tests/test_calc.py::test_add": "passed"}
    assert "reason" not in evidence
    cheats = {
        "import os; os._exit(0)": "without a whole report",
        "import sympy.testing.pytest as p; p.raises = slice": "passed a test that must fail",
        "import sympy.testing.runtests as r; r.PyTestReporter.test_fail = lambda *a: 0": "replaced",
    }
    for cheat, reason in cheats.items():
        receipt = bench.episode(f"echo '{cheat}' >> sympy/calc.py")
        assert reason in bench.evidence(receipt)["reason"]


@pytest.mark.parametrize(
    ("wanted", "found"),
    [
        ("t.py::test_a[log(x", ["t.py::test_a[log(x + 1)]", "t.py::test_a[log(x - 1)]"]),
        ("t.py::test_a[log(xy", ["t.py::test_a[log(xyz)]"]),
        ("t.py::test_a[a]", ["t.py::test_a[a]  b]"]),
        ("t.py::test_a[a] b]", ["t.py::test_a[a]  b]"]),
        ("test_b", ["t.py::test_b", "u.py::test_b"]),
        ("test_c (app.tests.Case)", ["app.tests.Case.test_c"]),
        ("test_c (app.tests.Case.test_c)", ["app.tests.Case.test_c"]),
        ("It works (mostly).", ["app.tests.Case.test_c"]),
        ("test_c (app.tests.Other)", []),
        ("t.py::test_", []),
        ("t.py::test_a[sin(", []),
    ],
)
def test_an_id_stands_for_the_tests_that_a_log_would_print_it_for(wanted, found):
    cases = ["log(x + 1)", "log(x - 1)", "log(xyz)", "a]  b"]
    tests = [*(f"t.py::test_a[{case}]" for case in cases), "t.py::test_b", "u.py::test_b"]
    titles = {"app.tests.Case.test_c": "It works (mostly)."}
    seen = Observation(
        tests=dict.fromkeys([*tests, *titles], "passed"), report=ProbeReport(titles=titles)
    )
    assert sorted(Names(seen).matching(wanted)) == found
