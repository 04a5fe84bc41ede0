"""Every command that handles a tree, on 70,000 files, beside git or the bare work.

Run it with `scripts/bench large_tree`. An argument scales the tree, as 0.1 does to a tenth.
"""

import inspect
import os
import random
import resource
import sys
import time
from pathlib import Path
from typing import NamedTuple

from common import TRVS, run, side_by_side, three_files, workbench, write_lab

FILES = 70_000

STAT_ALL = """
import os, sys
pending = [sys.argv[1]]
while pending:
    for entry in os.scandir(pending.pop()):
        pending.append(entry.path) if entry.is_dir() else entry.stat()
"""

CHECK_OUT = """
import sys
from traaviis import Store
from traaviis.objects.documents import load
from traaviis.objects.trees import Snapshot
from traaviis.sandbox.cache import Cache
from traaviis.sandbox.checkouts import checkout
with Store() as store:
    checkout(Cache(), store, sys.argv[1], load(store, sys.argv[1], Snapshot))
"""


class Took(NamedTuple):
    wall: float
    cpu: float
    printed: str


def timed(*argv: object, stdin: bytes | None = None, **settings: object) -> Took:
    began, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    printed = run(*argv, stdin=stdin, **settings)
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used
    return Took(time.perf_counter() - began, cpu, printed.decode().strip())


def git(script: str) -> Took:
    settings = "-c user.name=a -c user.email=a -c gc.auto=0"
    return timed("sh", "-ec", f'g() {{ git {settings} "$@"; }}; {script}')


def compare(title: str, ours: Took, peer: str, theirs: Took) -> None:
    print(
        f"| {title} | {ours.wall:.2f} s ({ours.cpu:.2f}) | {peer} "
        f"| {theirs.wall:.2f} s ({theirs.cpu:.2f}) "
        f"| {ours.wall / theirs.wall:.2f}x ({ours.cpu / theirs.cpu:.2f}x) |",
        flush=True,
    )


def generate(root: Path, count: int) -> None:
    """Write distinct files of real source text, 2 KB on average and 20 to a folder."""
    text, chance = inspect.getsource(inspect).encode(), random.Random(0)
    for number in range(count):
        folder = f"{root}/package_{number // 1000}/module_{number // 20 % 50}"
        if number % 20 == 0:
            os.makedirs(folder)
        start, size = chance.randrange(len(text)), int(chance.expovariate(1 / 2000))
        with open(f"{folder}/source_{number}.py", "wb") as file:
            file.write(b"# %d\n%s" % (number, text[start : start + size]))


def start_up() -> None:
    small = timed(TRVS, "write-snapshot", three_files(Path("small")), TRVS_DIR="small-store")
    took = side_by_side(
        15,
        ours=lambda: timed(TRVS, "cat-object", small.printed, TRVS_DIR="small-store").wall,
        click=lambda: timed(sys.executable, "-c", "import click").wall,
    )
    ours, click = (f"{took[side] * 1000:.0f} ms" for side in ("ours", "click"))
    ratio = took["ours"] / took["click"]
    print(f"| `cat-object`, 3 files | {ours} | `import click` | {click} | {ratio:.2f}x |")


def freezing(tree: Path) -> str:
    first = timed(TRVS, "write-snapshot", tree)
    in_git = f"g --git-dir=a.git --work-tree={tree}"
    add = f"{in_git} add -A; {in_git} write-tree"
    compare("`write-snapshot`", first, "git add", git(f"g init -q --bare a.git; {add}"))
    run(TRVS, "update-ref", "keep/tree", first.printed)
    git(f"{in_git} commit -qm a; g --git-dir=a.git branch tree")
    statting = timed(sys.executable, "-c", STAT_ALL, tree)
    again = timed(TRVS, "write-snapshot", tree)
    compare("`write-snapshot` again", again, "stat each file", statting)
    compare("`write-snapshot` again", again, "git add", git(add))
    lab = write_lab("large", tree)
    compare("`pack`, after it", timed(TRVS, "pack", lab), "stat each file", statting)
    compare("`pack` again", timed(TRVS, "pack", lab), "stat each file", statting)
    next(tree.glob("*/*/*")).write_text("edited")
    compare("`write-snapshot`, one edit", timed(TRVS, "write-snapshot", tree), "git add", git(add))
    return first.printed


def writing_out(snapshot: str) -> None:
    theirs = git("mkdir by-git; g --git-dir=a.git --work-tree=by-git checkout -q HEAD -- .")
    ours = timed(TRVS, "checkout-snapshot", snapshot, "copy")
    compare("`checkout-snapshot`", ours, "git checkout", theirs)
    ours = timed(sys.executable, "-c", CHECK_OUT, snapshot)
    compare("First checkout into the cache", ours, "git checkout", theirs)
    ours = timed(sys.executable, "-c", CHECK_OUT, snapshot)
    compare("Its check", ours, "stat each file", timed(sys.executable, "-c", STAT_ALL, "copy"))
    compare("`pack DEST`", timed(TRVS, "pack", "large-lab", "package"), "git checkout", theirs)
    hashing = git("cd by-git; find . -type f | g hash-object --stdin-paths")
    for title, store in (("Opening the package", "opened"), ("Opening it again", "opened")):
        ours = timed(TRVS, "open-environment", "package", TRVS_DIR=store)
        compare(title, ours, "git hash-object", hashing)
    compare("`verify-bundle`", timed(TRVS, "verify-bundle", "package"), "git hash-object", hashing)


def checking() -> None:
    theirs = git("g --git-dir=a.git fsck 2>&1")
    compare("`fsck`", timed(TRVS, "fsck"), "git fsck", theirs)
    compare("`verify-closure`", timed(TRVS, "verify-closure", "keep/tree"), "git fsck", theirs)
    compare("`gc`", timed(TRVS, "gc"), "git repack", git("g --git-dir=a.git repack -q --window=0"))


def shipping() -> None:
    packing = "g --git-dir=a.git pack-objects -q --revs --stdout --window=0 --no-reuse-object"
    theirs = git(f"echo tree | {packing} > git.pack")
    ours = timed(TRVS, "pack-objects", "keep/tree", "-o", "tree.pack")
    compare("`pack-objects`", ours, "git pack-objects", theirs)
    ours = timed(TRVS, "archive-bundle", "large", "large.trvs")
    compare("`archive-bundle`", ours, "git pack-objects", theirs)
    theirs = git("g init -q --bare b.git; g --git-dir=b.git index-pack --stdin --strict < git.pack")
    ours = timed(TRVS, "unpack-objects", "tree.pack", TRVS_DIR="unpacked")
    compare("`unpack-objects`", ours, "git index-pack", theirs)
    ours = timed(TRVS, "verify-bundle", "large.trvs")
    compare("`verify-bundle` of the archive", ours, "git index-pack", theirs)
    # A remote holds a file for each object, as git's loose objects do.
    theirs = git("g init -q --bare c.git; g --git-dir=c.git unpack-objects -q < git.pack")
    compare("`push`", timed(TRVS, "push", "remote", "large"), "git unpack-objects", theirs)
    listing = timed(sys.executable, "-c", STAT_ALL, "remote")
    compare("`push` again", timed(TRVS, "push", "remote", "large"), "stat each file", listing)
    git("g --git-dir=c.git branch tree $(g --git-dir=a.git rev-parse tree)")
    theirs = git("g init -q --bare d.git; g --git-dir=d.git -c pack.window=0 fetch -q c.git tree")
    compare("`pull`", timed(TRVS, "pull", "remote", TRVS_DIR="pulled"), "git fetch", theirs)


def main(scale: float = 1) -> None:
    print("| Command | Time (CPU) | Peer or floor | Time (CPU) | Ratio |\n|---|---|---|---|---|")
    # An installed package has its bytecode.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with workbench() as folder:
        generate(folder / "tree", int(FILES * scale))
        start_up()
        writing_out(freezing(folder / "tree"))
        checking()
        shipping()


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
