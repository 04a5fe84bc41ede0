"""At a limit the product works, or says what it could not do."""

import fcntl
import json
import os
import subprocess
import sys
import time
import tracemalloc

import pytest
from support import ANSWER, sh, wait_until

import traaviis
from traaviis import Store
from traaviis.adapters.serving import serving
from traaviis.agents.usage import usage_of
from traaviis.objects import database, ids, refs
from traaviis.objects.refusal import Disturbed
from traaviis.objects.store import Memo

ON_A_SMALL_DISK = """
import contextlib, os, random, subprocess, sys
import traaviis
from traaviis.objects import refs
from traaviis.objects.refusal import Disturbed
from traaviis.porcelain.serve import serving

subprocess.run("mount -t tmpfs -o size=40M none small", shell=True, check=True)
subprocess.run("cp -r --sparse=always .trvs small/store", shell=True, check=True)
noise = random.Random(0).randbytes

def refused(write):
    subprocess.run("cat /dev/zero > small/filler", shell=True, capture_output=True)
    try:
        write()
    except Disturbed as refusal:
        assert refusal.code == "DISK_FULL", refusal
    else:
        sys.exit("it was not refused")
    finally:
        os.unlink("small/filler")
"""


def on_a_small_disk(bench, script):
    (bench / "small").mkdir()
    done = subprocess.run(
        ["unshare", "-Urm", sys.executable, "-c", ON_A_SMALL_DISK + script],
        cwd=bench.path,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr


def test_each_write_to_a_full_disk_is_refused_and_works_once_there_is_room(bench):
    script = """
refused(lambda: traaviis.Store("small/new", create=True))
traaviis.Store("small/new", create=True).close()
refused(lambda: traaviis.Store("small/store"))
store = traaviis.Store("small/store")

batch = store.batch()
refs.move(batch, "keep/small", small := batch.put(noise(500_000)))
refused(batch.commit)
batch.commit()
assert refs.read(store, "keep/small") == small

large = noise(2 << 20)
refused(lambda: batch.put(large))
refs.move(batch, "keep/large", batch.put(large))
taken = []
refused(lambda: [taken.append(batch.put(noise(1 << 20))) for _ in range(30)])
batch.commit()
assert taken and all(map(store.has, taken))

refused(lambda: (store.remember(b"key", noise(1 << 20)), traaviis.gc(store)))
assert traaviis.gc(store).objects_dropped >= len(taken)
assert store.read(refs.read(store, "keep/large")) == large
assert not traaviis.fsck(store).faults
"""
    on_a_small_disk(bench.shell_lab().packed(), script)


def test_a_served_episode_that_found_no_room_is_kept_when_it_is_submitted_again(bench):
    script = f"""
with traaviis.Store("small/store") as store, serving(store, "lab", name="run") as desk:
    episode = desk.open(desk.task_named("one"))
    episode.call("bash", {{"command": "{ANSWER}; head -c 900K /dev/urandom"}})
    refused(lambda: episode.call("submit", {{}}))
    assert episode.call("submit", {{}}).reward == 1
    assert [record.attempt for record in desk.run.records.values()] == [1]
"""
    on_a_small_disk(bench.shell_lab().packed(), script)


def test_a_served_episode_whose_scoring_was_disturbed_is_scored_again(bench):
    class Shaken:
        """The real verifier, on a machine that fails once."""

        def __init__(self, verifier):
            self.verifier, self.faults = verifier, [Disturbed("DISK_FULL", "no room", "")]

        def __getattr__(self, name):
            return getattr(self.verifier, name)

        def verify(self, *arguments):
            if self.faults:
                raise self.faults.pop()
            return self.verifier.verify(*arguments)

    bench.shell_lab().packed()
    with Store(bench / ".trvs") as store, serving(store, "lab") as desk:
        episode = desk.open(desk.task_named("one"))
        wired = desk.kernel._find(episode._session).wired
        wired["tests"] = Shaken(wired["tests"])
        episode.call("bash", {"command": ANSWER})
        assert episode.call("submit", {}).reward == 1
        assert [r.retries for r in desk.run.records.values()] == [["no room"]]


def test_notes_past_their_limits_are_named(bench):
    script = "cd $TRVS_NOTES; truncate -s 70M long; ln -s x link; touch $(seq 1000 1256)"
    ran = bench.shell_lab().packed().run("eval-one", "lab", "--json", *sh(script))
    assert "not all notes were kept" in ran.err
    shown = bench.run("show", ran.json["episode_id"]).out
    for line in ("1256: past the limit of 256 notes", "link: not a regular file", "| long: "):
        assert line in shown
    assert "agent/1255" in shown


def peak_of(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


STEP = '{"role": "tool", "step": 100000, "content": [{"text": "ok"}]},'


def test_a_long_transcript_is_reported_in_less_memory_than_its_size(bench):
    steps = (
        f"(echo '{{\"messages\": [\"start\",'; yes '{STEP}' | head -n 320000; echo '\"end\"]}}')"
    )
    script = f"{steps} | tr -d '\\n' > $TRVS_NOTES/transcript.json"
    bench.shell_lab().packed().evaluate("--name=run", *sh(script))
    with Store(bench / ".trvs") as store:
        write_report = traaviis.write_report
        _, peak = peak_of(lambda: write_report(store, "run", bench / "run.html"))
    assert peak < 320000 * len(STEP)


@pytest.mark.parametrize(
    ("head", "last"),
    [
        ('"schema_version": "ATIF", "x": NaN, "steps"', {"metrics": {"completion_tokens": 7}}),
        (
            '"info": {"model_stats": {}}, "messages"',
            {"extra": {"response": {"usage": {"completion_tokens": 7}}}},
        ),
    ],
)
def test_usage_is_read_without_unpacking_the_transcript(head, last):
    data = f"{{{head}: [{STEP * 20000}{json.dumps(last)}]}}".encode()
    usage, peak = peak_of(lambda: usage_of({"t.json": data}, b""))
    assert usage == {"output_tokens": 7}
    assert peak < 4 * len(data)


def test_show_prints_only_the_end_of_an_endless_line(bench):
    receipt = bench.shell_lab().packed().episode("head -c 900K /dev/zero | tr '\\0' x; echo END")
    shown = bench.run("show", receipt["episode_id"]).out
    assert "xEND" in shown
    assert len(shown) < 20_000


def test_an_objective_too_long_for_an_argument_is_refused_before_any_score(bench):
    bench.shell_lab().edit_lab('objective = "one"', f'objective = "{"é" * 70_000}"')
    [entry] = bench.packed().evaluate(*sh(ANSWER), "{objective}", code=1)["episodes"]
    assert (entry["episode_id"], entry["reward"]) == (None, None)
    assert "the objective has 140000 bytes" in entry["error"]
    assert bench.episode(f"grep -q éé $TRVS_TASK && {ANSWER}")["reward"] == 1


@pytest.mark.parametrize("source", ["", "\ufeff\n; soon\n"])
def test_an_empty_world_file_gets_no_id(bench, source):
    bench.write({"empty.wrl": source})
    assert bench.refuses("WRL_EMPTY", "id", "empty.wrl").out == ""


def test_idle_episodes_are_closed_even_after_one_could_not_be(bench):
    bench.shell_lab().packed()
    with Store(bench / ".trvs") as store, serving(store, "lab", idle_seconds=0.2) as desk:
        desk.idle_seconds = 3600
        first, second = (desk.open(desk.task_named("one")) for _ in range(2))
        first._cleanup.callback(os.rmdir, bench / "missing")
        with pytest.warns(match="could not be cleared away"):
            desk.idle_seconds = 0
            wait_until(lambda: second.is_over)
        third = desk.open(desk.task_named("one"))
        wait_until(lambda: third.is_over)


def test_a_store_that_another_command_never_lets_go_is_refused(bench, monkeypatch):
    Store(bench / ".trvs", create=True).close()
    monkeypatch.setattr(database, "PATIENCE_SECONDS", 0.01)
    held = os.open(bench / ".trvs", os.O_RDONLY)
    fcntl.flock(held, fcntl.LOCK_EX)
    with pytest.raises(Disturbed, match="STORE_BUSY"):
        Store(bench / ".trvs")
    os.close(held)
    Store(bench / ".trvs").close()


def test_gc_drops_stale_memos_and_locks(bench, store, monkeypatch):
    monkeypatch.setenv("TRVS_CACHE_DIR", str(bench / "cache"))
    with store.batch() as batch:
        refs.move(batch, "keep/it", kept := batch.put(b"kept"))
        dropped = batch.put(b"dropped")
    store.remember(b"fresh", b"1", kept)
    store.remember(b"orphan", b"2", dropped)
    old = Memo(int(time.time()) - 31 * 86400, ids.to_key(kept), b"3").row(b"old")
    store.database.write(lambda t: t.put_all("memo", [(b"old", old), (b"damaged", b"x")]))
    (store.path / "tmp/run-killed").touch()
    assert [store.recall(key) for key in (b"old", b"orphan", b"damaged")] == [b"3", b"2", None]
    traaviis.gc(store)
    assert store.database.read(lambda tables: tables.count("memo")) == 1
    assert store.recall(b"fresh") == b"1"
    assert not list((store.path / "tmp").iterdir())
    traaviis.gc(store, clear_cache=True)
    assert store.recall(b"fresh") is None
