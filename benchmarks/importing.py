"""Import a history made of one project's successive releases, and check every task.

usage: python benchmarks/importing.py

Each source distribution of sqlparse becomes one commit. They are downloaded by hash and stay under
their own licence. An agent then searches each workspace for anything of a later commit.
"""

import json
import os
import sys
import time
import tomllib
from pathlib import Path

from common import DOWNLOADS, TRVS, row, run, seconds, workbench

from traaviis.objects import files
from traaviis.toolchains.pypi.index import Index

RELEASES = {
    "0.2.0": "7fac8d39ac543499b191be19e811ff275f2df0d45c4ba5fc24850aa883ac2060",
    "0.2.1": "1c98a2bdffe67f1bb817b72a7ba4d38be592e0f07c5acea4adebcec12c4377d1",
    "0.2.2": "d446296b2c26f9466860dd85fa32480bec523ab96bda8879262c38e8e8fbba21",
    "0.2.3": "becd7cc7cebbdf311de8ceedfcf2bd2403297024418801947f8c953025beeff8",
    "0.2.4": "ce028444cfab83be538752a2ffdb56bc417b7784ff35bb9a3062413717807dec",
    "0.3.0": "7c3dca29c022744e95b547e867cee89f4fce4373f3549ccd8797d8eb52cdb873",
    "0.3.1": "e162203737712307dfe78860cc56c8da8a852ab2ee33750e33aeadf38d12c548",
    "0.4.0": "d59e473424ae7470778fa4dd0dd7bb666ff324f0a6106c29deb5946ea5367f04",
    "0.4.1": "0f91fd2e829c44362cbcfab3e9ae12e22badaa8a29ad5ff599f9ec109f0454e8",
    "0.4.2": "0c00730c74263a94e5a9919ade150dfc3b19c574389985446148402998287dae",
    "0.4.3": "69ca804846bb114d2ec380e4360a8a340db83f0ccf3afceeb1404df028f57268",
    "0.4.4": "d446183e84b8349fa3061f0fe7f06ca94ba65b426946ffebe6e3e8295332420c",
    "0.5.0": "714d0a4932c059d16189f58ef5411ec2287a4360f17cdd0edd2d09d4c5087c93",
    "0.5.1": "bb6b4df465655ef332548e24f08e205afc81b9ab86cb1c45657a7ff173a3a00e",
    "0.5.2": "9e37b35e16d1cc652a2545f0997c1deb23ea28fa1f3eefe609eee3063c3b105f",
    "0.5.3": "09f67787f56a0b16ecdbde1bfc7f5d9c3371ca683cfeaa8e6ff60b4807ec9272",
}

# It prints every object that git can find, reachable or not, and the git name of every file.
SEARCHER = """
git cat-file --batch-all-objects --batch-check='%(objectname)'
find . -path ./.git -prune -o -type f -print | git hash-object --no-filters --stdin-paths
git -C "$0" rev-list --all --objects --no-object-names
"""

IMPORT = (TRVS, "import", "git", "project", "--into", "lab", "--json")
TESTS = ("--requirement", "pytest==8.3.5", "--", "python", "-m", "pytest", "-q", "tests")


def git(*arguments: object) -> list[str]:
    identity = ("-c", "user.name=releases", "-c", "user.email=releases@traaviis.invalid")
    printed = run("git", "-C", "project", *identity, *arguments, GIT_CONFIG_GLOBAL=os.devnull)
    return printed.decode().split()


def build_history(project: Path) -> None:
    DOWNLOADS.mkdir(exist_ok=True)
    project.mkdir()
    git("init", "-q")
    for version, digest in RELEASES.items():
        archive = DOWNLOADS / f"sqlparse-{version}.tar.gz"
        if not archive.exists():
            Index().download("sqlparse", digest, DOWNLOADS)
        for place in project.iterdir():
            if place.name != ".git":
                files.remove(place)
        run("tar", "xmf", archive, "--no-same-owner", "--strip-components=1", "-C", project)
        git("add", "-Af")
        git("commit", "-qm", f"Make the changes of release {version}")


def objects_of(*revisions: str) -> set[str]:
    return set(git("rev-list", "--objects", "--no-object-names", *revisions))


def search_workspaces(project: Path) -> tuple[int, int]:
    """Return how many objects the agents saw in all, and how many of those came later."""
    tasks = tomllib.loads(Path("lab/env.toml").read_text())["task"]
    parents = {task["name"]: task["subject"]["rev"] for task in tasks}
    agent = ("--agent", "sh", "-c", SEARCHER, project)
    evaluation = json.loads(run(TRVS, "eval", "lab", "--json", *agent))
    seen = later = 0
    for episode in evaluation["episodes"]:
        receipt = json.loads(run(TRVS, "cat-object", episode["episode_id"]))
        [event] = json.loads(run(TRVS, "cat-object", receipt["trace_id"]))["events"]
        found = set(run(TRVS, "cat-object", event["stdout_digest"]).decode().split())
        parent = parents[episode["name"]]
        if not found >= objects_of(f"{parent}^{{tree}}"):
            sys.exit(f"the search of {episode['name']} missed objects that are there")
        seen += len(found)
        later += len(found & (objects_of("HEAD") - objects_of(parent)))
    return seen, later


def main() -> None:
    with workbench() as folder:
        build_history(folder / "project")
        began = time.perf_counter()
        imported = json.loads(run(*IMPORT, *TESTS))
        first, again = time.perf_counter() - began, seconds(*IMPORT, *TESTS)
        tasks = len(imported["tasks"])
        row(f"Tasks from {len(RELEASES)} releases of sqlparse", str(tasks))
        for name, reason in imported["left_out"].items():
            row(f"Left out: {name}", reason)
        row("env.toml", f"{len(Path('lab/env.toml').read_text().splitlines())} lines")
        run(TRVS, "pack", "lab")
        # A task that fails makes `check` exit 1, which ends the benchmark.
        checking = seconds(TRVS, "check", "lab")
        row("Tasks that pass `trvs check`", f"{tasks} of {tasks}", "all")
        row("Import against check", f"{first:.1f} s / {checking:.1f} s = {first / checking:.2f}")
        row("The same import again", f"{again:.1f} s")
        seen, later = search_workspaces(folder / "project")
        row("Objects of later commits in workspaces", f"{later} of {seen} seen", "0")
        if later:
            sys.exit(1)


if __name__ == "__main__":
    main()
