"""What the docs tell people to type is run here."""

import os
import re
import subprocess
import sys

import pytest
from support import ROOT, TRVS

from traaviis.cli import _COMMANDS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / page).read_text())


def run(bench, *argv):
    path = {"PATH": f"{os.environ['PATH']}:{os.path.dirname(TRVS)}"}
    return subprocess.check_output(argv, cwd=bench.path, env=os.environ | path, text=True)


def test_the_readme_gets_to_a_verified_episode(bench):
    assert re.search(
        "closed .* reward 1.000", run(bench, "sh", "-ec", blocks("README.md", "sh")[1])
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
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("name", _COMMANDS)
def test_each_command_is_documented_and_its_help_has_an_example(bench, name):
    assert f"trvs {name}" in bench.run(name, "--help").out.partition("Example")[2]
    assert any(re.search(rf"(`|trvs ){name}\b", page.read_text()) for page in PAGES)


def test_the_comparing_page_runs(bench):
    assert "fixer against idle: wins 1" in run(
        bench, "sh", "-ec", blocks("docs/comparing.md", "sh")[0]
    )
    bench.write({"set.json": blocks("docs/comparing.md", "json")[0]})
    assert "fixer over idle" in run(bench, TRVS, "batch", "lab", "test", "--candidates", "set.json")
