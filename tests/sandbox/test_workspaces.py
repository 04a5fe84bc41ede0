"""One suite for both kinds of workspace: the change that is read is the change that was made."""

import os
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ANSWER, sh, write

import traaviis
from traaviis import Agent, Harness
from traaviis.sandbox.cache import Cache

FILES = {"a/b/c": "1", "a/d": "2", "e": "3", "f/g": "4"}

places = st.sampled_from(["a", "a/b", "a/b/c", "a/d", "e", "e/h", "f", "f/g", "new", "new/i"])
steps = st.one_of(
    st.builds("rm -rf {}".format, places),
    st.builds("mkdir -p {}".format, places),
    st.builds("echo x >> {}".format, places),
    st.builds("chmod +x {}".format, places),
    st.builds("rm -rf {0}; ln -s nowhere/x {0}".format, places),
    st.builds("mv -T {} {}".format, places, places),
    st.builds("rm -rf {0}; mkdir -p {0}; echo y > {0}/c".format, places),
)


@pytest.mark.parametrize("kind", ["auto", "copy"])
def test_the_tests_see_exactly_the_tree_that_the_agent_left(bench, store, monkeypatch, kind):
    monkeypatch.setenv("TRVS_WORKSPACE", kind)
    listing = r"find . -path ./.git -prune -o -type l -printf '%p>%l\n' -o -type f -printf '%p %m ' -exec sha256sum {} \; | sort"
    write(bench / "lab/repo", FILES)
    task = f"name = 't'\nobjective = 'o'\nsubject = 'repo'\ntest = [{{ run = ['sh', '-c', '''{listing}; test -e mark'''], baseline = [1] }}]"
    bench.write({"lab/env.toml": f"[[task]]\n{task}"})
    traaviis.pack(store, bench / "lab")

    @settings(max_examples=80)
    @given(st.lists(steps, max_size=6))
    def check(script):
        agent = Agent(["sh", "-c", f"{'; '.join(['touch mark', *script])}; {listing}"])
        episode = traaviis.score(harness, traaviis.run_agent(harness, "t", agent))
        left = store.read(store.document(episode.receipt["trace_id"])["events"][0]["stdout_digest"])
        assert store.read(episode.notes.files["tests/patched-1.log"]) == left

    with Harness(store) as harness:
        offered = b"--overlay" in subprocess.run(["bwrap", "--help"], capture_output=True).stdout
        assert harness.sandbox.overlays == (offered and kind == "auto")
        check()


def test_each_episode_starts_in_a_clean_repository_with_one_fixed_commit(either_workspace):
    odd = {".gitattributes": "* text=auto eol=crlf\n", ".gitignore": "e\n", "dos": "a\r\n"}
    bench = either_workspace.shell_lab(files=FILES | odd).packed()
    look = (
        "git status --porcelain --ignored; git log --all --format='%an %ad'; cat a/b/c; ls /tmp ~"
    )
    spoil = (
        "git commit -qam x --allow-empty; echo 9 > a/b/c; rm -r f; touch /tmp/x ~/y; chmod 0 a ."
    )
    index = bench.evaluate("-j1", "--repeat=3", *sh(f"{look}; {spoil}"))
    [episode_id] = {entry["episode_id"] for entry in index["episodes"]}
    assert bench.printed(bench.object(episode_id)) == (
        "traaviis Sat Jan 1 00:00:00 2000 +0000\n1/home/agent:\n\n/tmp:\n"
    )


def test_caches_ignored_files_and_outputs_are_no_part_of_the_change(either_workspace):
    rules = {
        ".gitignore": "*.log\nbuild/\n!keep.log\n[\n!\n",
        "a/.gitignore": "!b.log\n",
        "old.log": "",
    }
    bench = either_workspace.shell_lab(files=rules).packed()
    made = "x.log keep.log a/b.log a/c.log build/keep.log __pycache__/m.pyc candidate.patch"
    receipt = bench.episode(
        f"mkdir build __pycache__; touch {made} answer.txt own; echo own > .gitignore; echo 1 > old.log"
    )
    assert sorted(bench.changes(receipt)) == [".gitignore", "a/b.log", "keep.log", "old.log", "own"]
    assert bench.episode("touch answer.txt x.log")["outputs"]["patch_id"] is None


def test_a_folder_goes_with_its_last_file(either_workspace):
    text = (either_workspace.shell_lab(files=FILES) / "lab/env.toml").read_text()
    either_workspace.write(
        {"lab/env.toml": text.replace("grep -q yes answer.txt", "test ! -e a/b")}
    )
    assert either_workspace.packed().episode("rm a/b/c")["reward"] == 1


def test_a_damaged_or_deleted_cache_is_made_again(bench):
    bench.env["TRVS_CACHE_DIR"] = str(bench / "cache")
    bench.shell_lab().pack()
    first = bench.episode("cat answer.txt")
    [cached] = (bench / "cache").rglob("answer.txt")
    status = cached.stat()
    cached.write_text("si\n")
    os.utime(cached, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert bench.episode("cat answer.txt") == first
    shutil.rmtree(bench / "cache")
    assert bench.episode("cat answer.txt") == first


def test_the_cache_stays_within_its_bound(bench):
    bench.env |= {"TRVS_CACHE_DIR": str(bench / "cache"), "TRVS_CACHE_LIMIT": "1M"}
    for number in range(3):
        bench.shell_lab(files={"big": str(number) * 2_000_000}).packed().episode(ANSWER)
    assert len(list((bench / "cache").rglob("big"))) == 1


def test_with_no_sandbox_trvs_refuses_unless_trusted_and_the_receipt_says_so(bench):
    for tool in ("sh", "git"):
        (bench / tool).symlink_to(shutil.which(tool))
    bare = {"PATH": str(bench.shell_lab().packed().path)}
    bench.refuses("SANDBOX_UNAVAILABLE", "eval", "lab", *sh(ANSWER), env=bare)
    assert "apt-get install bubblewrap" in bench.run("doctor", env=bare).out
    assert bench.run("doctor", "--json").json["sandbox"]["available"]
    receipt = bench.episode(f'grep -q one "$TRVS_TASK" && {ANSWER}', "--trusted-local", env=bare)
    assert receipt["reward"] == 1
    assert receipt["execution_facts"]["runner"]["profile"] == "residency.trusted-local.v1"
    bench.run("verify-episode", receipt["episode_id"])


def test_a_bubblewrap_with_no_overlays_gives_the_same_episode(bench):
    old = f"""#!/bin/sh
[ "$1" = --help ] && {{ {shutil.which("bwrap")} --help | grep -v overlay; exit; }}
exec {shutil.which("bwrap")} "$@"
"""
    bench.shell_lab().packed().write({"old/bwrap": old})
    (bench / "old/bwrap").chmod(0o755)
    path = {"PATH": f"{bench / 'old'}:{os.environ['PATH']}"}
    assert bench.run("doctor", "--json", env=path).json["sandbox"]["workspaces"] == "copy"
    assert bench.episode(ANSWER, env=path) == bench.episode(ANSWER)


@pytest.mark.parametrize("kind", ["auto", "copy"])
def test_an_ordinary_user_gets_the_same_episode_as_root(bench, ordinary_user, kind):
    script = f"id -u; {ANSWER}; rm -r a; mkdir a; echo 1 > a/x; chmod 0 a/x a; grep CapEff /proc/$$/status"
    ordinary_user.env["TRVS_WORKSPACE"] = kind
    theirs = ordinary_user.shell_lab(files=FILES).packed().episode(script)
    assert theirs == bench.shell_lab(files=FILES).packed().episode(script)
    assert bench.printed(theirs) == "1000\nCapEff:\t0000000000000000\n"
    assert theirs["reward"] == 1


@pytest.mark.parametrize("rename", ["git mv a z", 'python3 -c \'import os; os.rename("a", "z")\''])
def test_agents_and_tests_can_rename_the_subjects_own_folders(bench, rename):
    text = (bench.shell_lab(files=FILES) / "lab/env.toml").read_text()
    bench.write(
        {"lab/env.toml": text.replace("grep -q yes answer.txt", "git mv f y && test -f z/b/c")}
    )
    receipt = bench.packed().episode(rename)
    assert receipt["reward"] == 1
    assert receipt == bench.episode(rename, env={"TRVS_WORKSPACE": "copy"})


def test_a_full_cache_drops_a_checkout_before_an_older_build(bench, monkeypatch):
    monkeypatch.setenv("TRVS_CACHE_DIR", str(bench / "cache"))
    cache = Cache()
    for kind in ("setup", "checkout"):
        size = cache.entry(kind, "key", lambda folder: (folder / "file").write_text("x")).size
    cache.trim(size)
    assert [cache.has(kind, "key") for kind in ("setup", "checkout")] == [True, False]
