"""`trvs import git`, on made-up histories."""

import os
import signal
import subprocess
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import BROKEN, FIXED, Bench, built_once, read_tree, sh, wait_until, write

from traaviis.adapters.git import read_history
from traaviis.substrates.repository.flips import _grouped
from traaviis.substrates.repository.names import Names
from traaviis.substrates.repository.observations import Observation

PYTEST = ("--requirement", "pytest==8.3.5", "--", "python", "-m", "pytest", "-q")
SHELL = ("--", "sh", "tests/run.sh")


class Repository:
    def __init__(self, path):
        self.path = path
        path.mkdir(exist_ok=True)
        self.git("init", "-qb", "main")

    def git(self, *arguments, stdin=None):
        identity = ["-c", "user.name=test", "-c", "user.email=test@traaviis.invalid"]
        argv = ["git", "-C", self.path, *identity, *arguments]
        env = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
        return subprocess.check_output(argv, env=env, input=stdin).decode().strip()

    def commit(self, message, files=None, *, settings=()):
        for path, content in (files or {}).items():
            if content is None:
                (self.path / path).unlink()
            else:
                write(self.path, {path: content})
        self.git("add", "-A")
        verbatim = ["--cleanup=verbatim", "--allow-empty", "--allow-empty-message", "-F-"]
        text = message if isinstance(message, bytes) else message.encode()
        self.git(*settings, "commit", "-q", *verbatim, stdin=text)
        return self.git("rev-parse", "HEAD")

    def answer(self, word, message=None, test=None):
        """Commit a change that flips a shell test."""
        files = {"answer.txt": f"{word}\n", "tests/run.sh": test or f"grep -qx {word} answer.txt\n"}
        return self.commit(f"Say {word}" if message is None else message, files)


def asserting(name, claim, imports="from calc import add"):
    return f"{imports}\ndef test_{name}():\n    assert {claim}\n"


def by_title(entries):
    return {name.partition("-")[2]: entries[name] for name in entries}


def tasks_of(lab):
    tasks = tomllib.loads((lab / "env.toml").read_text())["task"]
    return by_title({task["name"]: task for task in tasks})


def importing(bench, *arguments, source="project", code=0):
    return bench.run("import", "git", source, "--into", "lab", "--json", *arguments, code=code)


@pytest.fixture
def project(bench):
    repository = Repository(bench / "project")
    repository.answer("zero")
    return repository


@pytest.fixture(scope="session")
def imported(shared_cache):
    """A Python project's history, imported and packed."""
    with built_once(shared_cache.with_name("imported-history")) as folder:
        if folder:
            bench = Bench(folder)
            project = Repository(bench / "project")
            start = {
                "calc.py": BROKEN,
                "old.py": "X = 1\n",
                "tests/test_old.py": asserting("old", "X", "from old import X"),
                "tests/test_calc.py": asserting("zero", "add(1, 0) == 1"),
                "tests/test_never.py": asserting("never", "False"),
                "tests/test_quirk.py": asserting("quirk", "add(1, 1) == 0"),
            }
            project.commit("Start", start)
            fix = {"calc.py": FIXED, "tests/test_add.py": asserting("add", "add(2, 3) == 5")}
            project.commit("Fix add\n\nIt subtracted.\n\nSigned-off-by: test <t@t.invalid>\n", fix)
            (project.path / "alias.py").symlink_to("new.py")
            claim = "X == b'\\0\\xff\\r\\n'"
            move = {
                "old.py": None,
                "tests/test_old.py": None,
                "new.py": "X = open('dätä file.bin', 'rb').read()\r\n",
                "dätä file.bin": b"\0\xff\r\n",
                "tests/test_new.py": asserting("new", claim, "from alias import X"),
            }
            project.commit("Move old", move)
            tidy = {"calc.py": f"{FIXED}\n", "tests/test_one.py": asserting("one", "add(0, 1)")}
            project.commit("Tidy", tidy)
            bench.write({"result.json": importing(bench, "--repeat", 1, *PYTEST).raw})
            bench.pack()
    return Bench(shared_cache.with_name("imported-history"))


def test_imported_tasks_pass_check(imported):
    checked = imported.run("check", "lab", "--repeat", 1, "--json").json["tasks"]
    assert [(task["status"], task["has_solution"]) for task in checked] == [("ok", True)] * 2


def test_a_commit_divides_into_objective_hidden_tests_and_solution(imported):
    tasks = tasks_of(imported / "lab")
    assert list(tasks) == ["move-old", "fix-add"]
    fix, move = tasks["fix-add"], tasks["move-old"]
    assert fix["objective"] == "Fix add\n\nIt subtracted."
    parent = Repository(imported / "project").git("rev-parse", "HEAD~3")
    assert fix["subject"] == {"git": "../project", "rev": parent}
    assert list(read_tree(imported / "lab" / fix["hidden"])) == ["tests/test_add.py"]
    assert "tests/" not in (imported / "lab" / move["solution"]).read_text()
    # The fix breaks test_quirk, so there the default cannot stand.
    assert fix["test"][0]["fail_to_pass"] == ["tests/test_add.py::test_add"]
    assert fix["test"][0]["pass_to_pass"] == ["tests/test_calc.py", "tests/test_old.py"]
    # A deleted test is gone on both sides, and a module that did not import has flipped.
    assert move["test"][0]["fail_to_pass"] == ["tests/test_new.py::test_new"]
    assert "pass_to_pass" not in move["test"][0]
    assert '-tidy": "nothing flips' in (imported / "result.json").read_text()


def test_no_later_commit_can_be_read_from_a_workspace(either_workspace):
    bench = either_workspace
    project = Repository(bench / "project")
    # So many that a checkout is kept as its difference from a later one, which is made first.
    project.commit("Start", {f"lib/{number}.txt": f"{number}" for number in range(220)})
    for word in ("zero", "one", "two"):
        project.answer(word)
    importing(bench, "--range", "HEAD~2..", "--repeat", 1, "-j", 1, *SHELL)
    bench.pack()
    search = (
        "git cat-file --batch-all-objects --batch-check='%(objectname)';"
        "find . -type f | git hash-object --stdin-paths;"
        f"git -C '{project.path}' rev-list --all --objects"
    )
    evaluation = bench.evaluate("--mount", bench.path, *sh(search))
    tasks = {task["name"]: task for task in tasks_of(bench / "lab").values()}
    assert len(evaluation["episodes"]) == 2
    for episode in evaluation["episodes"]:
        parent = tasks[episode["name"]]["subject"]["rev"]
        seen = set(bench.printed(bench.object(episode["episode_id"])).split())
        objects = ("rev-list", "--objects", "--no-object-names")
        later = set(project.git(*objects, f"{parent}..HEAD").split())
        assert seen >= set(project.git(*objects, f"{parent}^{{tree}}").split())
        assert later
        assert not seen & later


def test_each_commit_that_is_left_out_has_its_reason_and_the_project_is_untouched(bench, project):
    project.commit("Explain", {"README.md": "Words.\n"})
    project.commit("Test more", {"tests/run.sh": "false\n", "CHANGELOG": "More.\n"})
    project.answer("same", test="true\n")
    project.answer("wrong", test="false\n")
    project.answer("lucky", test="grep -q lucky answer.txt || exit $(shuf -i 2-120 -n 1)\n")
    project.answer("mute", message="")
    project.answer("typo", test="no-such-tool\n")
    project.commit("Latin", {os.fsdecode(b"tests/caf\xe9"): "x", "answer.txt": "x"})
    project.commit("Undo", {os.fsdecode(b"tests/caf\xe9"): None})
    project.git("checkout", "-qb", "side")
    project.answer("aside")
    project.git("checkout", "-q", "main")
    project.git("merge", "-q", "--no-ff", "-m", "Merge side", "side")
    write(project.path, {"answer.txt": "not committed\n"})
    before = read_tree(project.path)
    inside = Bench(project.path)
    del inside.env["TRVS_DIR"]
    result = inside.run("import", "git", ".", "--into", "../lab", "--json", "--repeat", 6, *SHELL)
    assert read_tree(project.path) == before
    assert list(tasks_of(bench / "lab")) == ["say-aside"]
    reasons = by_title(result.json["left_out"])
    expected = {
        "merge-side": "a merge",
        "undo": "UTF-8",
        "latin": "UTF-8",
        "say-typo": "no-such-tool: not found",
        "": "no message",
        "say-lucky": "flips between repeats before",
        "say-wrong": "after the change, the exit code is 1",
        "say-same": "nothing flips",
        "test-more": "only tests and documentation",
        "explain": "no test",
        "say-zero": "first commit",
    }
    assert reasons.keys() == expected.keys()
    assert all(words in reasons[title] for title, words in expected.items()), reasons
    importing(bench, "--first-parent", "--limit", 1, *SHELL)
    assert list(tasks_of(bench / "lab")) == ["merge-side"]


def test_a_flaky_test_is_named(bench, project):
    case = '<testcase name="%s">%s</testcase>'
    script = f"""
        grep -q one answer.txt || failure='<failure/>'
        dice=$(for n in $(seq 30); do printf '{case}' dice$n "$(shuf -n 1 -e '' '<failure/>')"; done)
        printf '<testsuite>{case}%s</testsuite>' one "$failure" "$dice" > out.xml
    """
    project.answer("one", test=script)
    left_out = importing(bench, "--report", "out.xml", *SHELL, code=2).json["left_out"]
    assert "repeats before the change (dice" in by_title(left_out)["say-one"]
    assert not (bench / "lab/env.toml").exists()


def test_a_bare_shallow_clone_imports_up_to_its_edge(bench, project):
    for word in ("one", "two"):
        project.answer(word)
    project.git("clone", "-q", "--bare", "--depth=2", project.path.as_uri(), bench / "bare.git")
    left_out = importing(bench, *SHELL, source="bare.git").json["left_out"]
    assert "shallow" in by_title(left_out)["say-one"]
    bench.pack()
    assert "1 of 1 task passed" in bench.run("check", "lab").out


def test_limit_takes_the_newest_tasks_and_tries_no_more(bench, project):
    for word in ("one", "two", "three"):
        project.answer(word)
    project.answer("same", test="true\n")
    assert "say-one" not in importing(bench, "--limit", 2, "-j", 8, *SHELL).err
    assert list(tasks_of(bench / "lab")) == ["say-three", "say-two"]
    assert importing(bench, *SHELL).err.count("as found before") == 3
    assert len(tasks_of(bench / "lab")) == 3
    assert "as found before" not in importing(bench, "--env", "A=b", *SHELL).err


def test_twin_commits_make_one_task(bench, project):
    project.git("branch", "twin")
    project.answer("one")
    project.git("checkout", "-q", "twin")
    project.answer("one", message="Say one\n\nReviewed-by: test <t@t.invalid>\n")
    project.git("merge", "-q", "--no-ff", "-m", "Merge", "main")
    assert "the same task as" in importing(bench, *SHELL).out
    assert len(bench.pack()["tasks"]) == 1


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_the_same_command_goes_on_after_an_interruption(bench, project, stop):
    # Without the sandbox, the older commit's test can wait for a file of the host.
    gate = bench / "gate"
    wait = f"touch '{gate}.met'; until [ -e '{gate}' ]; do sleep 0.05; done\n"
    project.answer("one", test=f"{wait}grep -q one answer.txt\n")
    project.answer("two")
    arguments = ("--trusted-local", "-j", 1, *SHELL)
    process = bench.start("import", "git", "project", "--into", "lab", *arguments)
    try:
        wait_until((bench / "gate.met").exists)
        bench.refuses("DEST_BUSY", "import", "git", "project", "--into", "lab", *arguments)
        process.send_signal(stop)
        process.wait(60)
    finally:
        gate.touch()
        process.kill()
    assert (b"same command" in process.communicate()[1]) == (stop == signal.SIGINT)
    said = importing(bench, *arguments).err
    assert "say-two: task, as found before\n" in said
    assert "say-one: task\n" in said
    assert list(tasks_of(bench / "lab")) == ["say-two", "say-one"]


def test_what_a_person_wrote_is_never_overwritten(bench, project):
    project.answer("one")
    bench.refuses("DEST_NOT_EMPTY", "import", "git", "project", "--into", "project", *SHELL)
    importing(bench, *SHELL)
    bench.edit_lab("Say one", "Say it better")
    bench.refuses("DEST_NOT_EMPTY", "import", "git", "project", "--into", "lab", *SHELL)
    assert "better" in (bench / "lab/env.toml").read_text()


@pytest.mark.parametrize(
    ("refusal", "arguments"),
    [
        ("GIT_FAILED", ["nowhere", *SHELL]),
        ("GIT_FAILED", ["project/tests", *SHELL]),
        ("GIT_FAILED", ["project", "--range", "--all", *SHELL]),
        ("PLAN_MALFORMED", ["project", "--", "/bin/sh"]),
        ("TOOL_MISSING", ["project", "--", "no-such-runner"]),
    ],
)
def test_mistakes_are_refused(bench, project, refusal, arguments):
    project.answer("one")
    bench.refuses(refusal, "import", "git", "--into", "lab", *arguments)


def test_messages_lose_their_trailers_and_nothing_else(project):
    messages = {
        b"fix: only a title\n": "fix: only a title",
        b"Title\n\nNote: this stays.\n\nAnd this.\n": "Title\n\nNote: this stays.\n\nAnd this.",
        b"Title\r\n\r\nBody\r\n\r\nChange-Id: I1\r\nAcked-by: a\r\n b\r\n": "Title\n\nBody",
        b"Title\n\n(cherry picked from commit 123)": "Title",
        b"Caf\xe9\n\nChange-Id: \xe9\n": "Café",
        b"": "",
    }
    for message in messages:
        project.commit(message, settings=("-c", "i18n.commitEncoding=latin1"))
    project.git("config", "i18n.logOutputEncoding", "UTF-16")
    history = read_history(project.path, f"HEAD~{len(messages)}..", first_parent=False)
    assert [commit.message for commit in history][::-1] == list(messages.values())


def test_a_submodule_is_no_file(project):
    head = project.git("rev-parse", "HEAD")
    for path in ("vendor", "answer.txt"):
        project.git("update-index", "--add", "--cacheinfo", f"160000,{head},{path}")
    project.git("commit", "-qm", "Vendor")
    assert next(read_history(project.path, "HEAD", first_parent=False)).edits == {
        "answer.txt": None
    }


@given(
    st.dictionaries(
        st.from_regex(r"[ab]\.py(::[CD])?::[fg](\[[12]\])?", fullmatch=True), st.booleans()
    )
)
def test_a_shortened_list_stands_for_the_same_tests(tests):
    tests = {test: kept for test, kept in tests.items() if not any(f"{test}[" in t for t in tests)}
    chosen = {test for test, kept in tests.items() if kept}
    assert (
        Names(Observation(tests=dict.fromkeys(tests, "passed"))).expand(_grouped(chosen, tests))
        == chosen
    )
