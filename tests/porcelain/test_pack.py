"""The laws of identity, `init`, `pack`, and opening a package."""

import json
import re
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ANSWER, SHELL_TASK, edit_json, read_tree, sh, write

import traaviis
from traaviis.objects import ids
from traaviis.porcelain.init import templates


def rungs(bench):
    packed = bench.pack()
    task_id = next(iter(packed["tasks"].values()))
    task = bench.object(task_id)
    return {
        "snap": task["subject"]["snapshot_id"],
        "rew": task["reward_id"],
        "task": task_id,
        "env": packed["env_id"],
        "bundle": packed["bundle_id"],
    }


def replace(old, new):
    return lambda lab: (lab / "env.toml").write_text(
        (lab / "env.toml").read_text().replace(old, new)
    )


def add_key(line):
    return replace("[defaults]", f"[defaults]\n{line}")


@pytest.mark.parametrize(
    ("change", "moved"),
    [
        (lambda lab: write(lab, {"repo/answer.txt": "no\r\n"}), "snap task env bundle"),
        (lambda lab: (lab / "repo/answer.txt").rename(lab / "repo/b"), "snap task env bundle"),
        (lambda lab: (lab / "repo/answer.txt").chmod(0o755), "snap task env bundle"),
        (lambda lab: (lab / "repo/answer.txt").chmod(0o664), ""),
        (add_key("reward = { tests = 0.5 }"), "rew task env bundle"),
        (add_key("reward = { tests = 1 }"), ""),
        (add_key("reward = { patch = 1 }"), "rew task env bundle"),
        (add_key('reward.signals.tests = { weight = 1, verifier = "x" }'), "rew task env bundle"),
        (replace('objective = "one"', 'objective = "two"'), "task env bundle"),
        (replace("grep -q", "grep -qx"), "task env bundle"),
        (add_key("timeout = 5"), "task env bundle"),
        (add_key('protected = ["x"]'), "task env bundle"),
        (add_key('hidden = "more"'), "task env bundle"),
        (replace('["test"]', '["dev"]'), "env bundle"),
        (add_key('solution = "more"'), "bundle"),
        (replace('name = "one"', 'name = "uno"'), "bundle"),
        (replace("[defaults]", 'name = "x"\ndescription = "y"\n[defaults]'), "bundle"),
        (lambda lab: write(lab, {"README.md": "Docs."}), "bundle"),
        (replace("\n", "\r\n\r\n"), ""),
        (replace("[defaults]", "\ufeff# é\n[defaults]"), ""),
    ],
)
def test_each_change_moves_exactly_its_rungs(bench, change, moved):
    bench.shell_lab().write({"lab/more/file": "x"})
    before = rungs(bench)
    change(bench / "lab")
    after = rungs(bench)
    assert [rung for rung in before if before[rung] != after[rung]] == moved.split()


@settings(max_examples=10)
@given(st.permutations(["a", "b", "c", "d"]))
def test_listing_order_leaves_the_environment_and_membership_moves_it(bench, store, names):
    def env_id(names):
        return traaviis.pack(store, bench.shell_lab(*names) / "lab").id

    assert env_id(names) == env_id(sorted(names)) != env_id(names[1:])


@pytest.mark.parametrize("template", templates())
def test_init_repeats_and_writes_no_id(bench, template):
    for folder in ("a", "b"):
        bench.run("init", "--template", template, folder)
    assert read_tree(bench / "a") == read_tree(bench / "b")
    assert not re.search("[0-9a-f]{64}", str(read_tree(bench / "a")))
    bench.refuses("DEST_NOT_EMPTY", "init", "--template", template, "a")
    assert template in bench.run("init", "--list").out


def test_init_refuses_an_unknown_template(bench):
    bench.refuses("TEMPLATE_UNKNOWN", "init", "--template", "../x", "a")
    assert not (bench / "a").exists()


@pytest.mark.parametrize(
    ("change", "code", "named"),
    [
        (add_key('task_id = "task-1"'), "SOURCE_PREBOUND", "task_id"),
        (replace('"repo"', '{ snapshot_id = "snap-1" }'), "SUBJECT_PREBOUND", "subject"),
        (lambda lab: (lab / "env.toml").unlink(), "ENV_MISSING", "env.toml"),
        (add_key('hidden = "absent"'), "ENV_MISSING", "hidden"),
        (replace("[defaults]", "[defaults"), "ENV_MALFORMED", "line 1"),
        (replace("baseline", "basline"), "ENV_MALFORMED", "did you mean `baseline`"),
        (replace("[1]", '"1"'), "ENV_MALFORMED", "baseline"),
        (add_key("timeout = nan"), "ENV_MALFORMED", "timeout"),
        (lambda lab: write(lab, {"env.toml": "a = 1".encode("utf-16")}), "ENV_MALFORMED", "UTF-8"),
        (replace("[defaults]", 'substrate = "x"\n[defaults]'), "UNKNOWN_SUBSTRATE", "substrate"),
        (add_key('exclude = ["*"]'), "SUBJECT_EMPTY", "subject"),
        (replace('["test"]', '["a", "a"]'), "SPLIT_DUPLICATE", "'a'"),
        (replace('name = "two"', 'name = "one"'), "TASK_DUPLICATE", "'one'"),
        (replace('objective = "two"', 'objective = "one"'), "TASK_DUPLICATE", "'one'"),
        (replace('name = "two"', 'name = "a/b"'), "NAME_INVALID", "a/b"),
        (add_key('reward = { tests = 1, required = ["patch"] }'), "CLOSURE_VERIFIER", "patch"),
        (
            add_key('reward = { tests = 1, not_applicable = ["tests"] }'),
            "CLOSURE_VERIFIER",
            "tests",
        ),
        (
            replace('run = ["sh",', 'fail_to_pass = ["x"]\nrun = ["node",'),
            "PLAN_MALFORMED",
            "report",
        ),
        (replace("baseline = [1]", 'cwd = "../x"'), "PATH_UNSAFE", "../x"),
        (add_key('requirements = ["-e ."]'), "REQUIREMENT_INVALID", "-e ."),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(bench, change, code, named):
    change(bench.shell_lab("one", "two") / "lab")
    assert named in bench.refuses(code, "pack", "lab", "pkg").err
    assert [place.name for place in bench.path.iterdir() if place.name != ".trvs"] == ["lab"]
    assert bench.run("show-ref", code=None).out == ""


def test_a_package_appears_only_in_an_empty_place(bench):
    bench.shell_lab().write({"file": "x", "full/x": "x"})
    bench.refuses("DEST_NOT_DIR", "pack", "lab", "file")
    bench.refuses("DEST_NOT_EMPTY", "pack", "lab", "full")
    (bench / "empty").mkdir()
    assert bench.pack("empty") == bench.pack("new/er")
    assert read_tree(bench / "empty") == read_tree(bench / "new/er")


def test_the_authors_mistakes_come_before_the_machines(bench):
    bench.shell_lab(extra='requirements = ["pytest"]').write({"full/x": "x"})
    bench.refuses("DEST_NOT_EMPTY", "pack", "lab", "full", env={"PATH": "/nowhere"})
    bench.refuses("SANDBOX_UNAVAILABLE", "pack", "lab", env={"PATH": "/nowhere"})


def test_any_real_tree_packs_as_it_is_and_runs_from_its_package(bench, stranger):
    bench.shell_lab(files={"bin": b"\xff\0", "dos.txt": "a\r\nb\r", "é 𝛑/run": "#!/bin/sh\n"})
    (bench / "lab/repo/é 𝛑/run").chmod(0o775)
    (bench / "lab/repo/outside").symlink_to("/etc/passwd")
    bench.pack("pkg")
    assert not any(place.is_symlink() for place in (bench / "pkg").rglob("*"))
    receipt = stranger.run("eval-one", bench / "pkg", "--json", *sh(ANSWER)).json
    assert receipt["reward"] == 1
    stranger.run("checkout-snapshot", receipt["subject"]["snapshot_id"], "out")
    assert read_tree(stranger / "out") == read_tree(bench / "lab/repo")


def test_answers_and_excluded_files_inside_a_subject_stay_out_of_it(bench):
    keys = 'subject = "."\nhidden = "h"\nsolution = "fix.diff"\nexclude = ["*.key"]'
    files = {"env.toml": SHELL_TASK.format(name="one", extra=keys), "answer.txt": "no"}
    write(bench / "lab", {**files, "h/t": "1", "fix.diff": "2", "a/b.key": "s3cret"})
    first = bench.pack("lab/pkg")
    assert read_tree(bench / "lab/pkg/subject").keys() == {"answer.txt"}
    assert "s3cret" not in str(read_tree(bench / "lab/pkg"))
    assert bench.pack() == first


def test_a_git_revision_is_frozen_without_touching_the_work_tree(bench):
    bench.shell_lab(extra='subject = { git = "repo", rev = "HEAD~1" }')
    script = (
        "git init -q && ln -s answer.txt link && git add -A && git commit -qm one"
        " && echo yes > answer.txt && git commit -qam two && echo dirty > answer.txt"
    )
    author = {f"GIT_{r}_{k}": "a" for r in ("AUTHOR", "COMMITTER") for k in ("NAME", "EMAIL")}
    subprocess.run(script, shell=True, cwd=bench / "lab/repo", env=author, check=True)
    bench.run("checkout-snapshot", rungs(bench)["snap"], "out")
    assert read_tree(bench / "out") == {"answer.txt": (b"no\n", False), "link": "answer.txt"}
    assert (bench / "lab/repo/answer.txt").read_text() == "dirty\n"


def test_packing_again_drops_the_refs_of_tasks_that_are_gone(bench):
    bench.shell_lab("one", "two").pack()
    bench.shell_lab("two").pack()
    listed = ["envs/lab", "splits/lab/all", "splits/lab/test", "tasks/lab/two"]
    assert list(bench.run("show-ref", "--json").json) == listed


def in_json(pattern, change):
    return lambda package: edit_json(next(package.glob(pattern)), change)


def resealed(change):
    """Edit the manifest as a forger would, deriving its id again."""

    def edit(manifest):
        change(manifest)
        manifest["env_id"] = ids.document_id("env", manifest)

    return in_json("environment.json", edit)


TAMPERINGS = [
    (in_json("environment.json", lambda m: m["tasks"].reverse()), "MANIFEST_NONCANONICAL"),
    (in_json("environment.json", lambda m: m["splits"]["test"].pop()), "REOPEN_ENV_ID"),
    (in_json("tasks/*", lambda t: t["instructions"].update(objective="x")), "REOPEN_TASK_ID"),
    (in_json("rewards/*", lambda r: r["signals"]["tests"].update(weight=9)), "REOPEN_REWARD_ID"),
    (in_json("snapshot.json", lambda s: s.update(exclusions=["x"])), "REOPEN_SUBJECT_ID"),
    (lambda package: write(package, {"subject/answer.txt": "yes\n"}), "REOPEN_SUBJECT_BYTES"),
    (lambda package: write(package, {"subject/new": ""}), "REOPEN_SUBJECT_BYTES"),
    (lambda package: (package / "subject/answer.txt").chmod(0o755), "REOPEN_SUBJECT_BYTES"),
    (lambda package: shutil.rmtree(package / "hidden"), "REOPEN_SUBJECT_BYTES"),
    (resealed(lambda m: m["splits"].update(x=["task-" + "0" * 64])), "SPLIT_UNRESOLVED"),
    (resealed(lambda m: m["rewards"].clear()), "TASK_UNBOUND"),
    (resealed(lambda m: m["subject"].update(root="../lab/repo")), "PATH_UNSAFE"),
    (lambda package: (package / "link").symlink_to("/etc"), "PATH_UNSAFE"),
    (lambda package: (package / "README.md").unlink(), "BUNDLE_MEMBER_MISSING"),
    (lambda package: write(package, {"extra": ""}), "BUNDLE_MEMBER_EXTRA"),
    (lambda package: write(package, {"README.md": "Other."}), "BUNDLE_MEMBER_HASH"),
    (lambda package: (package / "README.md").chmod(0o755), "BUNDLE_MEMBER_MODE"),
    (lambda package: write(package, {"subject/answer.txt": "no\r\n"}), "BUNDLE_MEMBER_HASH"),
]


@pytest.mark.parametrize(("tamper", "code"), TAMPERINGS, ids=[code for _, code in TAMPERINGS])
def test_a_tampered_or_drifted_package_starts_no_agent(bench, stranger, tamper, code):
    bench.shell_lab("one", "two", extra='hidden = "h"')
    bench.write({"lab/h/t": "", "lab/README.md": "Docs."})
    bench.pack("pkg")
    tamper(bench / "pkg")
    agent = ["--trusted-local", "--agent", "touch", stranger / "started"]
    stranger.refuses(code, "eval", bench / "pkg", *agent)
    assert not (stranger / "started").exists()
    assert stranger.run("show-ref").out == ""


def test_a_task_file_must_be_what_it_claims_and_be_bound(bench, stranger):
    bench.shell_lab().pack("pkg")
    [task] = (bench / "pkg/tasks").iterdir()
    assert stranger.run("eval-one", task, "--json", *sh(ANSWER)).json["reward"] == 1
    document = json.loads(task.read_text()) | {"reward_id": "rew-" + "0" * 64}
    stranger.write({"task.json": json.dumps(document)})
    stranger.refuses("REOPEN_TASK_ID", "eval-one", "task.json", *sh(ANSWER))
    edit_json(stranger / "task.json", lambda task: task.pop("task_id"))
    stranger.refuses("TASK_UNBOUND", "eval-one", "task.json", *sh(ANSWER))
