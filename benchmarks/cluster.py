"""Ray, on three nodes on loopback: the same ids, what crosses to a node, and the driver's costs."""

import itertools
import json
import resource
import sys
import time
from pathlib import Path

from common import AGENT_SCRIPT, TRVS, row, run, three_files, unpack_django, workbench, write_lab

import traaviis
from traaviis.runs.evaluating import Progress

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT / "tests"))
AGENT = traaviis.Agent(["sh", "-c", AGENT_SCRIPT])
EPISODES = 10_000


class Gauge(Progress):
    """Reads this process's CPU time and memory as episodes finish."""

    def __init__(self) -> None:
        self.count = itertools.count(1)
        self.readings: dict[int, tuple[float, float]] = {}

    def finished(self, record: object) -> None:
        if (done := next(self.count)) % 1000 == 0:
            # Less the mapped files, such as the store, which the kernel may drop at any time.
            _, resident, mapped, *_ = map(int, Path("/proc/self/statm").read_text().split())
            pages = resident - mapped
            self.readings[done] = time.process_time(), pages * resource.getpagesize() / 1e6


def corpus(address: str) -> None:
    run(sys.executable, ROOT / "examples/corpus/build.py", "corpus")
    run(TRVS, "pack", "corpus")
    runs = (
        json.loads(run(TRVS, "eval", "repairs", *where, "--agent", "python3", "corpus/fixer.py"))
        for where in ([], ["--ray", address])
    )
    local, pooled = ([each["episode_id"] for each in one["episodes"]] for one in runs)
    same = sum(a == b for a, b in zip(local, pooled, strict=True))
    row(
        "Episodes of the corpus with the same id as a local run's", f"{same} of {len(local)}", "all"
    )


def main() -> None:
    from loopback_cluster import loopback_cluster

    with workbench() as folder, loopback_cluster() as nodes:
        for _ in range(3):
            nodes.add()
        corpus(nodes.address)
        run(TRVS, "pack", write_lab("django", unpack_django(folder / "django"), tasks=5))
        run(TRVS, "pack", write_lab("small", three_files(folder / "small"), tasks=500))
        with (
            traaviis.Store() as store,
            traaviis.RayPool(nodes.address) as pool,
            traaviis.Harness(store, pool=pool) as harness,
        ):
            for repeat in (6, 60):
                pool.sent.clear()
                traaviis.evaluate(harness, "django", AGENT, repeat=repeat)
                sent = ", ".join(f"{size / 1e6:.2f} MB" for size in pool.sent.values()) or "nothing"
                row(f"Sent to the nodes for {5 * repeat} episodes on Django", sent, "it once each")
            traaviis.evaluate(
                harness, "small", AGENT, repeat=EPISODES // 500, progress=(g := Gauge())
            )
    (began, early), (ended, late) = g.readings[1000], g.readings[EPISODES]
    cost = (ended - began) / (EPISODES - 1000)
    row(
        "The driver's memory after 10,000 episodes and 1,000",
        f"{late:.0f} MB, {early:.0f} MB",
        "flat",
    )
    row(
        "The driver's CPU for an episode",
        f"{cost * 1000:.1f} ms, so {60 / cost:,.0f} workers",
        "5,000",
    )


if __name__ == "__main__":
    main()
