"""What release 0.1.0 wrote on Python 3.11 opens whole, and its honest receipts close.

Its four tasks run on the host's Python, on locked packages, in a shell and under a grader. Their
subject imports `cgi`, which later Pythons lack.
"""

import tarfile

import pytest
from support import VECTORS


@pytest.fixture
def released(bench):
    with tarfile.open(VECTORS / "release-0.1.0.tar.gz") as archive:
        archive.extractall(bench.path, filter="data")
    bench.env |= {"UV_FIND_LINKS": str(bench / "wheels"), "PIP_NO_INDEX": "1"}
    return bench


def episodes(bench, name):
    return {
        each["name"]: each["episode_id"]
        for each in bench.run("show", name, "--json").json["records"]
    }


def test_the_store_is_whole_and_its_honest_receipts_close(released):
    released.env["TRVS_DIR"] = str(released / "store")
    released.run("fsck")
    for name in ("fixed", "diff", "wrong", "idle", "world"):
        released.run("verify-eval", name)
    said = released.run("verify-episode", episodes(released, "fixed")["host"]).out
    assert "closed" in said and "tests-impl.v3; here is traaviis.tests-impl.v4" in said


def test_the_archive_and_the_export_close(released):
    released.run("verify-episode", *(released / "export").glob("episode-*"))
    released.run("verify-eval", "fixed.trvs", env={"UV_FIND_LINKS": "", "TRVS_CACHE_DIR": "cache"})


def test_a_cheat_that_passed_then_is_a_mismatch_that_names_the_versions_and_rescore(released):
    released.env["TRVS_DIR"] = str(released / "store")
    said = released.run("verify-episode", episodes(released, "cheat")["host"], code=1).out
    assert all(word in said for word in ("impl.v3", "impl.v4", "equals everything", "trvs rescore"))
    assert "altered" not in said and "tamper" not in said
