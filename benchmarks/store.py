"""The store beside git, and at scale. Run it with `scripts/bench store`."""

import functools
import json
import random
import time
from pathlib import Path

import lmdb
from common import (
    AGENT,
    TRVS,
    disk_use,
    row,
    run,
    seconds,
    side_by_side,
    unpack_django,
    workbench,
    write_lab,
)

from traaviis import Store

ROUNDS = 7


def against_git(django: Path, snapshot: str) -> None:
    for name in ("loose.git", "packed.git"):
        run("git", "init", "--quiet", "--bare", name)
        settings = "-c user.name=a -c user.email=a -c gc.auto=0"
        script = f"cd {django} && git add -Af && git {settings} commit -qm a"
        run("sh", "-c", script, GIT_DIR=Path(name).resolve(), GIT_WORK_TREE=django)
    run("git", "--git-dir=packed.git", "gc", "--quiet")
    ours = "\n".join(json.loads(run(TRVS, "cat-object", snapshot))["files"].values()).encode()
    theirs = run("git", "--git-dir=loose.git", "ls-tree", "-r", "--object-only", "HEAD")
    for title, verb, git_verb, asked in (
        ("`fsck`", ["fsck"], ["fsck"], (None, None)),
        ("`fsck --quick`", ["fsck", "--quick"], ["fsck"], (None, None)),
        (
            "`cat-object --batch`",
            ["cat-object", "--batch"],
            ["cat-file", "--batch", "--buffer"],
            (ours, theirs),
        ),
    ):
        took = side_by_side(
            ROUNDS,
            ours=functools.partial(seconds, TRVS, *verb, stdin=asked[0]),
            loose=functools.partial(
                seconds, "git", "--git-dir=loose.git", *git_verb, stdin=asked[1]
            ),
            packed=functools.partial(
                seconds, "git", "--git-dir=packed.git", *git_verb, stdin=asked[1]
            ),
        )
        for form, target in (("loose", "2x"), ("packed", "1x")):
            times = f"{took['ours']:.2f} s against {took[form]:.2f} s"
            row(
                f"{title} of Django over git, {form}",
                f"{took[form] / took['ours']:.1f}x ({times})",
                target,
            )


def bytes_in_use() -> int:
    """The store's file has free pages, which would hide a small growth."""
    with lmdb.open("store", readonly=True, max_dbs=16) as database, database.begin() as reading:
        tables = [database.open_db(name, reading) for name, _ in list(reading.cursor())]
        counts = [reading.stat(table) for table in tables]
    pages = ("branch_pages", "leaf_pages", "overflow_pages")
    return disk_use("store/objects") + sum(c["psize"] * c[kind] for c in counts for kind in pages)


def second_snapshot(django: Path) -> None:
    before = bytes_in_use()
    for file in sorted(django.glob("django/**/*.py"))[::80][:10]:
        file.write_bytes(file.read_bytes() + b"# changed\n")
    run(TRVS, "write-snapshot", django)
    row(
        "A second Django snapshot, ten files changed",
        f"{(bytes_in_use() - before) / 1000:.0f} KB",
        "500 KB",
    )


def archives(django: Path) -> None:
    run(TRVS, "pack", write_lab("django", django))
    sizes = []
    for count in (1, 1000):
        run(TRVS, "eval", "django", f"--name={count}", f"--repeat={count}", *AGENT)
        run(TRVS, "archive", count, f"{count}.trvs")
        sizes.append(Path(f"{count}.trvs").stat().st_size / 1e6)
    shown = f"{sizes[1] / sizes[0]:.2f}x ({sizes[1]:.1f} MB against {sizes[0]:.1f} MB)"
    row("Archive of 1,000 Django episodes over one", shown, "1.5x")
    row("`verify-eval` of that archive", f"{seconds(TRVS, 'verify-eval', '1000.trvs'):.1f} s")


def lookups() -> None:
    def filled(count: int) -> tuple[Store, list[str]]:
        store = Store(f"lookups-{count}", create=True, durable=False)
        with store.batch() as batch:
            written = [batch.put(b"%100d" % number) for number in range(count)]
        return store, random.Random(0).choices(written, k=50_000)

    def read_all(store: Store, oids: list[str]) -> float:
        began = time.perf_counter()
        for oid in oids:
            store.read(oid)
        return (time.perf_counter() - began) / len(oids) * 1e6

    took = side_by_side(
        5,
        few=functools.partial(read_all, *filled(10_000)),
        many=functools.partial(read_all, *filled(1_000_000)),
    )
    times = f"{took['many']:.1f} µs against {took['few']:.1f} µs"
    row(
        "A checked read among a million objects over 10,000",
        f"{took['many'] / took['few']:.2f}x ({times})",
        "flat",
    )


def main() -> None:
    with workbench() as folder:
        django = unpack_django(folder / "django")
        snapshot = run(TRVS, "write-snapshot", django).decode().strip()
        run(TRVS, "update-ref", "keep/django", snapshot)
        against_git(django, snapshot)
        second_snapshot(django)
        archives(django)
        lookups()


if __name__ == "__main__":
    main()
