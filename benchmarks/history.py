"""A long history: `log` and `show` at 10 and at 10,000 episodes, and the larger one's report."""

import functools
import json
import shutil
import statistics
import sys
import time
from pathlib import Path

from common import AGENT, TRVS, row, run, seconds, side_by_side, three_files, workbench, write_lab
from playwright.sync_api import sync_playwright

FEW, MANY = 10, 10_000
ROUNDS = 15
FLAGS = [
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync",
]  # fmt: skip

# A task queued from an animation frame runs once that frame is laid out and painted.
PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
FILTER = f"""async (text) => {{
    const field = document.getElementById("text"), began = performance.now();
    field.value = text;
    field.dispatchEvent(new Event("input"));
    await {PAINTED};
    return (performance.now() - began) / 1000;
}}"""


def fill(subject: Path, episodes: int) -> str:
    """Make a store with one evaluation of this many tasks, and return an episode's id."""
    name, store = f"of-{episodes}", f"store-{episodes}"
    run(TRVS, "pack", write_lab(name, subject, episodes), TRVS_DIR=store)
    index = json.loads(run(TRVS, "eval", name, "--name", "run", *AGENT, TRVS_DIR=store))
    return str(index["episodes"][episodes // 2]["episode_id"])


def compare(title: str, arguments: dict[int, list[str]]) -> None:
    sides = {
        str(size): functools.partial(seconds, TRVS, *argv, TRVS_DIR=f"store-{size}")
        for size, argv in arguments.items()
    }
    few, many = side_by_side(ROUNDS, **sides).values()
    times = f"{many * 1000:.0f} ms against {few * 1000:.0f} ms"
    row(f"`{title}`, {MANY:,} episodes over {FEW}", f"{many / few:.2f}x ({times})", "1.5x")


def in_chromium(program: str, report: Path) -> tuple[float, float]:
    """Return the median seconds to open the report and to filter it, each until it is painted."""
    opening, filtering = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=FLAGS)
        for _ in range(5):
            with browser.new_page() as page:
                began = time.perf_counter()
                page.goto(report.as_uri())
                page.evaluate(PAINTED)
                opening.append(time.perf_counter() - began)
                assert f"{MANY:,} attempts" in page.inner_text("#count")
                filtering += [page.evaluate(FILTER, text) for text in ("task", "task-7", "77")]
                assert f"{MANY:,} attempts" not in page.inner_text("#count")
    return statistics.median(opening), statistics.median(filtering)


def main() -> None:
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        sys.exit("chromium is not on PATH; run `scripts/setup bench`")
    with workbench() as folder:
        subject = three_files(folder / "subject")
        episodes = {size: fill(subject, size) for size in (FEW, MANY)}
        compare("log", {size: ["log"] for size in episodes})
        compare("show EPISODE", {size: ["show", episodes[size]] for size in episodes})
        compare("show EVALUATION", {size: ["show", "run"] for size in episodes})

        report = folder / "report.html"
        built = seconds(TRVS, "report", "run", "--output", report, TRVS_DIR=f"store-{MANY}")
        row(f"Building the report of {MANY:,} episodes", f"{built:.1f} s")
        row("Its size", f"{report.stat().st_size / 1e6:.1f} MB")
        opening, filtering = in_chromium(program, report)
        row("Opening it in Chromium", f"{opening * 1000:.0f} ms")
        row("Applying a filter", f"{filtering * 1000:.0f} ms")


if __name__ == "__main__":
    main()
