"""Diffs as git, models and editors hand them in."""

import os
import random
import subprocess
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import write

from traaviis import Store
from traaviis.objects import files, trees
from traaviis.objects.documents import convert
from traaviis.objects.refusal import CandidateFault
from traaviis.substrates.repository.patches import left_out, patched

CALC = "def add(a, b):\n    return a - b\n\n\ndef double(a):\n    return 2 * a\n"
FIXED = CALC.replace("a - b", "a + b")
NAMES = "--- a/calc.py\n+++ b/calc.py\n"
HEAD = f"diff --git a/calc.py b/calc.py\nindex 1b2c3d4..5e6f7a8 100644\n{NAMES}"
BODY = " def add(a, b):\n-    return a - b\n+    return a + b\n \n \n"
HUNK = f"@@ -1,4 +1,4 @@\n{BODY}"
DIFF = HEAD + HUNK
STUB = (
    "diff --git a/plot.png b/plot.png\nnew file mode 100644\nindex 0000000..1b2c3d4\n"
    "Binary files /dev/null and b/plot.png differ\n"
)
MAIL = (
    f"From {'a' * 40} Mon Sep 17 00:00:00 2001\nSubject: [PATCH] Add\n\n- one thing\n---\n"
    f" calc.py | 2 +-\n 1 file changed\n\n{DIFF}-- \n2.39.5\n\n"
)
STAMP = "\t2026-01-02 03:04:05.000000000 +0000"
EPOCH = "\t1970-01-01 00:00:00.000000000 +0000"


@pytest.fixture(scope="module")
def apply():
    """Return the files that a diff changes in a tree, with their new text."""
    with Store.temporary() as store:

        def run(diff, tree):
            batch = store.batch()
            builder = trees.TreeBuilder(batch)
            for path, text in tree.items():
                builder.add_file(path, [text.encode()], 0o644)
            snapshot = convert(builder.document(), trees.Snapshot, "tree")
            made = patched(batch, snapshot, diff if type(diff) is bytes else diff.encode(), batch)
            return {path: new and batch.read(new.blob).decode() for path, new in made.items()}

        yield run


FORMS = {
    "stripped": DIFF.strip(),
    "trailing blank context trimmed": DIFF.rstrip() + "\n",
    "blank context without its space": (DIFF + " def double(a):\n").replace("\n \n \n", "\n\n\n"),
    "context without its space": DIFF.replace(" def add", "def add"),
    "counts too large": DIFF.replace(",4", ",9"),
    "counts too small": DIFF.replace(",4", ",1"),
    "counts that end at the removed line": DIFF.replace("-1,4 +1,4", "-1,2 +1,1"),
    "wrong line": DIFF.replace("-1,4 +1,4", "-40,4 +40,4"),
    "no numbers": f"{NAMES}@@\n{BODY}",
    "dots for numbers": f"{NAMES}@@ ... @@\n{BODY}",
    "no context": f"{NAMES}@@ -2 +2 @@\n-    return a - b\n+    return a + b\n",
    "no names but git's": f"diff --git a/calc.py b/calc.py\n{HUNK}",
    "a blank line after the names": f"{NAMES}\n{HUNK}",
    "binary stub after": DIFF + STUB,
    "binary stub before": STUB + DIFF,
    "stub of diff -r": f"{DIFF}Binary files a/plot.png and b/plot.png differ\nOnly in b: x\n",
    "saved with CRLF": DIFF.replace("\n", "\r\n"),
    "saved with CRLF and stripped": DIFF.replace("\n", "\r\n").strip(),
    "byte order mark": "\ufeff" + DIFF,
    "PowerShell": DIFF.replace("\n", "\r\n").encode("utf-16"),
    "colours": "".join(f"\x1b[1m{line}\x1b[m\n" for line in DIFF.splitlines()),
    "fenced": f"Here it is:\n\n```diff\n{DIFF}```\n\n- It adds.\n+ It is short.\n",
    "indented": "1. Apply this:\n\n" + textwrap.indent(f"```\n{DIFF}```\n", "   "),
    "tags": f"<patch>\n{DIFF.strip()}\n</patch>",
    "prose": f"I found it.\n{DIFF}That should do.\n  Run the tests.\n",
    "a list after": f"{DIFF}\nWhat changed:\n- the sign\n- nothing else\n",
    "a list after wrong counts": f"{DIFF.replace(',4', ',40').rstrip()}\n\n- the sign\n",
    "mail": MAIL,
    "no prefix": DIFF.replace(" a/", " ").replace(" b/", " "),
    "mnemonic prefixes": DIFF.replace(" a/", " i/").replace(" b/", " w/"),
    "one prefix twice": f"--- a/calc.py\n+++ a/calc.py\n{HUNK}",
    "diff -u of a backup": f"--- calc.py.orig{STAMP}\n+++ calc.py{STAMP}\n{HUNK}",
    "diff -u of a new copy": f"--- ./calc.py{STAMP}\n+++ /tmp/fixed.py{STAMP}\n{HUNK}",
    "diff -ru": f"diff -ru old/calc.py new/calc.py\n--- old/calc.py{EPOCH}\n+++ new/calc.py{STAMP}\n{HUNK}",
    "tabs made spaces": f"--- calc.py{STAMP}\n+++ calc.py{STAMP}\n{HUNK}".expandtabs(),
    "absolute": f"--- /workspace/calc.py\n+++ /workspace/calc.py\n{HUNK}",
    "subversion": f"Index: calc.py\n{'=' * 60}\n--- calc.py\t(revision 1)\n+++ calc.py\t(working copy)\n{HUNK}",
    "a submodule beside it": DIFF
    + "diff --git a/m b/m\nindex 1..2 160000\n--- a/m\n+++ b/m\n@@ -1 +1 @@\n-Subproject commit 1\n+Subproject commit 2\n",
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_right_diff_applies_however_it_is_handed_in(apply, form, end):
    tree = {"calc.py": CALC.replace("\n", end), "pkg/calc.py": CALC}
    assert apply(FORMS[form], tree) == {"calc.py": FIXED.replace("\n", end)}


@pytest.mark.parametrize("context", ["", " \r\n \r\n def double(a):\r\n"])
def test_a_stripped_diff_of_a_crlf_file_keeps_its_line_ends(apply, context):
    diff = f"{NAMES}@@ -2 +2 @@\n-    return a - b\r\n+    return a + b\r\n{context}".rstrip()
    made = apply(diff, {"calc.py": CALC.replace("\n", "\r\n")})
    assert made == {"calc.py": FIXED.replace("\n", "\r\n")}


@pytest.mark.parametrize(
    ("old", "new", "path"),
    [
        ("pkg/calc.py", "pkg/calc.py", "pkg/calc.py"),
        ("b/calc.py", "b/calc.py", "b/calc.py"),
        ("a/calc.py", "b/calc.py", "calc.py"),
        ("a/b/calc.py", "b/b/calc.py", "b/calc.py"),
        ("pkg.orig/calc.py", "pkg/calc.py", "pkg/calc.py"),
        ("before/pkg/calc.py", "after/pkg/calc.py", "pkg/calc.py"),
    ],
)
def test_a_diff_changes_the_file_that_it_names_and_not_its_namesake(apply, old, new, path):
    tree = dict.fromkeys(["calc.py", "pkg/calc.py", "b/calc.py"], CALC)
    assert apply(f"--- {old}\n+++ {new}\n{HUNK}", tree) == {path: FIXED}


@pytest.mark.parametrize(
    ("header", "path"),
    [
        ("--- /dev/null\n+++ b/new/x.py", "new/x.py"),
        ("--- /dev/null\n+++ new/x.py", "new/x.py"),
        ("--- a/x.py\n+++ b/x.py", "x.py"),
        ("diff --git b/x.py b/x.py\nnew file mode 100644\n--- /dev/null\n+++ b/x.py", "b/x.py"),
        (f"--- old/x.py{EPOCH}\n+++ new/x.py{STAMP}", "x.py"),
        (f"--- old/pkg/x.py{EPOCH}\n+++ new/pkg/x.py{STAMP}", "pkg/x.py"),
    ],
)
def test_a_new_file_is_made_where_the_diff_says(apply, header, path):
    made = apply(f"{header}\n@@ -0,0 +1 @@\n+x = 1\n+y = 2\n\n", {"pkg/calc.py": CALC})
    assert made == {path: "x = 1\ny = 2\n"}


def test_hunks_go_to_the_nearest_place_and_each_to_its_own(apply):
    tree, hunk = {"calc.py": "a\nx\nb\nx\nc\nx\n"}, "-x\n+y\n"
    assert apply(f"{NAMES}@@ -9 +9 @@\n{hunk}", tree) == {"calc.py": "a\nx\nb\nx\nc\ny\n"}
    assert apply(f"{NAMES}@@\n b\n{hunk}@@\n{hunk}", tree) == {"calc.py": "a\nx\nb\ny\nc\ny\n"}
    two_files = f"{NAMES}@@ -1,3 +1,3 @@\n a\n{hunk}--- a/z\n+++ b/z\n@@ -1 +1 @@\n{hunk}"
    assert apply(two_files, {**tree, "z": "x\n"}) == {"calc.py": "a\ny\nb\nx\nc\nx\n", "z": "y\n"}


@pytest.mark.parametrize(
    ("diff", "why"),
    [
        ("I fixed it.", "it names no file"),
        (HUNK, "its first hunk names no file"),
        (f"{DIFF}@@ -5 +5 @@\n-def half(a):\n+def twice(a):\n", "calc.py: hunk 2, at line 5, does not match the file"),
        (DIFF.replace("(a, b)", "(x, y)"), "calc.py: hunk 1, at line 1, does not match the file"),
        (f"{DIFF}-def half(a):\n", "calc.py: hunk 1, at line 1, does not match the file"),
        (DIFF + HUNK, "calc.py: hunk 2, at line 1, does not match the file"),
        (f"--- lib/calc.py\n+++ lib/calc.py\n{HUNK}", "lib/calc.py: there is no such file"),
        ("--- /dev/null\n+++ b/calc.py\n@@ -0,0 +1 @@\n+x\n", "calc.py: it exists already"),
        ("--- /dev/null\n+++ b/calc.py/x\n@@ -0,0 +1 @@\n+x\n", "calc.py/x: calc.py is in its way"),
        ("--- /dev/null\n+++ b/../x\n@@ -0,0 +1 @@\n+x\n", "../x: it is not a plain path inside the subject"),
        ("--- a/calc.py\n+++ /dev/null\n@@ -1 +0,0 @@\n-def add(a, b):\n", "calc.py: it holds more than the diff deletes"),
        ("diff --git a/calc.py b/calc.py\nGIT binary patch\nliteral 5\nAxx\n", "calc.py: its binary patch is damaged, too large or for another file"),
    ],
)  # fmt: skip
def test_a_diff_that_does_not_fit_is_told_where(apply, diff, why):
    with pytest.raises(CandidateFault) as fault:
        apply(diff, {"calc.py": CALC})
    assert str(fault.value) == f"the diff does not apply: {why}"


def test_a_binary_stub_is_named_as_left_out():
    plain = "Binary files a/a b.bin and b/a b.bin differ\n"
    assert left_out((DIFF + STUB + plain).encode()) == ["a b.bin", "plot.png"]
    assert left_out(DIFF.encode()) == []


@given(
    st.lists(
        st.sampled_from(
            [
                *(MAIL + STUB).splitlines(True),
                "\\\n",
                "@@\n",
                "--- \n",
                "+++ \n",
                "rename from x\n",
                "GIT binary patch\n",
            ]
        )
    )
)
def test_a_garbled_diff_applies_or_is_the_candidates_fault(apply, lines):
    diff = HEAD + "".join(lines)
    try:
        assert set(apply(diff, {"calc.py": CALC})) <= {"calc.py", "plot.png"}
    except CandidateFault as fault:
        assert str(fault).startswith("the diff does not apply: ")


_LINES = [
    "a\n",
    "b\n",
    "\n",
    " \n",
    "a\r\n",
    "-- x\n",
    "++ y\n",
    "@@ z\n",
    "- \n",
    "```\n",
    "\\ n\n",
]
_PATHS = ["x", "a/x", "b/x", "a/b/y z", 'ü "q"', "d/e/f", "g", "h.txt"]


def _shake(folder, chance):
    """Edit, move, copy, delete and add files, text and binary, and change their kinds."""
    for path in chance.sample(_PATHS, 5):
        place, other = folder / path, folder / chance.choice(_PATHS)
        old = place.read_bytes() if place.is_file() and not place.is_symlink() else b""
        files.remove(place)
        lines, luck = old.splitlines(True), chance.random()
        for _ in range(4 if lines else 30):
            at = chance.randint(0, len(lines))
            lines[at : at + chance.randint(0, 1)] = [chance.choice(_LINES).encode()]
        text = b"".join(lines)[: -1 if chance.random() < 0.3 else None]
        place.parent.mkdir(parents=True, exist_ok=True)
        if luck < 0.1:
            place.symlink_to("nowhere")
        elif luck < 0.3 and not os.path.lexists(other):
            write(folder, {other: text})
        elif luck < 0.9:
            place.write_bytes(text + b"\0" + chance.randbytes(900) if luck < 0.45 else text)
            place.chmod(chance.choice([0o644, 0o644, 0o755]))


@pytest.mark.parametrize("seed", range(int(os.environ.get("TRVS_TEST_DIFFS", 6))))
def test_every_diff_that_git_writes_gives_the_tree_that_git_had(tmp_path, store, seed):
    chance, folder, batch = random.Random(seed), tmp_path / "repo", store.batch()
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.org"]

    def git(*arguments):
        return subprocess.check_output(["git", "-C", folder, *identity, *arguments])

    def commit():
        _shake(folder, chance)
        git("add", "-A")
        git("commit", "-qm", "Shake\n\n- well", "--allow-empty")
        builder = trees.TreeBuilder(batch)
        for path, entry in files.walk(folder, lambda path, _: path != ".git"):
            builder.add_from_disk(str(folder), path, entry.stat(follow_symlinks=False).st_mode)
        return convert(builder.document(), trees.Snapshot, "tree")

    folder.mkdir()
    git("init", "-q")
    _, before, _, after = (commit() for _ in range(4))
    for form in (
        "diff", "diff -U0 --no-renames", "diff --no-prefix", "diff -B -C --find-copies-harder",
        "format-patch --stdout", "log -p --reverse",
    ):  # fmt: skip
        made = patched(batch, before, git(*form.split(), "--binary", "HEAD~2..HEAD"), batch)
        whole = {path: before.entry(path) for path in before.paths} | made
        assert {p: e for p, e in whole.items() if e} == {p: after.entry(p) for p in after.paths}, (
            form
        )


def test_a_handed_in_diff_is_scored_and_its_fault_is_in_the_evidence(either_workspace):
    bench = either_workspace.shell_lab().packed()
    right = "--- answer.txt\n+++ answer.txt\n@@ -1,3 +1,3 @@\n-no\n+yes\n"

    def episode(diff):
        bench.write({"agent.sh": f"cat > candidate.patch <<'END'\n{diff}END\n"})
        return bench.run("eval-one", "lab", "--json", "--agent", "sh", "agent.sh").json

    assert episode(right + STUB)["reward"] == 1
    reason = bench.evidence(episode(right.replace("-no", "-maybe")))["reason"]
    assert reason.endswith("answer.txt: hunk 1, at line 1, does not match the file")
