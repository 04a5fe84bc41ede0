import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from support import ROOT, Bench, built_once

from traaviis import Store

NOBODY = 65534

# Root's Python may lie where no other user can read it, so all is imported before root is given up.
AS_NOBODY = f"""
import sys
if sys.version_info >= (3, 15):
    sys.set_lazy_imports_filter(lambda *_: False)
import ctypes, encodings.utf_8_sig, importlib, lmdb, os, tempfile
from traaviis import cli
from traaviis.engine.engines import load_engine
load_engine().available("native")
with tempfile.TemporaryDirectory() as folder:
    lmdb.open(folder).close()
for module, _ in cli._COMMANDS.values():
    importlib.import_module("traaviis." + module)
os.setgroups([])
os.setgid({NOBODY})
os.setuid({NOBODY})
ctypes.CDLL(None).prctl(4, 1)  # Own /proc/self again, as a process started by this user would.
del sys.argv[0]
cli.main()
"""

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory):
    """One cache for all workers, so that each toolchain is built once."""
    base = tmp_path_factory.getbasetemp()
    cache = (base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base) / "cache"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRVS_CACHE_DIR", str(cache))
        # The tools that tests name are then the same whichever way pytest was started.
        node = os.path.realpath(f"{sys.prefix}/node")
        patch.setenv("PATH", f"{node}:/usr/local/bin:/usr/bin:/bin:{os.environ['PATH']}")
        for name in ("TRVS_DIR", "TRVS_WORKSPACE", "PYTHONDONTWRITEBYTECODE"):
            patch.delenv(name, raising=False)
        # No test may pick up a real key, or a real model's address.
        for name in list(os.environ):
            if name.startswith(
                ("ANTHROPIC_", "CLAUDE_", "CODEX_", "GEMINI_", "OPENAI_", "OPENROUTER_")
            ):
                patch.delenv(name)
        yield cache


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path / "my wörk")


@pytest.fixture
def stranger(tmp_path):
    """Someone else, with an empty store."""
    return Bench(tmp_path / "stranger")


@pytest.fixture(params=["auto", "copy"])
def either_workspace(request, bench):
    bench.env["TRVS_WORKSPACE"] = request.param
    return bench


@pytest.fixture
def store(bench):
    with Store(bench / ".trvs", create=True) as opened:
        yield opened


@pytest.fixture
def ordinary_user(bench):
    """A bench whose commands run without root. Under root, that takes another user id."""
    if os.geteuid() != 0:
        yield Bench(bench / "ordinary")
        return
    with tempfile.TemporaryDirectory() as folder:
        other = Bench(Path(folder))
        os.chown(folder, NOBODY, NOBODY)
        other.env |= {"TRVS_CACHE_DIR": f"{folder}/cache", "HOME": folder}
        other.prefix = [sys.executable, "-c", AS_NOBODY]
        yield other


@pytest.fixture(scope="session")
def corpus(shared_cache):
    """The authoring folder of the seven real bugs, with their package beside it as `pkg`."""
    with built_once(shared_cache.with_name("corpus")) as folder:
        if folder:
            subprocess.run(
                [sys.executable, ROOT / "examples/corpus/build.py", folder / "lab"], check=True
            )
            Bench(folder).pack("pkg")
    return shared_cache.with_name("corpus")
