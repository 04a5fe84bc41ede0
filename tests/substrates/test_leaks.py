"""By default an agent learns nothing of the answer."""

import json
import py_compile
import subprocess
import sys

import pytest
from support import ANSWER, sh

MARK = "only-the-fix-says-this"


def git(folder, *words):
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.org"]
    return subprocess.check_output(["git", *identity, *words], cwd=folder, text=True)


def commit(folder, *options):
    for words in (["init", "-q"], ["add", "-A", *options], ["commit", "-qm", "work"]):
        git(folder, *words)
    return git(folder, "rev-parse", "HEAD").strip()


def seen(bench, script, *options):
    return bench.printed(bench.episode(script, *options))


def lab_in_its_subject(bench):
    """The subject is an old revision of the folder that holds the lab."""
    bench.write({"answer.txt": "no\n", "src/code": "old"})
    before = commit(bench.path)
    bench.shell_lab().edit_lab('"repo"', f'{{ git = "..", rev = "{before}" }}')
    bench.write({"answer.txt": MARK, "src/new": MARK, "agent/helper": ANSWER})


@pytest.mark.parametrize("parent", ["/usr/src", "/usr/share/doc"])
def test_a_project_under_usr_is_hidden_and_its_agent_still_runs(bench, parent):
    lab_in_its_subject(bench)
    project = f"{parent}/{bench.path.name}"
    enter = 'mount --bind .. "$0" && cd "$1" && shift && exec "$@"'
    bench.prefix = ["unshare", "-rm", "sh", "-c", enter, parent, project]
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", bench / "venv"], check=True)
    script = f"grep -rs {MARK[:-1]}'[s]' '{project}'; ls -A '{project}'; {ANSWER}"
    bench.write({"agent.py": f"import os\nos.system({script!r})"})
    receipt = bench.packed().run("eval-one", "lab", "--agent", "venv/bin/python", "agent.py").json
    assert (bench.printed(receipt), receipt["reward"]) == ("venv\n", 1)
    assert bench.episode(f". '{project}/agent/helper'", "--mount", "agent")["reward"] == 1


def test_a_mount_does_not_show_the_later_work_around_a_lab(bench):
    lab_in_its_subject(bench)
    script = f"grep -rs {MARK} '{bench.path}'; cat '{bench.path}/agent/helper'"
    assert seen(bench.packed(), script, "--mount", ".") == ANSWER


def test_a_mount_does_not_show_what_the_tasks_were_imported_from(bench):
    bench.write({"clone/calc.py": "x = 0\n"})
    base, diffs = commit(bench / "clone"), []
    for files in ({"clone/calc.py": f"x = 1  # {MARK}\n"}, {"clone/check.py": CHECK}):
        bench.write(files)
        commit(bench / "clone")
        diffs.append(git(bench / "clone", "diff", "HEAD~", "HEAD"))
    row = {"instance_id": "c", "repo": "a/c", "base_commit": base, "problem_statement": "Fix."}
    row |= {"patch": diffs[0], "test_patch": diffs[1]}
    row |= {"FAIL_TO_PASS": ["check.X.test_x"], "PASS_TO_PASS": []}
    bench.write({"rows.jsonl": json.dumps(row), "plain": MARK})
    command = ["--", "python3", "-m", "unittest", "check"]
    bench.run("import", "swebench", "rows.jsonl", "--repo=a/c=clone", "--into=lab", *command)
    script = f"cd '{bench.path}'; grep -rls {MARK}"
    assert seen(bench.packed(), script, "--mount", ".") == "plain\n"


CHECK = """import calc, unittest
class X(unittest.TestCase):
    def test_x(self): assert calc.x
"""


@pytest.mark.parametrize("under_git", [False, True])
def test_caches_are_not_frozen_and_fixtures_are(bench, under_git):
    bench.shell_lab(files={"calc.py": f"'{MARK}'", "data/old.pyc": "data"})
    fixtures = ["./data/old.pyc"]
    if under_git:
        bench.write({"lab/repo/data/__pycache__/m.pyc": "tracked"})
        commit(bench / "lab/repo", "--force")
        fixtures.insert(0, "./data/__pycache__/m.pyc")
    for place in (None, bench / "lab/repo/calc.pyc"):
        py_compile.compile(bench / "lab/repo/calc.py", place, doraise=True)
    bench.write({"lab/repo/calc.py": "", "lab/repo/.mypy_cache/calc.json": MARK})
    script = f"grep -rl {MARK} .; find . -name '*.pyc' | sort"
    assert seen(bench.packed(), script).split() == fixtures


@pytest.mark.parametrize(
    "damage",
    [
        {"config": "[core\n"},
        {"config": "[core]\nrepositoryformatversion = 1\n[extensions]\nnovelty = true\n"},
        {"config": "[core]\nrepositoryformatversion = 0\nbare = true\n"},
        {"HEAD": "nonsense"},
    ],
)
def test_a_work_tree_that_git_cannot_read_is_refused(bench, damage):
    commit(bench.shell_lab(files={".gitignore": ".env\n", ".env": MARK}) / "lab/repo")
    bench.write({f"lab/repo/.git/{name}": text for name, text in damage.items()})
    assert "which files" in bench.refuses("GIT_FAILED", "pack", "lab").err


def test_times_and_inodes_do_not_name_what_an_earlier_agent_changed(either_workspace):
    files = {f"f{number:02}": "" for number in range(30)}
    bench = either_workspace.shell_lab(files=files).packed()
    script = "stat -c '%.9Z %i %n' f* answer.txt; sleep 0.05; sed -i 1d f07"
    for episode in bench.evaluate("-j1", "--repeat=2", *sh(script))["episodes"]:
        rows = map(str.split, bench.printed(bench.object(episode["episode_id"])).splitlines())
        order = [name for _, _, name in sorted(rows, key=lambda row: (row[0], row[2]))]
        assert order == sorted(order)
