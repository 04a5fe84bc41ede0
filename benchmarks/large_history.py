"""Many tasks and a long history. usage: large_history.py [SCALE]

At scale 1 there are 5,000 tasks, each with a hidden folder and a solution, and an evaluation of
100,000 attempts. No sandbox makes that history: the kernel scores two ready-made attempts at each
task by the `patch` signal, and each of those episodes is kept ten times, with notes of its own.

Times are CPU seconds, children included. A floor is `trvs --version` and the bare work.
"""

import functools
import json
import resource
import subprocess
import sys
import time
import tomllib
from collections.abc import Callable
from pathlib import Path

from common import AGENT, TEST_SCRIPT, TRVS, row, run, three_files, workbench
from msgspec import structs, to_builtins

import traaviis
from traaviis.kernel.protocol import Attempt
from traaviis.objects import refs
from traaviis.objects.documents import FileEntry
from traaviis.objects.links import as_root, closure
from traaviis.runs.keeping import OpenEvaluation
from traaviis.runs.records import Header, Record, Slot, read_header
from traaviis.substrates.repository.attempts import patch_document

TASKS, REPEAT, FEW = 5000, 20, 5

# A title, the work, and the parts of its floor.
Measure = tuple[str, Callable[[], object], str]


def cpu(work: Callable[..., object], *arguments: object) -> float:
    def used() -> float:
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    began = used()
    work(*arguments)
    return used() - began


def until_it_says(word: str, *argv: object) -> None:
    """Run a command until a line holds the word."""
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([TRVS, *map(str, argv)], text=True, **streams) as process:
        said = any(word in line for line in process.stdout)
        process.terminate()
        process.communicate()
    assert said, argv


def write_labs(tasks: int) -> None:
    """Write `lab`, scored by tests, and `quick`: the same tasks, scored with no sandbox."""
    Path("lab").mkdir()
    three_files(Path("lab/subject"))
    tables, predictions = [], []
    for number in range(tasks):
        for role, file in (("hidden", "expected.txt"), ("solutions", "answer.txt")):
            Path(f"lab/{role}/{number}").mkdir(parents=True)
            Path(f"lab/{role}/{number}/{file}").write_text(f"{role} {number}\n")
        tables += ["[[task]]", f'name = "task-{number}"', f'objective = "Answer {number}."']
        tables += [f'hidden = "hidden/{number}"', f'solution = "solutions/{number}"']
        diff = f"--- /dev/null\n+++ b/answer.txt\n@@ -0,0 +1 @@\n+{number}\n"
        predictions.append(json.dumps({"instance_id": f"task-{number}", "model_patch": diff}))
    test = f'test = [{{ run = ["sh", "-c", "{TEST_SCRIPT}"], baseline = [1] }}]'
    scoring = {"env": ("lab", test), "quick": ("quick", "reward = { patch = 1 }")}
    for file, (name, line) in scoring.items():
        head = [f'name = "{name}"', "[defaults]", 'subject = "subject"', line]
        Path(f"lab/{file}.toml").write_text("\n".join([*head, *tables]))
    Path("predictions.jsonl").write_text("\n".join(predictions))


def score_twice(harness: traaviis.Harness, names: dict[str, str]) -> dict[str, list[Record]]:
    """Return for each task the records of an attempt that fails and of one that passes."""
    kernel, records = harness.kernel(names), {task: [] for task in names}
    with harness.store.batch() as batch:
        for task, name in names.items():
            said = batch.put(f"working on {name}\n".encode())
            event = {"command": ["agent"], "exit_code": 0, "stdout_digest": said}
            trace = {"trace_version": "residency.trace.v1", "events": [event]}
            trace_id = batch.put_document("trace", trace)
            change = patch_document({"answer.txt": FileEntry("0644", said)})
            for patch_id in (None, batch.put_document("patch", change)):
                attempt = Attempt(task_id=task, trace_id=trace_id, outputs={"patch_id": patch_id})
                session = kernel.start(task)
                episode = kernel.finalize(session, attempt, batch)
                kernel.close(session)
                records[task].append(Record.of(Slot(task, name, 1), episode))
    return records


def write_history() -> None:
    """Keep `long` and `other`, of REPEAT attempts at each task, and `short`, of one."""
    run(TRVS, "pack", "lab/quick.toml")
    with traaviis.Store() as store, traaviis.Harness(store) as harness:
        quick = traaviis.open_environment(store, "quick")
        scored = score_twice(harness, quick.task_names())
        for name, repeat, period in (("long", REPEAT, 2), ("other", REPEAT, 3), ("short", 1, 1)):
            header = begun_header(store, name, repeat)
            with OpenEvaluation.begin(store, header, name) as kept, store.batch() as batch:
                for number, (task, (failed, passed)) in enumerate(scored.items()):
                    for attempt in range(1, repeat + 1):
                        chosen = failed if (number + attempt) % period else passed
                        record = structs.replace(chosen, attempt=attempt, seconds={"agent": period})
                        note = batch.put_json(to_builtins(record))
                        refs.attach(batch, kept.ref, record.slot.label, note, record.episode_id)
                        kept.records[task, attempt] = record
                batch.commit()
                kept.seal(harness.registry.runtime_context())


def begun_header(store: traaviis.Store, name: str, repeat: int) -> Header:
    """Return the header that `trvs eval` writes, so that it can resume this history."""
    begun = f"begun-{name}"
    until_it_says("to run", "eval", "quick", "--name", begun, "--repeat", repeat, *AGENT)
    return read_header(store, f"evals/{begun}")


def many_tasks() -> list[Measure]:
    def start(word: str, *argv: str) -> Callable[[], None]:
        return lambda: until_it_says(word, *argv)

    return [
        ("pack", trvs("pack", "lab"), "git"),
        ("pack DEST", trvs("pack", "lab", "package"), "git, copy"),
        ("open-environment NAME", trvs("open-environment", "lab"), "manifest"),
        ("open-environment PACKAGE", trvs("open-environment", "package"), "read package"),
        ("show ENV", trvs("show", "lab"), "manifest"),
        ("check, to its first verdict", start("ok", "check", "lab"), "tasks"),
        ("eval, to its first episode", start("to run", "eval", "lab", *AGENT), "tasks"),
        ("eval-one", trvs("eval-one", "lab/task-1", *AGENT), "manifest"),
        (
            "grade, to its first episode",
            start("to run", "grade", "lab", "--predictions", "predictions.jsonl"),
            "tasks",
        ),
    ]


def long_history() -> list[Measure]:
    resume = ("eval", "quick", "--name", "long", "--repeat", REPEAT, "--resume", *AGENT)
    return [
        ("log", trvs("log"), "nothing"),
        ("show EVALUATION", trvs("show", "long"), "nothing"),
        ("show EVALUATION --json", trvs("show", "long", "--json"), "records"),
        ("report .md", trvs("report", "long", "--output", "r.md"), "records"),
        ("report .csv", trvs("report", "long", "--output", "r.csv"), "records, attempts"),
        ("report .html", trvs("report", "long", "--output", "r.html"), "records, attempts"),
        ("report .jsonl", trvs("report", "long", "--output", "r.jsonl"), "records"),
        ("compare", trvs("compare", "long", "other"), "index, index"),
        ("eval --resume, nothing left", trvs(*resume), "records, index"),
        ("archive", trvs("archive", "long", "long.trvs"), "records, episodes, index"),
        ("verify-eval", trvs("verify-eval", "long"), "records, episodes, index, scoring"),
        ("rescore, one attempt a task", trvs("rescore", "short"), "scoring"),
    ]


def verbs(store: traaviis.Store) -> list[Measure]:
    """The Python verbs where a command's start or its printing is much of its time."""
    calls = [
        ("open_environment", (store, "lab"), "manifest"),
        ("show", (store, "lab"), "manifest"),
        ("compare", ("long", "other", store), "index, index"),
        ("write_report", (store, "long", "r.md"), "records"),
    ]
    return [
        (f"traaviis.{name}()", functools.partial(getattr(traaviis, name), *arguments), parts)
        for name, arguments, parts in calls
    ]


def trvs(*argv: object) -> Callable[[], object]:
    return lambda: run(TRVS, *argv)


def floors(store: traaviis.Store) -> dict[str, Callable[[], object]]:
    """The bare work. Reads of the store are checked, and each document is parsed once."""

    def environment(name: str) -> dict:
        return store.document(refs.read(store, f"envs/{name}"))

    def index() -> dict:
        return store.document(refs.read(store, "evals/long"))

    def git() -> None:
        tomllib.loads(Path("lab/env.toml").read_text())
        run("git", "init", "--bare", "--quiet", "peer.git")
        run("git", "--git-dir=peer.git", "--work-tree=lab", "add", "-A")

    def episodes() -> None:
        for oid in closure(store, [as_root(refs.read(store, "evals/long"))]):
            store.read(oid)

    def attempts() -> None:
        """A report opens each attempt's episode, whether or not another has the same."""
        for entry in index()["episodes"]:
            receipt = store.document(entry["episode_id"])
            for oid in filter(None, [receipt["trace_id"], *receipt["outputs"].values()]):
                store.document(oid)

    def scoring() -> None:
        with traaviis.Harness(store) as harness:
            score_twice(harness, traaviis.open_environment(store, "quick").task_names())

    return {
        "nothing": lambda: None,
        "git": git,
        "copy": lambda: run("cp", "-r", "package", "copy"),
        "read package": lambda: run("sh", "-c", "find package -type f | xargs sha256sum"),
        "manifest": lambda: environment("lab"),
        "tasks": lambda: [store.document(task["task_id"]) for task in environment("lab")["tasks"]],
        "index": index,
        "records": lambda: [*map(store.document, refs.notes(store, "evals/long").values())],
        "episodes": episodes,
        "attempts": attempts,
        "scoring": scoring,
    }


def measure(commands: list[Measure], size: str, *, started: bool = False) -> None:
    start, known = 0 if started else cpu(run, TRVS, "--version"), {}
    for title, command, parts in commands:
        took = cpu(command)
        with traaviis.Store() as store:
            for part in set(parts.split(", ")) - known.keys():
                known[part] = cpu(floors(store)[part])
        floor = start + sum(known[part] for part in parts.split(", "))
        shown = f"{took / floor:.1f}x ({took:.3g} s against {floor:.3g} s)"
        row(f"`{title}`, {size}", shown, f"floor: {parts}")


def main() -> None:
    scale = float(sys.argv[1]) if sys.argv[1:] else 1
    for tasks in (FEW, max(FEW, round(TASKS * scale))):
        with workbench():
            write_labs(tasks)
            measure(many_tasks(), f"{tasks:,} tasks")
            write_history()
            measure(long_history(), f"{tasks * REPEAT:,} episodes")
            with traaviis.Store() as store:
                measure(verbs(store), f"{tasks:,} tasks", started=True)


if __name__ == "__main__":
    main()
