"""Rows that need no flag: a small project of ours stands where the official specs expect one."""

import hashlib
import http.server
import json
import threading
import tomllib

import pytest
from adapters.test_swebench import (
    DOUBLE,
    FILE,
    TESTS,
    as_lines,
    as_parquet,
    diff_to,
    git,
    new_clone,
    predict,
    row_of,
)
from support import BROKEN

SETUP = """
from distutils.core import setup
setup(name="calc", version="1", package_dir={"": "src"}, py_modules=["calc"], install_requires=["six"])
"""


def official_row(bench):
    """Its repository and a submodule lie in a folder that git's settings put in GitHub's place."""
    mirror = bench / "mirror"
    inner = new_clone(mirror / "psf/helpers", {"words.txt": "from the submodule"})
    files = {
        "src/calc.py": BROKEN + DOUBLE,
        "setup.py": SETUP + "open('helpers/words.txt')\n",
        ".gitmodules": '[submodule "h"]\npath = helpers\nurl = ../helpers\n',
    }
    clone = new_clone(mirror / "psf/requests", files)
    (clone / "helpers").mkdir()
    link = f"160000,{git(inner, 'rev-parse', 'HEAD').strip()},helpers"
    git(clone, "update-index", "--add", "--cacheinfo", link)
    git(clone, "commit", "-qm", "Add the submodule")
    bench.env |= {
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": f"url.{mirror}/.insteadOf",
        "GIT_CONFIG_VALUE_0": "https://github.com/",
    }
    tests = f"import six, sys\nassert sys.version_info[:2] == (3, 9)\n{TESTS}"
    keys = {"repo": "psf/requests", "version": "2.26", "test_patch": diff_to(clone, {FILE: tests})}
    return row_of(clone, **keys)


def test_rows_import_with_no_flag_and_those_that_cannot_are_left_out_with_the_cause(bench):
    good = official_row(bench)
    faults = {
        "cannot fetch": {"base_commit": "f" * 40},
        "specs do not cover it": {"version": "99"},
        "makes none of its failing tests pass": {"FAIL_TO_PASS": [f"{FILE}::test_unlisted"]},
    }
    rows = [good, *(good | {"instance_id": key} | keys for key, keys in faults.items())]
    bench.write({"rows.jsonl": as_lines(rows)})
    importing = ("import", "swebench", "rows.jsonl", "--into=lab", "--json")
    assert bench.run(*importing, "--limit=1").json["left_out"] == {}
    whole = bench.run(*importing)
    assert [key for key in faults if key not in whole.json["left_out"][key]] == []
    assert "calc-1: task, as found before" in whole.err
    assert f"| FAILED {FILE}::test_unlisted" in whole.err
    assert [place.name for place in (bench / "lab/hidden").iterdir()] == ["calc-1"]

    [task] = tomllib.loads((bench / "lab/env.toml").read_text())["task"]
    assert task["test"][0]["run"] == ["python", "-m", "pytest", "-rA", FILE]
    assert "six==1.16.0" in (bench / "lab" / task["requirements"]).read_text()
    lock = (bench / "lab/env.lock").read_text()
    bench.packed().run("check", "lab", "--repeat=1")
    assert (bench / "lab/env.lock").read_text() == lock
    graded = bench.run("grade", "lab", *predict(bench, [("calc-1", good["patch"])])).json
    assert graded["totals"]["reward_mean"] == 1
    bench.refuses("TASK_UNKNOWN", *importing, "--instance=django*")


class Hub(http.server.BaseHTTPRequestHandler):
    """What Hugging Face answers about one data set."""

    def do_GET(self):
        path, files, commit = self.path.partition("?")[0], self.server.files, "c" * 40
        if "/acme/rows/" not in f"{path}/":
            body = None
        elif "/resolve/" in path:
            body = files[path.partition(f"{commit}/")[2]]
        elif "/tree/" in path:
            entries = [
                {
                    "type": "file",
                    "path": name,
                    "size": len(data),
                    "oid": hashlib.sha1(data).hexdigest(),
                }
                for name, data in files.items()
            ]
            body = json.dumps(entries).encode()
        else:
            listed = [{"rfilename": name} for name in files]
            body = json.dumps({"id": "acme/rows", "sha": commit, "siblings": listed}).encode()
        self.send_response(200 if body else 404)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", hashlib.sha1(body or b"").hexdigest())
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body or b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(bench):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        address = f"http://127.0.0.1:{server.server_port}"
        bench.env |= {
            "HF_ENDPOINT": address,
            "HF_HOME": str(bench / "hub"),
            "no_proxy": "127.0.0.1",
        }
        bench.env["HF_HUB_ETAG_TIMEOUT"] = "10"
        yield server
        server.shutdown()


def test_a_data_set_is_read_by_name_and_its_test_split_is_taken(bench, hub):
    clone = new_clone(bench / "clone", {"src/calc.py": BROKEN + DOUBLE})
    hub.files = {
        f"data/{split}-0000{number}-of-00002.parquet": as_parquet(
            [row_of(clone, f"{split}{number}", patch="")]
        )
        for split, number in (("dev", 0), ("test", 0), ("test", 1))
    }
    options = ("--repo=acme/calc=clone", "--into=lab", "--json")
    assert bench.run("import", "swebench", "acme/rows", *options).json["tasks"] == [
        "test0",
        "test1",
    ]
    assert (
        "Hugging Face"
        in bench.refuses("ROWS_MALFORMED", "import", "swebench", "acme/none", *options).err
    )
