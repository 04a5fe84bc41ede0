"""Freezing a tree again reads only what changed, and gives what a first freezing would."""

import json
import os
import random
import time
import types

import pytest
from support import write

import traaviis
from traaviis import Store
from traaviis.formats import packages
from traaviis.objects import ids, records, refs, trees
from traaviis.objects.canonical import pretty
from traaviis.substrates.repository import freeze

HOUR = 3600 * 10**9


def set_clock(monkeypatch, now):
    monkeypatch.setattr(freeze, "time", types.SimpleNamespace(time_ns=lambda: now))


@pytest.fixture
def tree(tmp_path, monkeypatch):
    """A tree that is worth remembering, and was written long ago."""
    monkeypatch.setenv("TRVS_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(freeze, "MIN_FILES_TO_REMEMBER", 1)
    set_clock(monkeypatch, time.time_ns() + HOUR)
    write(tmp_path / "tree", {"a": "one", "b/c": "two\r\n", "b/d": "three"})
    (tmp_path / "tree/link").symlink_to("a")
    return tmp_path / "tree"


@pytest.fixture
def opened(monkeypatch):
    names, read_pieces = [], trees.read_pieces

    def noting(path):
        names.append(os.path.basename(path))
        return read_pieces(path)

    monkeypatch.setattr(trees, "read_pieces", noting)
    return names


def frozen_anew(tree):
    with Store.temporary() as other:
        return traaviis.write_snapshot(other, tree)


def damage(store, oid, how):
    key, record = ids.to_key(oid), store.record(oid)
    if records.in_file(record):
        file = records.file_of(store.large_objects, oid)
        file.unlink() if how == "lost" else file.write_bytes(file.read_bytes()[:-1] + b"?")
    elif how == "lost":
        store.database.write(lambda tables: tables.delete("objects", key))
    else:
        flipped = record[:-1] + bytes([record[-1] ^ 1])
        store.database.write(lambda tables: tables.put("objects", key, flipped))


def test_only_what_changed_is_read_again(store, tree, opened):
    first = traaviis.write_snapshot(store, tree)
    opened.clear()
    assert (traaviis.write_snapshot(store, tree), opened) == (first, [])
    (tree / "a").chmod(0o755)
    (tree / "b/d").rename(tree / "b/e")
    second = traaviis.write_snapshot(store, tree)
    assert sorted(opened) == ["a", "e"]
    assert first != second == frozen_anew(tree)


def test_an_edit_that_keeps_the_size_and_the_mtime_is_caught(store, tree):
    first, before = traaviis.write_snapshot(store, tree), (tree / "a").stat()
    while (tree / "a").stat().st_ctime_ns == before.st_ctime_ns:
        (tree / "a").write_text("owe")
    os.utime(tree / "a", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert first != traaviis.write_snapshot(store, tree) == frozen_anew(tree)


@pytest.mark.parametrize(("ctime", "later"), [(HOUR + 1, 10**7), (HOUR, 2 * 10**9)])
def test_an_edit_within_one_tick_of_the_clock_is_caught(store, tree, monkeypatch, ctime, later):
    def on_a_stopped_clock(root, excluded):
        return [
            (path, os.stat_result(tuple(status), {"st_mtime": 0.0, "st_ctime_ns": ctime}))
            for path, status in everything(root, excluded)
        ]

    everything = freeze._everything
    monkeypatch.setattr(freeze, "_everything", on_a_stopped_clock)
    set_clock(monkeypatch, ctime + later)
    first = traaviis.write_snapshot(store, tree)
    (tree / "a").write_text("owe")
    set_clock(monkeypatch, ctime + HOUR)
    assert first != traaviis.write_snapshot(store, tree) == frozen_anew(tree)


@pytest.mark.parametrize("how", ["lost", "damaged"])
def test_a_lost_or_damaged_object_is_stored_again(store, tree, how):
    large = random.Random(0).randbytes(records.INLINE_LIMIT + 1)
    write(tree, {"large": large, **{f"{n:0200}": "" for n in range(80)}})
    snapshot = traaviis.write_snapshot(store, tree)
    part = records.parts_of(store.record(snapshot))[0]
    for oid in (ids.object_id(b"one"), ids.object_id(large), snapshot, part):
        damage(store, oid, how)
        assert traaviis.verify_closure(store, [snapshot]).faults
        assert traaviis.write_snapshot(store, tree) == snapshot
        assert not traaviis.verify_closure(store, [snapshot]).faults


def test_a_damaged_or_unusable_cache_changes_nothing(store, tree, monkeypatch):
    first = traaviis.write_snapshot(store, tree)
    [kept] = tree.parent.glob("cache/entries/*/content/*")
    kept.write_bytes(kept.read_bytes().replace(first.encode(), b"snap-" + b"0" * 64))
    assert traaviis.write_snapshot(store, tree) == first
    monkeypatch.setenv("TRVS_CACHE_DIR", str(tree / "a/cache"))
    assert traaviis.write_snapshot(store, tree) == first


def test_a_cache_inside_the_tree_is_no_part_of_it(store, tree, monkeypatch):
    first = traaviis.write_snapshot(store, tree)
    monkeypatch.setenv("TRVS_CACHE_DIR", str(tree / "cache"))
    assert [traaviis.write_snapshot(store, tree) for _ in range(2)] == [first, first]


def test_packing_again_heals_the_bundle_and_follows_the_source(bench, store, tree, monkeypatch):
    monkeypatch.setattr(packages, "_MIN_BYTES_TO_REMEMBER", 0)
    lab = bench.shell_lab() / "lab"
    bundle_id = traaviis.pack(store, lab).labels.bundle_id
    members = {m["path"]: m["sha256"] for m in store.document(bundle_id)["members"]}
    for oid in (bundle_id, f"sha256:{members['snapshot.json']}", ids.object_id(b"no\n")):
        damage(store, oid, "damaged")
        assert traaviis.pack(store, lab).labels.bundle_id == bundle_id
        assert not traaviis.fsck(store).faults
    write(lab, {"README.md": "new"})
    assert traaviis.pack(store, lab).labels.bundle_id != bundle_id


def test_dropping_refs_drops_their_log_and_no_other(store):
    with store.batch() as batch:
        for name in "abc":
            refs.move(batch, f"keep/{name}", batch.put(name.encode()))
    with store.batch() as batch:
        refs.move(batch, "keep/a", None)
        refs.move(batch, "keep/c", None)
    assert [move.ref for _, move in store.database.read(refs.moves)] == ["keep/b"]


@pytest.mark.parametrize("odd", [1e-07, 1e22, 10**30, -0.0, float("nan"), '\x00\x7f"é\u2028'])
def test_a_large_document_is_printed_as_a_small_one_is(odd):
    value = {"z": [{}, [], [[]], {"é": odd}, None], "a": "x" * (1 << 19)}
    expected = json.dumps(value, sort_keys=True, ensure_ascii=False, indent=2)
    assert pretty(value) == f"{expected}\n".encode()
