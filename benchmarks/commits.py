"""Many commits of one repository: what packing them costs, and the cache's peak while they run.

usage: commits.py [COMMITS]
"""

import functools
import json
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

from common import (
    AGENT,
    TEST_SCRIPT,
    TRVS,
    disk_use,
    row,
    run,
    seconds,
    side_by_side,
    unpack_django,
    workbench,
)

COMMITS = int(sys.argv[1]) if sys.argv[1:] else 200
FILES, CHANGED = 5000, 3
ROUNDS = 3
CACHE_LIMIT = 1 << 30


def write_history(name: str, sources: Path, files: int, changed: int) -> Path:
    """Commit some of Django's files. Later commits edit `changed` of them; every fifth adds one."""
    chance = random.Random(0)
    everything = sorted(path for path in sources.rglob("*") if path.is_file())
    tree = {str(p.relative_to(sources)): p.read_bytes() for p in chance.sample(everything, files)}
    stream, written = [], list(tree)
    for number in range(COMMITS):
        stream.append(b"commit refs/heads/main\ncommitter a <a@b.invalid> 0 +0000\ndata 0\n")
        for path in written:
            data = tree[path]
            stream.append(b"M 644 inline %s\ndata %d\n%s\n" % (path.encode(), len(data), data))
        written = chance.sample(sorted(tree), changed)
        if number % 5 == 0:
            written.append(f"django/added_{number}.py")
        for path in written:
            tree[path] = tree.get(path, b"") + b"# edit %d\n" % number
    run("git", "init", "-q", "--bare", "-b", "main", name)
    run("git", "-C", name, "fast-import", "--quiet", stdin=b"".join(stream))
    return Path(name).resolve()


def write_lab(repository: Path, commits: int) -> Path:
    lab = Path(f"{repository.name}-{commits}")
    lab.mkdir()
    lines = ['name = "commits"', "[defaults]", 'objective = "Answer."']
    lines += [f'test = [{{ run = ["sh", "-c", "{TEST_SCRIPT}"], baseline = [1] }}]']
    history = run("git", "-C", repository, "rev-list", "--reverse", "main").decode().split()
    for commit in history[:commits]:
        lines += ["[[task]]", f'name = "{commit[:10]}"']
        lines += [f'subject = {{ git = "{repository}", rev = "{commit}" }}']
    (lab / "env.toml").write_text("\n".join(lines))
    return lab


def pack_anew(lab: Path) -> float:
    shutil.rmtree(f"{lab}.store", ignore_errors=True)
    return seconds(TRVS, "pack", lab, TRVS_DIR=f"{lab}.store")


def packing(title: str, repository: Path) -> Path:
    """Compare all the commits with the first alone, and return the lab that has them all."""
    labs = [write_lab(repository, 1), write_lab(repository, COMMITS)]
    sides = {str(lab): functools.partial(pack_anew, lab) for lab in labs}
    first, whole = side_by_side(ROUNDS, **sides).values()
    each = f"{(whole - first) / (COMMITS - 1) * 1000:.0f} ms a further commit"
    row(f"{title}: time", f"{whole / first:.1f}x ({whole:.2f} s against {first:.2f} s), {each}")
    first, whole = (disk_use(f"{lab}.store") / 1e6 for lab in labs)
    each = f"{(whole - first) / (COMMITS - 1) * 1000:.0f} kB a further commit"
    row(f"{title}: store", f"{whole / first:.1f}x ({whole:.1f} MB against {first:.1f} MB), {each}")
    return labs[1]


def disk_use_in_flux(folder: Path) -> int:
    """`du` gives up when a folder vanishes under it, and `find` goes on."""
    found = subprocess.run(["find", folder, "-printf", "%i %b "], capture_output=True)
    words = found.stdout.split()
    # By inode, so that a folder that is renamed meanwhile counts once.
    return 512 * sum(map(int, dict(zip(words[::2], words[1::2], strict=True)).values()))


def evaluate(name: str) -> tuple[float, int]:
    """Return the seconds that an evaluation takes from an empty cache, and the cache's peak."""
    cache, peak, began = Path(f"{name}.cache").resolve(), 0, time.perf_counter()
    cache.mkdir()
    settings = {"TRVS_CACHE_DIR": str(cache), "TRVS_CACHE_LIMIT": str(CACHE_LIMIT)}
    argv = [TRVS, "eval", "commits", "--name", name, "-j", "2", "--json", *AGENT]
    with (
        open(f"{name}.json", "wb") as output,
        subprocess.Popen(
            argv, stdout=output, stderr=subprocess.DEVNULL, env=os.environ | settings
        ) as process,
    ):
        while process.poll() is None:
            peak = max(peak, disk_use_in_flux(cache))
            time.sleep(0.25)
    rewards = [each["reward"] for each in json.loads(Path(f"{name}.json").read_text())["episodes"]]
    assert rewards == [1] * COMMITS, rewards
    return time.perf_counter() - began, peak


def main() -> None:
    with workbench() as folder:
        sources = unpack_django(folder / "django")
        labs = [
            packing(
                f"Packing {COMMITS} commits over 1, {files:,} files, {changed} edited in each",
                write_history(f"{files}-{changed}", sources, files, changed),
            )
            for files, changed in ((FILES, CHANGED), (FILES, 10 * CHANGED), (FILES // 10, CHANGED))
        ]
        os.environ["TRVS_DIR"] = f"{folder}/{labs[0]}.store"
        took = seconds(TRVS, "pack", labs[0], "package")
        row("The first as a package", f"{disk_use('package') / 1e6:.1f} MB in {took:.1f} s")
        took = seconds(TRVS, "open-environment", "package", TRVS_DIR="stranger")
        row("Opening it in a new store", f"{disk_use('stranger') / 1e6:.1f} MB in {took:.1f} s")

        took, peak = evaluate("run")
        row(f"Evaluating the {COMMITS} commits, cache watched", f"{took:.0f} s")
        row("The cache's peak", f"{peak / 2**20:.0f} MiB", f"{CACHE_LIMIT >> 20} MiB")


if __name__ == "__main__":
    main()
