"""The files in which projects say what they need."""

import subprocess

import pytest
from support import ANSWER, wheel, write
from uv import find_uv_bin

from traaviis.formats.requirements import read_requirements
from traaviis.objects.refusal import Refusal

HASH = "a" * 64
PROJECT = """
[project]
name = "My_Calc"
version = "1"
dependencies = ["tiny"]
optional-dependencies = { fast = ["small"], all = ["my-calc[fast]"] }
[dependency-groups]
test = ["other", { include-group = "lint" }]
lint = ["last"]
"""


def read(entries, files):
    held = {
        path: text if isinstance(text, bytes) else text.encode() for path, text in files.items()
    }
    return read_requirements(entries, held.get, "a task")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_follows_its_includes_however_it_was_saved(encoding):
    listed = "# café\r-r ../base.txt\r\n-c pins.txt\r\n-i https://x/simple\r\nb>=1  # why\r\n"
    files = {"req/dev.txt": listed.encode(encoding), "base.txt": "a", "req/pins.txt": "c<2"}
    assert read("req/dev.txt", files).requirements == ["a", "-c c<2", "b>=1"]


@pytest.mark.parametrize(
    ("entry", "wanted"),
    [
        ("pyproject.toml", {"tiny", "small", "other", "last"}),
        ("pyproject.toml[]", {"tiny"}),
        ("pyproject.toml[all]", {"tiny", "small"}),
        ("pyproject.toml[test]", {"tiny", "other", "last"}),
        ("dev.txt", {"tiny", "small"}),
    ],
)
def test_extras_and_groups_are_chosen(entry, wanted):
    needs = read(entry, {"pyproject.toml": PROJECT, "dev.txt": "-e .[fast]"})
    assert set(needs.requirements) == wanted


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("requirements.txt", f"Tiny==1.0 \\\n  --hash=sha256:{HASH}\n"),
        (
            "pylock.toml",
            f'[[packages]]\nname = "tiny"\nversion = "1.0"\nwheels = [{{ hashes.sha256 = "{HASH}" }}]\n'
            '[[packages]]\nname = "own"\ndirectory.path = "."',
        ),
        (
            "poetry.lock",
            f'[[package]]\nname = "tiny"\nversion = "1.0"\nfiles = [{{ file = "t.tar.gz", hash = "sha256:{HASH}" }}]',
        ),
    ],
)
def test_a_lock_is_taken_as_it_is(name, text):
    needs = read(name, {name: text})
    assert [(each.pin, each.hashes) for each in needs.locked] == [("tiny==1.0", [f"sha256:{HASH}"])]
    assert needs.requirements == []


def test_a_conda_environment_gives_python_packages_and_requirements():
    text = "dependencies:\n- python=3.9\n- conda-forge::numpy<2\n- pip:\n  - tiny\n"
    needs = read("environment.yml", {"environment.yml": text})
    assert (needs.python, needs.conda[1], needs.requirements) == ("3.9", "numpy<2", ["tiny"])


@pytest.mark.parametrize(
    ("entry", "files", "cause"),
    [
        ("absent.txt", {}, "no such file"),
        ("a.txt", {"a.txt": "-r a.txt"}, "includes itself"),
        ("a.txt", {"a.txt": "-r b.txt"}, "no b.txt"),
        ("pyproject.toml[typo]", {"pyproject.toml": PROJECT}, "no extra or group 'typo'"),
        ("environment.yml", {"environment.yml": "a: ["}, "cannot read environment.yml"),
        ("poetry.lock", {"poetry.lock": "[[package]]\nfiles = 1"}, "cannot read poetry.lock"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(entry, files, cause):
    with pytest.raises(Refusal, match=cause):
        read(entry, files)


def test_a_task_gets_the_versions_in_a_lock_that_uv_wrote(bench):
    index = bench / "index"
    for name in ("tiny", "small", "other", "last"):
        write(index, {f"{name}-1.0-py3-none-any.whl": wheel(name, {f"{name}.py": "print(1)"})})
    bench.shell_lab(extra='requirements = "uv.lock[fast]"', files={"pyproject.toml": PROJECT})
    locking = [find_uv_bin(), "lock", "--no-config", "--no-index", "--find-links", index]
    subprocess.run([*locking, "--no-cache", "--offline"], cwd=bench / "lab/repo", check=True)
    write(index, {"small-2.0-py3-none-any.whl": wheel("small", {"small.py": ""}, version="2.0")})
    bench.env |= {"UV_FIND_LINKS": str(index), "PIP_NO_INDEX": "1"}
    receipt = bench.packed().episode(f"python -m small; python -m other || {ANSWER}")
    assert (receipt["reward"], bench.printed(receipt)) == (1, "1\n")
