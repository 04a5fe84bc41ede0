"""Driving the real `trvs` command in a folder of its own."""

import contextlib
import fcntl
import io
import json
import os
import subprocess
import sys
import time
import zipfile
from pathlib import Path

TRVS = str(Path(sys.executable).with_name("trvs"))
ROOT = Path(__file__).parent.parent
VECTORS = Path(__file__).with_name("vectors")

BROKEN = "def add(a, b):\n    return a - b\n"
FIXED = "def add(a, b):\n    return a + b\n"
FIX = "sed -i 's/a - b/a + b/' calc.py"

# A task that needs nothing but `sh`: the answer must say yes.
SHELL_TASK = """
[[task]]
name = "{name}"
objective = "{name}"
splits = ["test"]
{extra}
[[task.test]]
run = ["sh", "-c", "grep -q yes answer.txt"]
baseline = [1]
"""
ANSWER = "echo yes > answer.txt"

PYTEST_ENV = """
[[task]]
name = "add"
objective = "Make add() add."
subject = "repo"
hidden = "hidden"
solution = "solution"
requirements = ["pytest==8.3.5"]
{task}
[[task.test]]
run = {run}
{test}
"""


def write(root, files):
    for path, content in files.items():
        place = Path(root, path)
        place.parent.mkdir(parents=True, exist_ok=True)
        place.write_bytes(content if isinstance(content, bytes) else content.encode())


def wheel(name, files, requires=(), version="1.0", readme=""):
    info = f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
    members = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}\n{readme}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    members[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*members, f"{info}/RECORD"])
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for path, text in members.items():
            archive.writestr(path, text)
    return data.getvalue()


def read_tree(root):
    """Return each file's bytes and executable bit, and each link's target."""
    return {
        str(place.relative_to(root)): os.readlink(place)
        if place.is_symlink()
        else (place.read_bytes(), bool(place.stat().st_mode & 0o100))
        for place in Path(root).rglob("*")
        if place.is_symlink() or place.is_file()
    }


def edit_json(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


def processes_named(word):
    found = []
    for place in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            argv = place.read_bytes().split(b"\0")
        except OSError:
            continue
        if argv[:2] == [b"sleep", word.encode()]:
            found.append(place)
    return found


@contextlib.contextmanager
def built_once(folder):
    """Yield the folder to the one worker that must fill it, and None once it is filled."""
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        done = Path(f"{folder}.done")
        yield None if done.exists() else folder
        done.touch()


def sh(script):
    return ["--agent", "sh", "-c", script]


class Result:
    def __init__(self, done):
        self.code = done.returncode
        self.raw = done.stdout
        self.out = done.stdout.decode(errors="replace")
        self.err = done.stderr.decode(errors="replace")

    @property
    def json(self):
        return json.loads(self.raw)


class Bench:
    """A working folder with its own store."""

    def __init__(self, path):
        self.path = path
        self.path.mkdir(parents=True, exist_ok=True)
        self.env = {"TRVS_DIR": str(path / ".trvs"), "TRVS_DEBUG": "1"}
        self.prefix = []

    def __truediv__(self, name):
        return self.path / name

    def write(self, files):
        write(self.path, files)

    def edit_lab(self, old, new):
        """Replace text in `lab/env.toml`, which must hold it."""
        text = (self / "lab/env.toml").read_text()
        assert old in text
        self.write({"lab/env.toml": text.replace(old, new)})

    def start(self, *arguments, env=None, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        argv = [*self.prefix, TRVS, *map(str, arguments)]
        return subprocess.Popen(
            argv, cwd=self.path, env=os.environ | self.env | (env or {}), **options
        )

    def run(self, *arguments, code=0, stdin=b"", env=None):
        process = self.start(*arguments, env=env, stdin=subprocess.PIPE)
        try:
            output = process.communicate(stdin, timeout=120)
        finally:
            process.kill()
        result = Result(subprocess.CompletedProcess([], process.returncode, *output))
        assert "Traceback (most" not in result.err, result.err
        assert code is None or result.code == code, (result.code, result.err, result.out[-2000:])
        return result

    def refuses(self, refusal, *arguments, code=2, **options):
        result = self.run(*arguments, code=code, **options)
        assert f"[{refusal}] " in result.err, result.err
        assert "next: " in result.err
        return result

    def shell_lab(self, *names, extra="", files=None):
        tasks = "".join(SHELL_TASK.format(name=name, extra=extra) for name in names or ["one"])
        self.write({"lab/env.toml": f'[defaults]\nsubject = "repo"\n{tasks}'})
        write(self / "lab/repo", {"answer.txt": "no\n", **(files or {})})
        return self

    def pytest_lab(self, files=None, *, task="", test="baseline = [1]", args=("-q",)):
        run = json.dumps(["python", "-m", "pytest", *args])
        write(
            self / "lab",
            {
                "env.toml": PYTEST_ENV.format(task=task, run=run, test=test),
                "repo/calc.py": BROKEN,
                "repo/tests/test_zero.py": "from calc import add\ndef test_zero():\n    assert add(1, 0) == 1\n",
                "hidden/tests/test_add.py": "from calc import add\ndef test_add():\n    assert add(2, 3) == 5\n",
                "solution/calc.py": FIXED,
                **(files or {}),
            },
        )
        return self

    def pack(self, *destination):
        return self.run("pack", "lab", *destination, "--json").json

    def packed(self):
        self.pack()
        return self

    def evaluate(self, *arguments, code=0, env=None):
        return self.run("eval", "lab", "--json", *arguments, code=code, env=env).json

    def episode(self, script, *options, code=0, env=None):
        """Run a shell agent on the one task, and return the receipt."""
        return self.run("eval-one", "lab", "--json", *options, *sh(script), code=code, env=env).json

    def object(self, name):
        return self.run("cat-object", name).json

    def evidence(self, receipt, signal="tests"):
        return self.object(receipt["verification_evidence"][signal]["digest"])["detail"]

    def event(self, receipt):
        return self.object(receipt["trace_id"])["events"][0]

    def printed(self, receipt):
        return self.run("cat-object", self.event(receipt)["stdout_digest"]).out

    def changes(self, receipt):
        return self.object(receipt["outputs"]["patch_id"])["changes"]
