"""The store under kills, damage, full disks and crowds. `TRVS_TEST_KILLS` sets how many kills."""

import os
import random
import re
import shutil
import subprocess
import time

import pytest
from objects.test_store import overwrite, put
from support import ANSWER, TRVS, sh, wait_until

import traaviis
from traaviis import Refusal, Store
from traaviis.objects import ids, layout

KILLS = int(os.environ.get("TRVS_TEST_KILLS", "24"))
UNIQUE = sh(f"cat /proc/sys/kernel/random/uuid > id; {ANSWER}")


def size_of(folder):
    return sum(place.stat().st_size for place in folder.rglob("*") if place.is_file())


def litter(chance, count=40):
    """New files, one of them too large to be stored inline."""
    return {f"f{number}": chance.randbytes(20_000) for number in range(count)} | {
        "large": chance.randbytes(1_500_000)
    }


@pytest.mark.parametrize("verb", ["pack", "eval", "pull", "gc"])
def test_a_kill_at_any_point_leaves_a_clean_store_and_every_acknowledged_episode(
    bench, stranger, verb
):
    chance, acknowledged = random.Random(verb), set()

    def prepare(number):
        if verb == "pack":
            bench.shell_lab(files=litter(chance))
            return ["pack", "lab"]
        if verb == "eval":
            return ["eval", "lab", "--repeat=25", *UNIQUE]
        if verb == "pull":
            with Store(stranger / ".trvs", create=True) as theirs:
                traaviis.pack(theirs, stranger.shell_lab(files=litter(chance)) / "lab")
                traaviis.push(theirs, stranger / f"remote-{number}", ["lab"])
            return ["pull", stranger / f"remote-{number}", "--force"]
        with Store(bench / ".trvs") as store, store.batch() as batch:
            for data in litter(chance, 400).values():
                batch.put(data)
        return ["gc"]

    def timed(*line):
        began = time.monotonic()
        bench.run(*line)
        return time.monotonic() - began

    first = bench.shell_lab(files=litter(chance)).packed().evaluate("--repeat=3", *UNIQUE)
    acknowledged.update(entry["episode_id"] for entry in first["episodes"])
    # Kills are aimed past start-up, where the store is being written.
    start_up, whole = timed(verb, "--help"), timed(*prepare("timing"))
    killed = number = 0
    while killed < KILLS // 4:
        number += 1
        assert number < 5 * KILLS, "the kills keep coming too late"
        with bench.start(*prepare(number)) as process:
            time.sleep(chance.uniform(0.8 * min(start_up, whole), whole))
            process.kill()
            acknowledged.update(re.findall(r"episode-\w+", process.communicate()[1].decode()))
        killed += process.returncode == -9
        whole *= 1 if process.returncode == -9 else 0.9
        with Store(bench / ".trvs") as store:
            assert traaviis.fsck(store, quick=number % 10 != 1).faults == []
    bench.run("gc")
    assert list((bench / ".trvs/tmp").iterdir()) == []
    with Store(bench / ".trvs") as store:
        health = traaviis.fsck(store)
        assert (health.faults, health.unreachable) == ([], 0)
        assert (
            traaviis.verify_closure(
                store, [traaviis.rev_parse(store, name) for name in acknowledged]
            ).faults
            == {}
        )


def test_eight_processes_write_at_once_into_a_store_that_none_has_made(bench, stranger):
    stranger.shell_lab().pack("pkg")
    writers = [
        bench.start("eval", stranger / "pkg", f"--name=w{n}", "--repeat=8", *UNIQUE)
        for n in range(8)
    ]
    assert [
        (writer.communicate()[1].count(b"episode-"), writer.returncode) for writer in writers
    ] == [(8, 0)] * 8
    assert [run["totals"]["ok"] for run in bench.run("log", "--json").json] == [8] * 8
    bench.run("fsck")


def test_a_reader_follows_a_store_that_another_process_grew_past_its_map(bench, store):
    chance = random.Random(0)
    bench.write({f"big/{number}": chance.randbytes(1_000_000) for number in range(90)})
    snapshot = bench.run("write-snapshot", "big").out.strip()
    assert traaviis.verify_closure(store, [snapshot]).objects == 91


def test_a_full_disk_is_a_refusal_and_loses_nothing(bench):
    bench.shell_lab().write(
        {f"big/{name}": data for name, data in litter(random.Random(0)).items()}
    )
    script = f"""
        mount -t tmpfs -o size=3M none small && export TRVS_DIR=small/store && "$0" pack lab > /dev/null
        head -c 2400K /dev/zero > small/ballast
        "$0" write-snapshot big; echo "snapshot $?"
        "$0" eval lab --name=a --repeat=190 --agent sh -c '{UNIQUE[-1]}' > /dev/null; echo "eval $?"
        "$0" fsck > /dev/null; echo "fsck $?"
        rm small/ballast; cp -r small/store .trvs
    """
    (bench / "small").mkdir()
    done = subprocess.run(
        ["unshare", "-Urm", "sh", "-c", script, TRVS],
        cwd=bench.path,
        capture_output=True,
        text=True,
    )
    assert done.stdout.split("\n") == ["snapshot 2", "eval 2", "fsck 0", ""], done.stderr
    assert done.stderr.count("next: free some disk") == 2
    assert "Traceback" not in done.stderr
    acknowledged = re.findall(r"episode-\w+", done.stderr)
    bench.run("verify-closure", acknowledged[0], acknowledged[-1])
    assert bench.run("log", "--json").json[0]["episodes"] >= len(acknowledged)


def test_a_read_only_store_can_be_read_and_verified_but_not_written(bench):
    receipt = bench.shell_lab().packed().episode(ANSWER, "--name=a")
    freeze = (
        'mount --bind "$TRVS_DIR" "$TRVS_DIR" && mount -o remount,bind,ro "$TRVS_DIR" && exec "$@"'
    )
    bench.prefix = ["unshare", "-Urm", "sh", "-c", freeze, "sh"]
    for line in (
        ["fsck"],
        ["log"],
        ["verify-episode", receipt["episode_id"]],
        ["archive", "a", "a.trvs"],
    ):
        bench.run(*line)
    for line in (["pack", "lab"], ["eval", "lab", *sh(ANSWER)], ["gc"]):
        bench.refuses("STORE_UNWRITABLE", *line)


def test_a_network_file_system_is_refused_with_the_way_out(tmp_path, monkeypatch):
    # No NFS server can be had in a test, so the kernel's list of mounts is a copy with one added.
    mounts = f"/dev/a / ext4 rw 0 0\nhost:/ {tmp_path}/my\\040share nfs4 rw 0 0\n/dev/b {tmp_path}/my\\040share/local xfs rw 0 0\n"
    (tmp_path / "mounts").write_text(mounts)
    monkeypatch.setattr(layout, "MOUNTS", tmp_path / "mounts")
    with pytest.raises(Refusal, match="STORE_ON_NETWORK") as refused:
        Store(tmp_path / "my share/.trvs", create=True)
    assert "TRVS_DIR" in refused.value.hint
    assert not (tmp_path / "my share").exists()
    for local in ("my share/local/.trvs", "my shared"):
        Store(tmp_path / local, create=True).close()


@pytest.mark.parametrize("quick", [[], ["--quick"]])
def test_fsck_names_each_fault_and_what_it_affects(bench, store, quick):
    large = random.Random(0).randbytes(2 << 20)
    receipt = bench.shell_lab(files={"large": large}).packed().episode(ANSWER, "--name=a")
    before, stray = traaviis.fsck(store).unreachable, put(store, b"stray")
    assert bench.run("fsck", "--json", *quick).json["unreachable"] == before + 1
    overwrite(store, stray, b"")
    overwrite(store, ids.object_id(b"no\n"), store.record(ids.object_id(b"yes\n")))
    next(store.large_objects.iterdir()).unlink()
    store.database.write(lambda tables: tables.delete("objects", ids.to_key(receipt["trace_id"])))
    store.database.write(lambda tables: tables.put("refs", b"keep/x", b"garbage"))
    faults = {
        fault["subject"]: (fault["code"], fault["affects"])
        for fault in bench.run("fsck", "--json", *quick, code=1).json["faults"]
    }
    everything = [
        "envs/lab",
        "evals/a",
        "splits/lab/all",
        "splits/lab/test",
        "tasks/lab/one",
        receipt["episode_id"],
    ]
    assert faults == {
        stray: ("OBJECT_CORRUPT", []),
        ids.object_id(b"no\n"): ("OBJECT_CORRUPT", everything),
        ids.object_id(large): ("OBJECT_CORRUPT", everything),
        receipt["trace_id"]: ("OBJECT_MISSING", ["evals/a", receipt["episode_id"]]),
        "keep/x": ("REF_CORRUPT", ["keep/x"]),
    }
    bench.run("update-ref", "-d", "keep/x")
    bench.packed().episode(ANSWER)
    put(store, b"stray")
    bench.run("fsck")


def test_a_flipped_byte_in_the_database_file_is_never_served(bench, stranger):
    bench.shell_lab().packed().episode(ANSWER)
    bench.run("gc")
    with Store(bench / ".trvs") as store:
        rows = [row for page in store.database.pages("objects") for row in page]
    data, chance = (bench / ".trvs/data.mdb").read_bytes(), random.Random(0)
    for key, record in chance.sample(rows, 5):
        flipped = bytearray(record)
        flipped[chance.randrange(len(record))] ^= 16
        shutil.copytree(bench / ".trvs", stranger / ".trvs", dirs_exist_ok=True)
        (stranger / ".trvs/data.mdb").write_bytes(data.replace(record, flipped))
        assert stranger.run("cat-object", ids.from_key(key), code=2).raw == b""
        stranger.run("fsck", "--quick", code=1)


def test_gc_drops_what_no_ref_reaches_and_gives_the_disk_back(bench):
    bench.env["TRVS_CACHE_DIR"] = str(bench / "cache")
    bench.shell_lab(files=litter(random.Random(0), 200)).packed().episode(ANSWER, "--name=old")
    kept = (
        bench.shell_lab(extra='exclude = ["f*", "large"]')
        .packed()
        .episode(f"{ANSWER}; echo n > $TRVS_NOTES/n", "--name=new")
    )
    bench.run("update-ref", "-d", "evals/old")
    bench.run("gc")
    assert size_of(bench / ".trvs") > 5_000_000, "the ref's log still reaches the old environment"
    assert bench.run("gc", "--forget-moves", "--json").json["store_bytes_freed"] > 5_000_000
    assert size_of(bench / ".trvs") < 300_000
    assert list((bench / "cache").rglob("large")) == []
    assert bench.run("fsck", "--json").json["unreachable"] == 0
    bench.run("verify-eval", "new")
    assert "agent/n" in bench.run("show", kept["episode_id"]).out
    assert [run["name"] for run in bench.run("log", "--json").json] == ["new"]


def test_gc_drops_nothing_below_a_document_that_it_cannot_read(bench):
    snapshot = bench.object(bench.shell_lab().pack()["tasks"]["one"])["subject"]["snapshot_id"]
    with Store(bench / ".trvs") as store:
        overwrite(store, snapshot, b"")
    bench.refuses("STORE_DAMAGED", "gc")
    assert bench.run("cat-object", ids.object_id(b"no\n")).out == "no\n"


def test_gc_is_safe_beside_a_running_eval_and_clears_what_a_killed_one_left(bench):
    bench.env["TRVS_CACHE_DIR"] = str(bench / "cache")
    line = ["eval", "lab", "--repeat=30", *sh(f"sleep 0.1; {UNIQUE[-1]}")]
    with bench.shell_lab().packed().start(*line) as process:
        process.stderr.readline()
        assert bench.run("gc", "--clear-cache", "--json").json["deferred"]
        assert not bench.run("gc", "--wait", "--json").json["deferred"]
        assert process.communicate()[1].count(b"1.000  episode-") == 30
    with bench.start(*line) as process:
        process.stderr.readline()
        process.kill()
    assert list((bench / "cache/scratch").iterdir())
    wait_until(lambda: not bench.run("gc", "--json").json["deferred"])
    assert list((bench / "cache/scratch").iterdir()) == []
    bench.run("fsck")
