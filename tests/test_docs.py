"""What the docs tell people to type is run here."""

import fnmatch
import os
import re
import shlex
import subprocess
import sys

import click
import lmdb
import pytest
import zstandard
from adapters.test_harbor import task as harbor_task
from adapters.test_import_git import Repository, asserting
from adapters.test_swebench import as_lines
from adapters.test_swebench_official import official_row
from blake3 import blake3
from support import BROKEN, FIX, FIXED, ROOT, TRVS

from traaviis.cli import _COMMANDS, trvs

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / page).read_text())


def run(bench, *argv):
    path = {"PATH": f"{os.environ['PATH']}:{os.path.dirname(TRVS)}"}
    return subprocess.check_output(argv, cwd=bench.path, env=os.environ | path, text=True)


def test_the_readme_gets_to_a_verified_episode(bench):
    assert re.search(
        "closed .* reward 1.000", run(bench, "sh", "-ec", blocks("README.md", "sh")[0])
    )


def test_the_python_example_runs(bench):
    assert (
        run(bench, sys.executable, "-c", blocks("docs/plumbing.md", "python")[0]) == "1.0 closed\n"
    )


def test_the_sample_env_toml_packs(bench):
    files = dict.fromkeys(["lab/repo/a", "lab/hidden/fix-add/b", "lab/solutions/fix-add/a"], "x")
    bench.write({"lab/env.toml": "".join(blocks("docs/tasks.md", "toml")[:2]), **files})
    assert list(bench.pack()["tasks"]) == ["fix-add"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`]*`", "", page.read_text())
    targets = re.findall(r"\]\((?!http)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def parse(line):
    """Read a command line as `trvs` would, without running it."""
    command, words = trvs, shlex.split(line, comments=True)[1:]
    while words and isinstance(command, click.Group):
        command = command.get_command(click.Context(command), words.pop(0))
    known = {flag for param in command.params for flag in param.opts}
    own = words[: min([*(words.index(w) for w in ("--agent", "--") if w in words), len(words)])]
    assert {word.partition("=")[0] for word in own if re.match("--?[a-z]", word)} <= known, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_line_names_a_real_command_and_real_options(page):
    """This covers the few that need a paid model or a cluster, too."""
    text = page.read_text().replace("\\\n", " ")
    for line in re.findall(r"(?m)(?:^|`|&& )(trvs [a-z][^`\n|&)]*)", text):
        parse(re.sub(r"[][]", "", line))


def test_every_refusal_code_is_explained():
    listed = re.findall(r"`([A-Z_*]+)`", (ROOT / "docs/refusals.md").read_text())
    source = "".join(file.read_text() for file in (ROOT / "traaviis").rglob("*.py"))
    raised = set(re.findall(r'\b(?:[A-Z]\w+|altered)(?<!Problem)\(\s*"([A-Z_]{5,})",', source))
    assert len(raised) > 100
    assert {
        c for c in raised if not any(fnmatch.fnmatch(c, p) for p in listed if p != "*")
    } == set()


def test_the_first_task_and_its_report_run(bench):
    assert "closed: 1 of 1" in run(bench, "sh", "-ec", blocks("docs/first-task.md", "sh")[0])
    run(bench, "sh", "-ec", blocks("docs/reports.md", "sh")[0].replace("round-1", "mine"))
    assert (bench / "mine.html").exists()


def test_the_world_commands_page_runs(bench):
    (bench / "examples").symlink_to(ROOT / "examples")
    assert "2/2" in run(bench, "sh", "-ec", blocks("docs/world-commands.md", "sh")[0])


def test_the_git_import_page_runs(bench):
    project = Repository(bench.path.with_name("project"))
    project.commit("Start", {"calc.py": BROKEN})
    project.commit("Add", {"calc.py": FIXED, "test_calc.py": asserting("add", "add(1, 2) == 3")})
    script = blocks("docs/import-git.md", "sh")[0].replace("PROGRAM ARGS...", FIX)
    assert '"reward_mean": 1.0' in run(bench, "sh", "-ec", script)


def test_the_swebench_page_runs(bench, monkeypatch):
    row = official_row(bench)
    for name, value in bench.env.items():
        monkeypatch.setenv(name, value)
    answer = {"instance_id": row["instance_id"], "model_patch": row["patch"]}
    bench.write({"rows.jsonl": as_lines([row]), "predictions.jsonl": as_lines([answer])})
    script = blocks("docs/swebench.md", "sh")[0].replace(
        "SWE-bench/SWE-bench_Verified", "rows.jsonl"
    )
    assert '"reward_mean": 1.0' in run(bench, "sh", "-ec", script)


def test_the_harbor_page_runs(bench):
    harbor_task(bench)
    assert "1 of 1 task passed" in run(bench, "sh", "-ec", blocks("docs/harbor.md", "sh")[0])


@pytest.mark.parametrize("name", _COMMANDS)
def test_each_command_is_documented_and_its_help_has_an_example(name):
    example = trvs.get_command(click.Context(trvs), name).help.partition("Example")[2]
    parse(re.search(rf"trvs {name}\b[^|<>\n]*", example.replace("\\\n", " "))[0])
    assert any(re.search(rf"(`|trvs ){name}\b", page.read_text()) for page in PAGES)


def test_the_comparing_page_runs(bench):
    assert "fixer against idle: wins 1" in run(
        bench, "sh", "-ec", blocks("docs/comparing.md", "sh")[0]
    )
    bench.write({"set.json": blocks("docs/comparing.md", "json")[0]})
    assert "fixer over idle" in run(bench, TRVS, "batch", "lab", "test", "--candidates", "set.json")


def test_the_sharing_page_runs(bench):
    said = run(bench, "sh", "-ec", blocks("docs/sharing.md", "sh")[0])
    assert "closed: 1 of 1" in said
    assert "pulled envs/lab, evals/first" in said


def test_a_reader_can_be_written_from_the_store_page(bench):
    oid = bench.run("hash-object", "-w", "--stdin", stdin=b"hello").out.strip()
    key = bytes.fromhex(oid[-64:]) + b"\0"
    with lmdb.open(str(bench / ".trvs"), readonly=True, max_dbs=9) as database:
        objects = database.open_db(b"objects")
        with database.begin() as transaction:
            record = transaction.get(key, db=objects)
    assert (record[0], int.from_bytes(record[1:9])) == (0, 5)
    assert record[9:25] == blake3(record[25:] + key + record[1:9]).digest(16)
    assert zstandard.decompress(record[25:]) == b"hello"


def test_the_world_tasks_page_runs(bench):
    assert "reward 1.000" in run(bench, "sh", "-ec", blocks("docs/world-tasks.md", "sh")[0])
    run(bench, "sh", "-ec", blocks("docs/world-tasks.md", "sh")[1])
    assert run(bench, sys.executable, "-c", blocks("docs/world-tasks.md", "python")[0]) == "1 0.0\n"


def test_the_plumbing_page_shows_the_script_that_is_tested():
    assert blocks("docs/plumbing.md", "sh") == [(ROOT / "examples/plumbing.sh").read_text()]
