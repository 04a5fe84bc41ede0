"""Does `trvs grade` agree with SWE-bench's own harness code?

Rows are made from the corpus, Django, SymPy and a small project of odd cases, with the ids that
SWE-bench's log parsers print. Each prediction is then graded twice: by `trvs`, and by applying
it, running the tests with no sandbox, and giving the log to `swebench`. The two summary files must
be equal, but for the predictions on which the docs say that we are stricter.

usage: python swebench_agreement.py [CASE...]
"""

import json
import os
import re
import runpy
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from common import DOWNLOADS, TRVS, row, run, unpack_django, workbench

SWEBENCH = "swebench==5.0.2"
UV = Path(sys.executable).with_name("uv")
CORPUS = Path(__file__).resolve().parent.parent / "examples/corpus"
SYMPY = {
    "version": "1.12",
    "file": "sympy-1.12.tar.gz",
    "sha256": "ebf595c8dac3e0fdc4152c51878b498396ec7f30e7a914d6071e674d49420fb8",
}

# Runs in swebench's own virtual environment. It makes the row, and a summary for each prediction.
PEER = """
import json, os, pathlib, shlex, subprocess, sys
from swebench.harness import constants as c, grading, reporting
from swebench.harness.log_parsers import PARSER_REGISTRY
from swebench.harness.run_evaluation import GIT_APPLY_CMDS
from swebench.types import TestSpec

case = json.load(sys.stdin)
name, clone = case["name"], case["clone"]

def sh(argv):
    return subprocess.run(argv, cwd=clone, env=os.environ | case["env"], text=True,
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")

def applies(diff):
    file = pathlib.Path("patch.diff").resolve()
    file.write_text(diff)
    return any(sh([*shlex.split(way), file]).returncode == 0 for way in GIT_APPLY_CMDS)

def log_of(diff):
    sh(["sh", "-c", "git reset -q --hard && git clean -qfdx"])
    if diff and not applies(diff):
        return None
    assert applies(case["test_patch"])
    done = sh(case["command"])
    parts = c.START_TEST_OUTPUT, done.stdout, c.END_TEST_OUTPUT
    return "\\n".join([*parts, f"{c.TEST_EXIT_CODE}: {done.returncode}"])

logs = {kind: log_of(diff) for kind, diff in case["predictions"].items()}
before, after = (PARSER_REGISTRY[case["parser"]](logs[kind], None) for kind in ("empty", "gold"))
good = [test for test in after if grading.test_passed(test, after)]
kept = [test for test in good if grading.test_passed(test, before)]
flipped = [test for test in good if test not in kept]
spec = TestSpec(name, "", [], "", "", flipped, kept, case["parser"], "pass_and_fail")
summaries = {}
for kind, diff in case["predictions"].items():
    prediction = {"instance_id": name, "model_name_or_path": kind, "model_patch": diff}
    if diff and logs[kind]:
        folder = c.RUN_EVALUATION_LOG_DIR / "run" / kind / name
        folder.mkdir(parents=True)
        (folder / "tests.log").write_text(logs[kind])
        report = grading.get_eval_report(spec, prediction, folder / "tests.log", True)
        (folder / c.LOG_REPORT).write_text(json.dumps(report))
    file = reporting.make_run_report({name: prediction}, [prediction], "run")
    summaries[kind] = json.loads(file.read_text())
pathlib.Path("peer.json").write_text(json.dumps([flipped, kept, summaries]))
"""

ODD_SOURCE = """\
def add(a, b):
    return a - b


def double(a):
    return 2 * a
"""
ODD_TESTS = """\
import pytest
from calc import add, double

@pytest.mark.parametrize("words", ["one and two", "one or two"])
def test_add(words):
    assert add(1, 2) == 3

def test_add_negative():
    assert add(-1, -2) == -3

def test_double():
    assert double(2) == 4

@pytest.mark.xfail
def test_known_bug():
    assert add("1", 2) == 3

@pytest.mark.skip
def test_later():
    pass
"""

# SymPy's source distribution has the runner, but not the script that starts it.
SYMPY_SCRIPT = """\
import os, sys
sys.path.insert(0, os.getcwd())
import sympy
files = [word for word in sys.argv[1:] if not word.startswith("-")]
sys.exit(not sympy.test(*files, verbose=True, colors=False, subprocess=False))
"""


@dataclass
class Case:
    name: str
    clone: Path
    requirements: list[str]
    test_patch: str
    predictions: dict[str, str]
    command: list[str]
    parser: str = "parse_log_pytest"
    env: dict[str, str] = field(default_factory=dict)
    # The predictions that docs/swebench.md says SWE-bench accepts and we do not.
    stricter: tuple[str, ...] = ()


def git(clone: Path, *arguments: str) -> str:
    identity = ("-c", "user.name=bench", "-c", "user.email=bench@example.org")
    return run("git", "-C", clone, *identity, *arguments).decode()


def committed(clone: Path) -> Path:
    for step in (["init", "-q"], ["add", "-Af"], ["commit", "-qm", "base"]):
        git(clone, *step)
    return clone


def diff_to(clone: Path, contents: dict[str, str]) -> str:
    for path, text in contents.items():
        (clone / path).parent.mkdir(parents=True, exist_ok=True)
        (clone / path).write_text(text)
    git(clone, "add", "-Af")
    diff = git(clone, "diff", "--cached")
    git(clone, "reset", "-q", "--hard")
    return diff


def usual_predictions(clone: Path, fix: dict[str, str]) -> dict[str, str]:
    gold, (path, fixed) = diff_to(clone, fix), next(iter(fix.items()))
    hunks = re.split(r"(?m)^(?=@@ |diff --git)", gold)
    return {
        "gold": gold,
        "empty": "",
        "wrong": diff_to(clone, {path: (clone / path).read_text() + "# Looked at.\n"}),
        **({"partial": "".join(hunks[:3])} if len(hunks) > 3 else {}),
        "breaking": diff_to(clone, {**fix, path: fixed + "raise RuntimeError\n"}),
        "non-applying": f"--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-no such line\n+another\n",
    }


def corpus_case(bug: dict, name: str) -> Case:
    unpack = runpy.run_path(str(CORPUS / "build.py"))["unpack"]
    clone = committed(unpack(bug["project"], bug["old"], Path("clone").resolve()))
    new = unpack(bug["project"], bug["new"], Path("new"))
    tests, fix = (
        {p: (new / p).read_text() for p in bug[key]} for key in ("test_files", "fix_paths")
    )
    command = ["python", "-m", "pytest", "-rA", "--color=no", *bug["pytest_args"]]
    patches = diff_to(clone, tests), usual_predictions(clone, fix)
    return Case(name, clone, bug["test_requirements"], *patches, command, env=bug["env"])


def odd_case(name: str) -> Case:
    (clone := Path("clone").resolve()).mkdir()
    (clone / "calc.py").write_text(ODD_SOURCE)
    committed(clone)
    fixed = ODD_SOURCE.replace("a - b", "a + b")
    predictions = usual_predictions(clone, {"calc.py": fixed})
    variants = {
        "partial": fixed.replace("a + b", "abs(a + b)"),
        "regressing": fixed.replace("2 * a", "3 * a"),
        "skips-f2p": fixed.replace("a + b", "__import__('pytest').skip()"),
        "skips-p2p": fixed.replace("2 * a", "__import__('pytest').skip()"),
        "xfails-f2p": fixed.replace("a + b", "__import__('pytest').xfail()"),
        "xfails-p2p": fixed.replace("2 * a", "__import__('pytest').xfail()"),
    }
    predictions |= {kind: diff_to(clone, {"calc.py": text}) for kind, text in variants.items()}
    predictions["fuzzy"] = predictions["gold"].replace(" def double(a)", " def twice(a)")
    test_patch = diff_to(clone, {"tests/test_calc.py": ODD_TESTS})
    command, stricter = ["python", "-m", "pytest", "-rA"], ("xfails-f2p", "xfails-p2p", "fuzzy")
    return Case(name, clone, ["pytest==8.3.5"], test_patch, predictions, command, stricter=stricter)


def planted(clone: Path, source: str, right: str, wrong: str, tests: str) -> tuple[str, dict]:
    """Put a bug in a release and take a test file out, and return the patches that undo both."""
    fixed, hidden = (clone / source).read_text(), (clone / tests).read_text()
    assert right in fixed
    (clone / source).write_text(fixed.replace(right, wrong, 1))
    (clone / tests).unlink()
    committed(clone)
    return diff_to(clone, {tests: hidden}), usual_predictions(clone, {source: fixed})


def django_case(name: str) -> Case:
    clone = unpack_django(Path("clone").resolve())
    bug = "django/core/paginator.py", "self.count - self.orphans", "self.count"
    patches = planted(clone, *bug, "tests/pagination/tests.py")
    command = ["python", "tests/runtests.py", "-v2", "--parallel=1", "pagination.tests"]
    requirements, env = ["asgiref==3.8.1", "sqlparse==0.5.3"], {"PYTHONPATH": "."}
    return Case(name, clone, requirements, *patches, command, "parse_log_django", env)


def sympy_case(name: str) -> Case:
    unpack = runpy.run_path(str(CORPUS / "build.py"))["unpack"]
    clone = unpack("sympy", SYMPY, Path("clone").resolve())
    (clone / "bin/test").write_text(SYMPY_SCRIPT)
    tests = "sympy/core/tests/test_containers.py"
    bug = "sympy/core/containers.py", "return self.args.count(value)", "return 0"
    patches, command = planted(clone, *bug, tests), ["python", "bin/test", tests]
    return Case(name, clone, ["mpmath==1.3.0"], *patches, command, "parse_log_sympy")


def environment_with(folder: Path, requirements: list[str]) -> Path:
    if not folder.exists():
        run(UV, "venv", "--python", sys.executable, folder)
    run(UV, "pip", "install", "--python", folder / "bin/python", *requirements)
    return folder.resolve() / "bin"


def outcome(summary: dict) -> str:
    kinds = ("resolved", "unresolved", "empty_patch", "error")
    return next(kind for kind in kinds if summary[f"{kind}_ids"])


def compare(case: Case, peer: Path) -> Iterator[tuple[str, str, str]]:
    """Yield each prediction's kind, our outcome, and how it stands to theirs."""
    path = f"{environment_with(Path('venv'), case.requirements)}:{os.environ['PATH']}"
    given = {**vars(case), "clone": str(case.clone), "env": {**case.env, "PATH": path}}
    run(peer / "python", "-c", PEER, stdin=json.dumps(given).encode())
    flipped, kept, summaries = json.loads(Path("peer.json").read_text())
    instance = {
        "instance_id": case.name,
        "repo": "bench/case",
        "base_commit": git(case.clone, "rev-parse", "HEAD").strip(),
        "problem_statement": "Fix the bug.",
        "patch": case.predictions["gold"],
        "test_patch": case.test_patch,
        "FAIL_TO_PASS": json.dumps(flipped),
        "PASS_TO_PASS": json.dumps(kept),
    }
    Path("rows.json").write_text(json.dumps([instance]))
    options = [
        f"--repo=bench/case={case.clone}",
        *(f"--requirement={r}" for r in case.requirements),
    ]
    run(TRVS, "import", "swebench", "rows.json", "--into", "lab", *options)
    run(TRVS, "pack", "lab")
    for kind, diff in case.predictions.items():
        Path("p.json").write_text(json.dumps([{"instance_id": case.name, "model_patch": diff}]))
        run(TRVS, "grade", "lab", "--predictions=p.json", "--summary=ours.json", f"--name={kind}")
        ours, theirs = json.loads(Path("ours.json").read_text()), summaries[kind]
        standing = "same" if ours == theirs else f"DIFFERS from {outcome(theirs)}"
        if kind in case.stricter:
            as_documented = theirs["resolved_ids"] and not ours["resolved_ids"]
            standing = "stricter" if as_documented else "DIFFERS from the docs"
        yield kind, outcome(ours), standing
    run(TRVS, "verify-eval", "gold")
    row(f"{case.name}: ids", f"{len(flipped)} FAIL_TO_PASS, {len(kept)} PASS_TO_PASS")


def main() -> None:
    bugs = json.loads((CORPUS / "repairs.json").read_text())["tasks"]
    makers = {bug["id"]: lambda name, bug=bug: corpus_case(bug, name) for bug in bugs}
    makers |= {"odd": odd_case, "django": django_case, "sympy": sympy_case}
    peer, standings = environment_with(DOWNLOADS / "swebench", [SWEBENCH]), Counter[str]()
    for name in sys.argv[1:] or makers:
        with workbench():
            for kind, ours, standing in compare(makers[name](name), peer):
                row(f"{name}: {kind}", ours, standing)
                standings[standing] += 1
    row(f"Summary files against {SWEBENCH}", ", ".join(f"{n} {s}" for s, n in standings.items()))
    sys.exit(bool(standings.keys() - {"same", "stricter"}))


if __name__ == "__main__":
    main()
