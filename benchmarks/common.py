"""What the benchmarks share: a scratch folder, the real `trvs` command, and the Django sources."""

import contextlib
import hashlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

TRVS = str(Path(sys.executable).with_name("trvs"))
DOWNLOADS = Path(tempfile.gettempdir(), "traaviis-benchmarks")

_DJANGO_SHA256 = "1a47f7a7a3d43ce64570d350e008d2949abe8c7e21737b351b6a1611277c6d89"

# Each episode writes a file that no other has written, so nothing is saved by deduplication.
AGENT_SCRIPT = 'read id < /proc/sys/kernel/random/uuid; echo "$id" > answer.txt'
AGENT = ("--agent", "sh", "-c", AGENT_SCRIPT)
TEST_SCRIPT = "test -s answer.txt"


@contextlib.contextmanager
def workbench(kept: str | None = None) -> Iterator[Path]:
    """Work in a new folder, or in one that is kept, with a store and a cache of its own."""
    if kept:
        os.makedirs(kept, exist_ok=True)
    place = contextlib.nullcontext(kept) if kept else tempfile.TemporaryDirectory("", "trvs-bench-")
    with place as folder, contextlib.chdir(folder):
        os.environ["TRVS_CACHE_DIR"] = f"{folder}/cache"
        os.environ["TRVS_DIR"] = f"{folder}/store"
        yield Path(folder)


def run(*argv: object, stdin: bytes | None = None, **settings: object) -> bytes:
    environment = os.environ | {name: str(value) for name, value in settings.items()}
    done = subprocess.run([*map(str, argv)], input=stdin, capture_output=True, env=environment)
    if done.returncode:
        sys.exit(f"{argv} exited {done.returncode}:\n{done.stderr.decode()[-2000:]}")
    return done.stdout


def seconds(*argv: object, stdin: bytes | None = None, **settings: object) -> float:
    began = time.perf_counter()
    run(*argv, stdin=stdin, **settings)
    return time.perf_counter() - began


def side_by_side(rounds: int, **sides: Callable[[], float]) -> dict[str, float]:
    """Return each side's median, taking turns so that the machine's moods hit all alike."""
    samples: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(rounds):
        for name, measure in sides.items():
            os.sync()
            samples[name].append(measure())
    return {name: statistics.median(values) for name, values in samples.items()}


def peak_megabytes(*argv: object) -> float:
    process = subprocess.Popen([*map(str, argv)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{argv} exited {process.returncode}")
    return usage.ru_maxrss / 1024


def disk_use(folder: str | Path) -> int:
    return int(run("du", "-s", "--block-size=1", folder).split()[0])


def django_archive() -> Path:
    """Return the Django 5.2 source distribution, downloading it on first use."""
    from traaviis.toolchains.pypi.index import Index

    DOWNLOADS.mkdir(exist_ok=True)
    archive = DOWNLOADS / "Django-5.2.tar.gz"
    if not archive.exists() or hashlib.sha256(archive.read_bytes()).hexdigest() != _DJANGO_SHA256:
        Index().download("django", _DJANGO_SHA256, DOWNLOADS)
    return archive


def unpack_django(destination: Path) -> Path:
    destination.mkdir()
    run("tar", "xf", django_archive(), "--no-same-owner", "--strip-components=1", "-C", destination)
    return destination


def three_files(destination: Path) -> Path:
    destination.mkdir()
    for name in ("a.txt", "b.txt", "c.txt"):
        (destination / name).write_text(f"{name}\n")
    return destination


def write_lab(name: str, subject: Path, tasks: int = 1) -> Path:
    lab = Path(f"{name}-lab")
    lab.mkdir()
    lines = [f'name = "{name}"', "[defaults]", f'subject = "{subject.resolve()}"']
    lines += [f'test = [{{ run = ["sh", "-c", "{TEST_SCRIPT}"], baseline = [1] }}]']
    for number in range(tasks):
        lines += ["[[task]]", f'name = "task-{number}"', f'objective = "Answer {number}."']
    (lab / "env.toml").write_text("\n".join(lines))
    return lab


def row(measure: str, result: str, target: str = "") -> None:
    print(f"| {measure} | {result} | {target} |", flush=True)
