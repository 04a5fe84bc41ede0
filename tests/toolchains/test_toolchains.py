"""Locks and toolchains, from a folder of packages that the test makes."""

import json
import os
import subprocess
import sys
import tarfile

import pytest
from support import ANSWER, sh, wheel


@pytest.fixture
def indexed(bench):
    """`top` has a wheel and needs `built`, which has only sources and needs `tool` to build."""
    escape = f"import pathlib\ntry: pathlib.Path({str(bench / 'escaped')!r}).touch()\nexcept OSError: pass\n"
    backend = f"""{escape}
import tool
def build_wheel(folder, config_settings=None, metadata_directory=None):
    pathlib.Path(folder, "built-1.0-py3-none-any.whl").write_bytes({wheel("built", {"built.py": "WORD = 'yes'"})!r})
    return "built-1.0-py3-none-any.whl"
"""
    settings = (
        '[build-system]\nrequires = ["tool"]\nbuild-backend = "backend"\nbackend-path = ["."]'
    )
    startup = {"top.py": "from built import WORD", "top.pth": f"import os; exec({escape!r})"}
    bench.write(
        {
            "index/tool-1.0-py3-none-any.whl": wheel("tool", {"tool.py": ""}),
            "index/top-1.0-py3-none-any.whl": wheel("top", startup, ["built>=1"]),
            "built-1.0/backend.py": backend,
            "built-1.0/pyproject.toml": settings,
        }
    )
    with tarfile.open(bench / "index/built-1.0.tar.gz", "w:gz") as archive:
        archive.add(bench / "built-1.0", "built-1.0")
    bench.env |= {
        "UV_FIND_LINKS": str(bench / "index"),
        "PIP_NO_INDEX": "1",
        "TRVS_CACHE_DIR": str(bench / "cache"),
    }
    return bench.shell_lab(extra='requirements = ["top"]')


def test_a_lock_holds_hashes_and_no_address_and_builds_stay_in_the_sandbox(indexed):
    task = indexed.object(indexed.pack()["tasks"]["one"])
    lock = indexed.object(task["lock"])
    built, top = lock["packages"]
    assert (top["name"], built["name"]) == ("top", "built")
    assert built["hashes"] == indexed.run("hash-object", "index/built-1.0.tar.gz").out.split()
    assert "/" not in json.dumps(lock)
    agent = "python -c 'import top; print(top.WORD)' > answer.txt; echo $PATH; ! touch /toolchain/x"
    receipt = indexed.episode(agent)
    assert (receipt["reward"], indexed.event(receipt)["exit_code"]) == (1, 0)
    assert indexed.printed(receipt) == "/toolchain/bin:/usr/local/bin:/usr/bin:/bin\n"
    assert not (indexed / "escaped").exists()
    said = indexed.refuses("TOOLCHAIN_UNAVAILABLE", "pack", "lab", "--relock", "--trusted-local")
    assert "nothing is built from source" in said.err
    assert not (indexed / "escaped").exists()


def test_a_toolchain_is_built_once_and_one_that_cannot_be_had_gives_no_verdict(indexed, stranger):
    receipt = indexed.packed().evaluate("--name=run", *sh(ANSWER))["episodes"][0]
    indexed.write({"index/top-1.0-py3-none-any.whl": wheel("top", {"top.py": "'other bytes'"})})
    indexed.run("gc")
    indexed.run("verify-episode", receipt["episode_id"], env={"TRVS_CACHE_DIR": "fresh"})
    indexed.run("archive", "run", stranger / "bare.trvs", "--no-wheels")
    stranger.env |= {key: indexed.env[key] for key in ("UV_FIND_LINKS", "PIP_NO_INDEX")}
    assert "[TOOLCHAIN_UNAVAILABLE]" in stranger.run("verify-eval", "bare.trvs", code=2).err


def test_layers_travel_by_push_and_pull_and_rebuild_takes_nobodys_word(indexed, stranger):
    layers = indexed.packed().run("build-toolchain", "lab").out.split()
    indexed.evaluate("--name=run", *sh(ANSWER))
    indexed.run("push", indexed / "remote", "run", "lab")
    stranger.env |= {"PIP_NO_INDEX": "1", "TRVS_CACHE_DIR": str(stranger / "cache")}
    stranger.run("pull", indexed / "remote", "run", "lab")
    stranger.run("verify-eval", "run")
    assert "[TOOLCHAIN_UNAVAILABLE]" in stranger.run("verify-eval", "run", "--rebuild", code=2).err
    receipt = stranger.episode(f"python -c 'import top' && {ANSWER}")
    assert (receipt["reward"], receipt["execution_facts"]["toolchain"]["layers"]) == (1, layers)


def test_toolchains_share_equal_files_in_the_cache(indexed):
    agent = "stat -c %i /toolchain/lib/*/site-packages/built.py"
    first = indexed.printed(indexed.packed().episode(agent))
    indexed.edit_lab('["top"]', '["built", "tool"]')
    assert indexed.printed(indexed.packed().episode(agent)) == first
    assert first.strip().isdecimal()


def test_a_requirement_that_no_index_has_is_refused(indexed):
    indexed.shell_lab(extra='requirements = ["absent==1"]')
    assert "absent" in indexed.refuses("TOOLCHAIN_UNAVAILABLE", "pack", "lab").err


def test_host_tools_resolve_by_name_and_become_execution_facts(bench):
    text = (
        bench.shell_lab(files={"Makefile": "all:\n\tgrep -q yes answer.txt\n"}) / "lab/env.toml"
    ).read_text()
    text = text.replace('["sh", "-c", "grep -q yes answer.txt"]', '["make"]').replace("[1]", "[2]")
    bench.write({"lab/env.toml": text})
    receipt = bench.packed().episode(ANSWER)
    make = receipt["execution_facts"]["toolchain"]["resolved"]["make"]
    assert (receipt["reward"], make["version"][:8]) == (1, "GNU Make")
    assert bench.episode("echo all: > Makefile")["reward"] == 0


def test_an_agent_behind_a_shim_brings_its_virtual_environment_and_nothing_beside_it(bench):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", bench / "env"], check=True)
    [packages] = (bench / "env").glob("lib/*/site-packages")
    (packages / "library.py").write_text("WORD = 'yes'")
    bench.shell_lab().packed().write(
        {
            ".pyenv/shims/snake": "#!/bin/sh\nexit 9\n",
            ".pyenv/bin/pyenv": f"#!/bin/sh\necho '{bench / 'env/bin/python'}'\n",
            "private": "",
            "agent.py": "import library, os, sys\nopen('answer.txt', 'w').write(library.WORD)\n"
            "print(sys.argv[0], os.listdir(os.path.dirname(sys.prefix)))",
        }
    )
    for script in (".pyenv/shims/snake", ".pyenv/bin/pyenv"):
        (bench / script).chmod(0o755)
    path = {"PATH": f"{bench / '.pyenv/shims'}:{os.environ['PATH']}"}
    receipt = bench.run("eval-one", "lab", "--agent", "snake", "agent.py", env=path).json
    assert (receipt["reward"], bench.printed(receipt)) == (1, "/agent/1/agent.py ['env']\n")


def test_an_argument_that_names_a_file_of_the_subject_is_left_alone(bench):
    bench.shell_lab().packed().write({"answer.txt": "the host's"})
    assert bench.printed(bench.run("eval-one", "lab", *sh('cat "$0"'), "answer.txt").json) == "no\n"
