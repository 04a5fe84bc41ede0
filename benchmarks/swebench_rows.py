"""Real SWE-bench rows: the time to a first score, the disk, and warm grading over the bare tests.

usage: python swebench_rows.py ROWS PREDICTIONS [VERDICTS] [--keep FOLDER]

VERDICTS is the official harness's summary of those predictions. With `--keep`, the work stays in a
folder, and a second run skips what is there.
"""

import argparse
import contextlib
import json
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import TRVS, row, run, seconds, workbench

from traaviis import Store
from traaviis.adapters.swebench.records import read_predictions
from traaviis.kernel.protocol import Task
from traaviis.objects.refusal import CandidateFault
from traaviis.objects.store import Transaction
from traaviis.runs.harness import Harness
from traaviis.sandbox.launch import Launch
from traaviis.substrates.repository.observations import Trial, trial_workspace
from traaviis.substrates.repository.patches import apply_diff
from traaviis.substrates.repository.runners.probing import Orders

MIB = 1 << 20


def bare_seconds(tasks: dict[str, str], predictions: Path) -> float:
    """Time the test commands alone, on patched trees with warm bytecode, with no probe."""
    diffs = {each.instance_id: each.diff for each in read_predictions(predictions)}
    total = 0.0
    with Store() as store, Harness(store, jobs=1) as harness:
        for name in tasks.keys() & diffs.keys():
            prepared = harness.repositories.prepared_tasks.of(Task.load(store, tasks[name]))
            [command], toolchain = prepared.plan.commands, prepared.toolchain
            hidden = {path: prepared.imposed.entry(path) for path in prepared.imposed.paths}
            variables = prepared.preferring_the_workspace(prepared.plan.run_policy.environment)
            argv = [*toolchain.commands[command.tool], *command.args]
            with contextlib.suppress(CandidateFault):
                transaction = Transaction(store)
                change = (
                    diffs[name].strip() and apply_diff(prepared, diffs[name], transaction).changes
                )
                if not change:
                    continue
                with trial_workspace(prepared, Trial(change, Orders(), transaction), hidden) as (
                    here,
                    _,
                ):
                    variables |= {"PATH": toolchain.path, "PYTHONHASHSEED": "0"}
                    began = time.perf_counter()
                    harness.sandbox.run(
                        Launch(argv, 1800, variables, here, mounts=toolchain.mounts, keep_tail=True)
                    )
                    total += time.perf_counter() - began
    return total


def disk(*patterns: str) -> float:
    """A file with several links counts once."""
    places = [place for pattern in patterns for place in Path().glob(pattern)]
    return int(run("du", "-scD", "--block-size=1", *places).split()[-2]) / MIB


def first_score(rows: Path, predictions: Path) -> float:
    with workbench():
        importing = seconds(TRVS, "import", "swebench", rows, "--into=lab", "--limit=1")
        return (
            importing
            + seconds(TRVS, "pack", "lab")
            + seconds(TRVS, "grade", "lab", "--predictions", predictions)
        )


def measure(rows: Path, predictions: Path, verdicts: Path | None) -> None:
    imported = json.loads(run(TRVS, "import", "swebench", rows, "--into=lab", "--json"))
    tasks = json.loads(run(TRVS, "pack", "lab", "--json"))["tasks"]
    row("Rows imported", f"{len(tasks)} of {len(tasks) + len(imported['left_out'])}")
    grade = (TRVS, "grade", "lab", "--predictions", predictions, "--summary=summary.json")
    if not Path("summary.json").exists():
        row("The first grading", f"{seconds(*grade):.0f} s")
    # At the same time, on a core each, so that the machine's moods hit both alike.
    with ThreadPoolExecutor() as pool:
        grading = pool.submit(seconds, *grade, "--jobs=1")
        bare, warm = bare_seconds(tasks, predictions), grading.result()
    row(
        "Warm grading over the bare test commands",
        f"{warm / bare:.2f}x ({warm:.0f} s against {bare:.0f} s)",
        "at most 1.15x",
    )
    if verdicts:
        ours, theirs = (
            {*json.loads(file.read_text())["resolved_ids"]}
            for file in (Path("summary.json"), verdicts)
        )
        differing = sorted((ours ^ theirs) & tasks.keys())
        row(
            "Verdicts that differ from the official ones",
            f"{len(differing)} of {len(tasks)} {differing}",
        )
    with Store() as store:
        environments = len({store.document(task_id)["lock"] for task_id in tasks.values()})
    stored, toolchains = disk("store"), disk("cache/shared", "cache/entries/toolchain-*")
    per_task = disk("cache/entries/checkout-*", "cache/entries/setup-*", "cache/entries/bytecode-*")
    row(f"The store, for {environments} environments", f"{stored:.0f} MiB")
    row("Their toolchains in the cache", f"{toolchains:.0f} MiB")
    row("Checkouts and builds in the cache", f"{per_task:.0f} MiB")
    subjects = disk_of_subjects()
    each = (stored - subjects + toolchains) / environments
    row(
        "Each environment; each task in the store",
        f"{each:.0f} MiB; {subjects / len(tasks):.1f} MiB",
    )
    in_use = (2 * len(os.sched_getaffinity(0)) + 2) * per_task / len(tasks)
    projected = 80 * each + 500 * subjects / len(tasks) + in_use
    row("Projected to 500 tasks in 80 environments", f"{projected / 1024:.1f} GiB", "10 GiB")


def disk_of_subjects() -> float:
    """Pack the same tasks into a store that has no toolchain."""
    with tempfile.TemporaryDirectory(dir=".") as folder:
        run(TRVS, "pack", "lab", TRVS_DIR=f"{folder}/store")
        return disk(f"{Path(folder).name}/store")


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    for name in ("rows", "predictions"):
        parser.add_argument(name, type=os.path.abspath)
    parser.add_argument("verdicts", type=os.path.abspath, nargs="?")
    parser.add_argument("--keep", type=os.path.abspath)
    given = parser.parse_args()
    rows, predictions = Path(given.rows), Path(given.predictions)
    row(
        "The first row's score, from an empty store and cache",
        f"{first_score(rows, predictions):.0f} s",
    )
    with workbench(given.keep):
        measure(rows, predictions, given.verdicts and Path(given.verdicts))


if __name__ == "__main__":
    main()
