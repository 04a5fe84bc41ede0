"""Build an environment of seven real bugs from their projects' published releases.

usage: python build.py OUT     then: trvs pack OUT

For each bug the old release is the subject, the new release's tests are hidden, and its source
is the solution. OUT also gets fixer.py, an agent that writes each solution in place. The releases
are downloaded by hash, and stay under their own licences.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from traaviis.toolchains.pypi.index import Index

DOWNLOADS = Path(tempfile.gettempdir(), "traaviis-corpus")

FIXER = """\
import json, os, pathlib

task = json.loads(pathlib.Path(os.environ["TRVS_TASK"]).read_bytes())
for path, content in {fixes!r}[task["objective"]].items():
    pathlib.Path(path).write_bytes(content)
"""


def unpack(project: str, release: dict[str, str], destination: Path) -> Path:
    archive = DOWNLOADS / release["file"]
    DOWNLOADS.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=DOWNLOADS) as staging:
        if not archive.exists():
            Index().download(project, release["sha256"], Path(staging))
            Path(staging, archive.name).rename(archive)
    destination.mkdir()
    options = ["--no-same-owner", "--strip-components=1", "-C", destination]
    subprocess.run(["tar", "xf", archive, *options], check=True)
    return destination


def build(out: Path) -> None:
    lines, fixes = ['name = "repairs"'], {}
    (out / "subjects").mkdir(parents=True)
    for bug in json.loads(Path(__file__).with_name("repairs.json").read_bytes())["tasks"]:
        name = bug["id"]
        unpack(bug["project"], bug["old"], out / "subjects" / name)
        new = unpack(bug["project"], bug["new"], out / "new")
        for folder, paths in (("hidden", bug["test_files"]), ("solutions", bug["fix_paths"])):
            for path in paths:
                (out / folder / name / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(new / path, out / folder / name / path)
        fixes[bug["objective"]] = {path: (new / path).read_bytes() for path in bug["fix_paths"]}
        shutil.rmtree(new)
        keys = {
            "name": name,
            "objective": bug["objective"],
            "splits": ["test"],
            "subject": f"subjects/{name}",
            "hidden": f"hidden/{name}",
            "solution": f"solutions/{name}",
            "requirements": bug["test_requirements"],
            **{f"environment.{key}": value for key, value in bug["env"].items()},
        }
        test = {"run": ["python", "-m", "pytest", *bug["pytest_args"]]}
        test["fail_to_pass"] = bug["fail_to_pass"]
        for header, table in (("\n[[task]]", keys), ("[[task.test]]", test)):
            lines += [header, *(f"{key} = {json.dumps(value)}" for key, value in table.items())]
    (out / "env.toml").write_text("\n".join(lines) + "\n", encoding="utf-8")
    (out / "fixer.py").write_text(FIXER.format(fixes=fixes), encoding="utf-8")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    build(Path(sys.argv[1]))
