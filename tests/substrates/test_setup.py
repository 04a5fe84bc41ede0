"""Tasks with a build step, whose code under test must still be the workspace's."""

from support import BROKEN, FIXED, sh

BUILD = "tr a-z A-Z < source.txt > build/answer.txt; date +%N > build/stamp"
PROJECT = """
[build-system]
requires = ["flit_core==3.12.0"]
build-backend = "flit_core.buildapi"
[project]
name = "calc"
version = "1"
description = "Sums."
"""


def building_lab(bench, build=BUILD):
    files = {"source.txt": "no\n", ".gitignore": "build\n", "notes.md": ""}
    bench.shell_lab(extra=f'setup = [["mkdir", "build"], "{build}"]', files=files)
    bench.edit_lab("grep -q yes answer.txt", "grep -q YES build/answer.txt")
    return bench.packed()


def src_lab(bench, setup, package="calc"):
    test = f"from {package} import add\ndef test_add():\n    assert add(2, 3) == 5\n"
    files = {"repo/pyproject.toml": PROJECT, f"repo/src/{package}.py": BROKEN}
    bench.pytest_lab(
        {**files, "hidden/tests/test_add.py": test}, task=setup, args=["tests/test_add.py"]
    )
    for path in ("repo/calc.py", "solution/calc.py"):
        (bench / "lab" / path).unlink()
    bench.write({f"lab/solution/src/{package}.py": FIXED})
    return bench


def test_setup_runs_once_and_the_agent_starts_clean_on_its_result(either_workspace):
    bench = building_lab(either_workspace)
    first, second = (bench.episode("git status --short; cat build/*") for _ in range(2))
    assert bench.printed(first).startswith("NO\n")
    assert bench.printed(first) == bench.printed(second)
    assert first["outputs"]["patch_id"] is None


def test_a_change_to_what_is_built_is_built_again(either_workspace, stranger):
    bench = building_lab(either_workspace)
    assert bench.episode("echo YES > build/answer.txt; echo x > notes.md")["reward"] == 0
    run = bench.evaluate("--output", "out", *sh("echo yes > source.txt"))
    assert run["totals"]["reward_mean"] == 1
    stranger.env["TRVS_CACHE_DIR"] = str(stranger / "cache")
    stranger.run("verify-episode", *bench.path.glob("out/episode-*"))
    assert bench.episode("rm source.txt")["status"] == "ok"


def test_a_setup_that_fails_is_named_before_any_agent_runs(bench):
    said = building_lab(bench, "echo no compiler >&2; false").run("check", "lab", code=2).out
    assert "[SETUP_FAILED]" in said
    assert "no compiler" in said


def test_an_editable_install_tests_the_workspace(bench):
    src_lab(bench, 'setup = ["pip install -e ."]').packed()
    script = (
        "sed -i 's/a - b/a + b/' src/calc.py; cd /; python -c 'import calc; print(calc.__file__)'"
    )
    receipt = bench.episode(script)
    assert (receipt["reward"], bench.printed(receipt)) == (1, "/workspace/src/calc.py\n")
    bench.edit_lab("-e .", ".")
    assert "installs a copy of src/calc.py" in bench.packed().run("check", "lab", code=2).out


def test_a_copy_that_a_requirement_brings_is_not_what_is_tested(bench):
    src_lab(bench, "", package="six").edit_lab('"pytest==8.3.5"', '"pytest==8.3.5", "six==1.16.0"')
    bench.packed().run("check", "lab", "--repeat", "1")


def test_an_edited_source_file_alone_is_compiled_again_and_a_header_rebuilds_all(bench):
    files = {
        "Makefile": "answer: main.o word.o\n\tcc -o $@ $^\n%.o: %.c\n\tcc -c $<; echo $< $$(date +%N) > $@.made\n",
        "main.c": '#include "say.h"\nchar *word(void);\nint main(void) { return WORD[0] != 121; }\n',
        "say.h": "#define WORD word()\n",
        "word.c": 'char *word(void) { return "no"; }\n',
        ".gitignore": "*.o\n*.made\nanswer\n",
    }
    bench.shell_lab(extra='setup = ["make"]', files=files)
    bench.edit_lab("grep -q yes answer.txt", "./answer && cmp main.o.made seen.md")
    copy = "cp main.o.made seen.md"
    assert bench.packed().episode(f"sed -i s/no/yes/ word.c; {copy}")["reward"] == 1
    header = """echo '#define WORD "yes"' > say.h"""
    assert bench.episode(f"{header}; {copy}")["reward"] == 0
    bench.edit_lab(" && cmp main.o.made seen.md", "")
    assert bench.packed().episode(header)["reward"] == 1
