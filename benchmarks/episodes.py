"""The main job beside Inspect AI and git. Run it with `scripts/bench episodes`."""

import functools
import json
import os
import shutil
import sys
import time
from pathlib import Path

from common import (
    AGENT,
    AGENT_SCRIPT,
    TEST_SCRIPT,
    TRVS,
    disk_use,
    django_archive,
    peak_megabytes,
    row,
    run,
    seconds,
    side_by_side,
    three_files,
    unpack_django,
    workbench,
    write_lab,
)

EPISODES = 1000
ROUNDS = 3
PEER = Path(__file__).resolve().with_name("inspect_peer.py")


def our_episode(name: str, count: int = EPISODES) -> float:
    """The whole command, start-up included, over its episodes."""
    began = time.perf_counter()
    printed = run(TRVS, "eval", name, "--repeat", count, *AGENT)
    elapsed = time.perf_counter() - began
    entries = json.loads(printed)["episodes"]
    assert len({entry["episode_id"] for entry in entries if entry["reward"] == 1}) == count
    return elapsed / count


def their_episode(subject: Path, count: int, at_a_time: int) -> float:
    printed = run(sys.executable, PEER, count, at_a_time, subject, AGENT_SCRIPT, TEST_SCRIPT)
    return float(printed.split()[-1]) / count


def bare_episode() -> float:
    """The floor: two empty sandboxes, on every core, with nothing read, scored or kept."""
    system = " ".join(f"--ro-bind-try {each} {each}" for each in ("/usr", "/bin", "/lib", "/lib64"))
    launch = f"bwrap --unshare-all {system} --proc /proc --dev /dev /bin/sh -c :"
    cores, count = len(os.sched_getaffinity(0)), 400
    loop = f"(for _ in $(seq {2 * count}); do {launch}; done) & "
    return seconds("sh", "-c", loop * cores + "wait") / (count * cores)


def first_episode(lab: Path, name: str) -> float:
    empty = {"TRVS_DIR": f"first-{name}/store", "TRVS_CACHE_DIR": f"first-{name}/cache"}
    shutil.rmtree(f"first-{name}", ignore_errors=True)
    return seconds(TRVS, "pack", lab, **empty) + seconds(TRVS, "eval", name, *AGENT, **empty)


def our_snapshot(django: Path) -> float:
    shutil.rmtree("fresh-store", ignore_errors=True)
    return seconds(TRVS, "write-snapshot", django, TRVS_DIR="fresh-store")


def git_snapshot(django: Path) -> float:
    shutil.rmtree("fresh.git", ignore_errors=True)
    run("git", "init", "--quiet", "--bare", "fresh.git")
    places = {"GIT_DIR": Path("fresh.git").resolve(), "GIT_WORK_TREE": django}
    return seconds("sh", "-c", f"cd {django} && git add -A && git write-tree", **places)


def memory_to_pack_two_gigabytes() -> float:
    subject = Path("large")
    subject.mkdir()
    with (subject / "weights.bin").open("wb") as file:
        for _ in range(2048):
            file.write(os.urandom(1 << 20))
    return peak_megabytes(TRVS, "pack", write_lab("large", subject), "large-pkg")


def main() -> None:
    with workbench() as folder:
        small, django = three_files(folder / "small"), unpack_django(folder / "django")
        labs = {"small": write_lab("small", small), "django": write_lab("django", django)}
        for name, lab in labs.items():
            run(TRVS, "pack", lab)
            our_episode(name, 2)

        cores = len(os.sched_getaffinity(0))
        cost = side_by_side(
            ROUNDS,
            small=functools.partial(our_episode, "small"),
            django=functools.partial(our_episode, "django"),
            floor=bare_episode,
            narrow=functools.partial(their_episode, small, 500, cores),
            wide=functools.partial(their_episode, small, 500, 8 * cores),
            their_django=functools.partial(their_episode, django_archive(), 12, cores),
        )
        theirs = {"small": min(cost["narrow"], cost["wide"]), "django": cost["their_django"]}
        for name, title, target in (("small", "3 files", "2x"), ("django", "Django", "50x")):
            times = f"{cost[name] * 1000:.1f} ms against {theirs[name] * 1000:.1f} ms"
            ratio = theirs[name] / cost[name]
            row(f"Episodes a second over Inspect's, {title}", f"{ratio:.1f}x ({times})", target)
        row(
            "Cost of an episode, Django over 3 files",
            f"{cost['django'] / cost['small']:.2f}x",
            "1.3x",
        )

        times = f"{cost['small'] * 1000:.1f} ms against {cost['floor'] * 1000:.1f} ms"
        row(
            "Cost of an episode over two bare launches",
            f"{cost['small'] / cost['floor']:.2f}x ({times})",
        )

        before = disk_use("store")
        our_episode("django")
        growth = (disk_use("store") - before) / EPISODES
        row("Store growth an episode, Django", f"{growth / 1000:.1f} KB", "8 KB")

        frozen = side_by_side(
            5, ours=lambda: our_snapshot(django), git=lambda: git_snapshot(django)
        )
        times = f"{frozen['ours']:.2f} s against {frozen['git']:.2f} s"
        row(
            "`write-snapshot` of Django over git",
            f"{frozen['git'] / frozen['ours']:.1f}x ({times})",
            "3x",
        )

        for name, title in (("small", "3 files"), ("django", "Django")):
            [first] = side_by_side(
                ROUNDS, first=functools.partial(first_episode, labs[name], name)
            ).values()
            row(f"`pack` and a first episode, empty store and cache, {title}", f"{first:.2f} s")
        row("Peak memory to pack a 2 GB file", f"{memory_to_pack_two_gigabytes():.0f} MB", "200 MB")


if __name__ == "__main__":
    main()
