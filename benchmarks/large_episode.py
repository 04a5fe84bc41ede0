"""One large episode, and the harness's share on the corpus: `scripts/bench large_episode`.

Each command is set beside the bare work: the same agent and tests, run with no harness.
Times are the processor's, and `eval --output` comes first, so it finds nothing cached.
An argument scales the inputs, and `PARTS` chooses among them.
"""

import json
import os
import resource
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from common import TRVS, row, run, seconds, workbench

CORPUS = Path(__file__).resolve().parent.parent / "examples/corpus/build.py"
EDIT = "sed -i 's/= 0/= 1/' pkg/*/*.py"
PYTEST = ("-m", "pytest", "-qs", "--tb=no", "-pno:cacheprovider", "-pno:logging", "-pno:warnings")

# `trvs`, which also writes down for how long its agents and tests ran.
CLOCKED = """
import atexit, pathlib
from traaviis import cli
from traaviis.sandbox.sandbox import Sandbox

spent, launch_it = [], Sandbox.run
def clocked(sandbox, launch):
    outcome = launch_it(sandbox, launch)
    if {"TRVS_TASK", "TRVS_REPORT_FD"} & launch.environment.keys():
        spent.append(outcome.seconds)
    return outcome
Sandbox.run = clocked
atexit.register(lambda: pathlib.Path("spent").write_text(str(sum(spent))))
cli.main()
"""


def processor_time(work: Callable[[], object]) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    work()
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def write(files: dict[str, str]) -> None:
    for path, text in files.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text)


def write_lab(name: str, modules: int, tests: int) -> None:
    """The agent edits every module. With no tests, a shell command judges it."""
    body = "VALUE = 0\n" + "".join(f"def f{n}(x):\n    return x + {n}\n" for n in range(40))
    sources = {f"pkg/p{n // 50}/m{n}.py": f"# {n}\n{body}" for n in range(modules)}
    cases = "".join(f"def test_{n}():\n    assert m0.VALUE > -{n}\n" for n in range(200))
    suite = {f"tests/test_{n}.py": f"from pkg.p0 import m0\n{cases}" for n in range(tests // 200)}
    write({f"{name}/repo/{path}": text for path, text in (sources | suite).items()})
    write({f"{name}/solution/{p}": text.replace("= 0", "= 1") for p, text in sources.items()})
    command = ["python", *PYTEST] if tests else ["sh", "-c", "grep -q '= 1' pkg/p0/m0.py"]
    lines = [f'name = "{name}"', "[[task]]", 'name = "edit"', 'objective = "Edit."']
    lines += ['subject = "repo"', 'solution = "solution"']
    lines += ['requirements = ["pytest==8.3.5"]'] if tests else []
    lines += ["[[task.test]]", f"run = {json.dumps(command)}", "baseline = [1]"]
    write({f"{name}/env.toml": "\n".join(lines)})
    run(TRVS, "pack", name)


def bare_work(name: str, tested: bool) -> tuple[float, float, float]:
    """Return the cost of the agent with git's record of it, and of the tests, cold and warm."""
    shutil.copytree(f"{name}/repo", f"{name}/bare")

    def inside(script: str) -> float:
        return processor_time(lambda: run("sh", "-c", f"cd {name}/bare && {script}"))

    inside("git init -q && git add -A")
    agent = inside(f"{EDIT} && git add -A && git write-tree")
    suite = "grep -q '= 1' pkg/p0/m0.py"
    if tested:
        [python] = Path("cache/entries").glob("toolchain-*/content/bin/python")
        suite = f"PYTHONDONTWRITEBYTECODE= {python.absolute()} {' '.join(PYTEST)}"
    return agent, inside(suite), inside(suite)


def measure(title: str, name: str, modules: int, tests: int) -> None:
    write_lab(name, modules, tests)
    agent, out = ("--agent", "sh", "-c", EDIT), f"{name}/out"
    first = processor_time(lambda: run(TRVS, "eval", name, "--output", out, *agent))
    editing, compiling, testing = bare_work(name, bool(tests))
    start = processor_time(lambda: run(TRVS, "run-agent", "--help"))
    printed = [b""]

    def report(label: str, cost: float, floor: float) -> None:
        times = f"{cost:.2f} s against {start + floor:.2f} s"
        row(f"{title}: `{label}`", f"{cost / (start + floor):.2f}x ({times})", "2x")

    def timed(label: str, floor: float, *arguments: object, stdin: bytes | None = None) -> None:
        cost = processor_time(lambda: printed.append(run(TRVS, *arguments, stdin=stdin)))
        report(label, cost, floor)

    report("eval --output", first, editing + compiling + testing)
    timed("eval-one", editing + testing, "eval-one", name, "--json", *agent)
    assert json.loads(printed[-1])["reward"] == 1
    timed("run-agent", editing, "run-agent", f"tasks/{name}/edit", *agent)
    timed("score", testing, "score", stdin=printed[-1])
    timed("check", editing + 2 * testing, "check", name, "--repeat", 1)
    timed("verify-episode", editing + 2 * testing, "verify-episode", *Path(out).glob("episode-*"))


def corpus(repeat: int) -> None:
    run(sys.executable, CORPUS, "corpus")
    run(TRVS, "pack", "corpus")
    for title, times in (("first run", 1), ("next run", 1), (f"{repeat} repeats", repeat)):
        options = ("-j", 1, "--repeat", times, "--agent", "python3", "corpus/fixer.py")
        wall = seconds(sys.executable, "-c", CLOCKED, "eval", "repairs", *options)
        spent = float(Path("spent").read_text())
        share = f"{1 - spent / wall:.1%} ({wall:.2f} s, of which {spent:.2f} s agents and tests)"
        row(f"The harness's share of the corpus's wall time, {title}", share, "under 10%")


def main() -> None:
    scale = float(sys.argv[1]) if sys.argv[1:] else 1
    parts = os.environ.get("PARTS", "small change suite corpus").split()
    with workbench():
        if "small" in parts:
            measure("One file", "small", 1, 0)
        if "change" in parts:
            measure(f"A change of {1000 * scale:,.0f} files", "change", int(1000 * scale), 0)
        if "suite" in parts:
            measure(f"{20_000 * scale:,.0f} tests", "suite", 1, max(200, int(20_000 * scale)))
        if "corpus" in parts:
            corpus(5)


if __name__ == "__main__":
    main()
