"""Many commits of one repository share their files and their snapshots' text."""

import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from objects.test_store import overwrite
from support import sh, write

import traaviis
from traaviis import Refusal
from traaviis.formats import packages
from traaviis.formats.admission import write_package
from traaviis.objects import ids, records, refs
from traaviis.objects.documents import load
from traaviis.objects.store import Transaction
from traaviis.objects.trees import Snapshot, TreeBuilder
from traaviis.sandbox.cache import Cache
from traaviis.substrates.repository import freeze

MANY = {f"many/{number}": ("644", b"%d" % number) for number in range(600)}


def history(folder, trees):
    """Commit each tree of path to (mode, content), and return the commits' names."""
    stream = b""
    for tree in trees:
        stream += b"commit refs/heads/main\ncommitter a <a@b.invalid> 0 +0000\ndata 0\ndeleteall\n"
        for path, (mode, data) in tree.items():
            entry = b"inline %s\ndata %d\n%s" % (path.encode(), len(data), data)
            entry = b"%s %s" % (b"1" * 40, path.encode()) if mode == "160000" else entry
            stream += b"M %s %s\n" % (mode.encode(), entry)
    git = ["git", "-C", folder]
    folder.mkdir(exist_ok=True)
    subprocess.run([*git, "init", "-q", "-b", "main"], check=True)
    subprocess.run([*git, "fast-import", "--quiet"], input=stream, check=True)
    return subprocess.check_output([*git, "rev-list", "--reverse", "main"], text=True).split()


def lab_of_commits(bench, count):
    trees = [MANY | {"answer": ("644", b"version %d" % number)} for number in range(count)]
    tasks = (
        f'[[task]]\nname = "t{number}"\nsubject = {{ git = "../repo", rev = "{commit}" }}\n'
        for number, commit in enumerate(history(bench / "repo", trees))
    )
    defaults = '[defaults]\nobjective = "x"\ntest = [{ run = ["false"], baseline = [1] }]\n'
    bench.write({"lab/env.toml": defaults + "".join(tasks)})
    return bench / "lab"


def snapshot(store, changed, count=5000):
    with store.batch() as batch:
        tree = TreeBuilder(batch)
        for number in range(count):
            tree.add_file(f"some/folder/{number}.py", [b"%d" % number], 0o644)
        for path, data in changed.items():
            tree.add_file(path, [data], 0o644)
        return batch.put_document("snap", tree.document())


def stored_bytes(store):
    return sum(len(record) for page in store.database.pages("objects") for _, record in page)


entries = st.tuples(
    st.sampled_from(["644", "755", "120000", "160000"]), st.sampled_from([b"a", b"b\r\n", b"\xff"])
).filter(lambda entry: entry != ("120000", b"\xff"))
places = st.sampled_from(["a", "a/b", "in/é x", "in/a", "in/a/b", "in/skip", "inner"])


@settings(max_examples=20)
@given(st.lists(st.dictionaries(places, entries), min_size=2, max_size=4), st.booleans())
def test_moving_between_commits_gives_what_reading_each_gives(
    store, tmp_path_factory, trees, from_inside
):
    repository = tmp_path_factory.mktemp("repo")
    commits = history(repository, trees)
    (repository / "in").mkdir()
    root, excluded = repository / "in" if from_inside else repository, lambda p: "skip" in p
    moving = freeze.History(TreeBuilder(Transaction(store)), root, excluded)
    for commit in (*commits, commits[0]):
        anew = TreeBuilder(Transaction(store))
        assert moving.move_to(commit) == freeze.add_revision(anew, root, commit, excluded)
        assert moving.tree.document() == anew.document()


def test_packing_reads_a_file_once_however_many_commits_hold_it(bench, store, monkeypatch):
    read, add = [], TreeBuilder.add_file
    monkeypatch.setattr(TreeBuilder, "add_file", lambda *asked: read.append(1) or add(*asked))
    traaviis.pack(store, lab_of_commits(bench, 5))
    assert len(read) == len(MANY) + 5


@given(st.lists(st.binary(max_size=3000)).map(b'","'.join))
def test_parts_join_to_the_document(data):
    assert b"".join(records.cut(data)) == data


def test_a_near_snapshot_costs_a_small_share_of_the_first(store):
    first = snapshot(store, {}, 12_000)
    before = stored_bytes(store)
    second = snapshot(store, {"some/folder/7.py": b"edited", "some/new": b"new"}, 12_000)
    assert store.size(first) > records.INLINE_LIMIT
    assert stored_bytes(store) - before < store.size(second) // 40
    assert ids.object_id(store.read(second), "snap") == second


def test_a_snapshot_outlives_the_one_that_it_shares_parts_with(store):
    dropped, kept = snapshot(store, {"a": b"1"}, 900), snapshot(store, {"a": b"2"}, 900)
    assert {*records.parts_of(store.record(dropped))} & {*records.parts_of(store.record(kept))}
    with store.batch() as batch:
        refs.move(batch, "keep/tree", kept)
    traaviis.gc(store)
    health = traaviis.fsck(store)
    assert (store.has(dropped), health.faults, health.unreachable) == (False, [], 0)
    assert len(load(store, kept, Snapshot).files) == 901


@pytest.mark.parametrize("damage", ["lost part", "altered part", "altered list", "other form"])
def test_a_damaged_part_is_named_and_pulling_heals_it(store, tmp_path, damage):
    tree = snapshot(store, {}, 400)
    with store.batch() as batch:
        refs.move(batch, "keep/tree", tree)
    traaviis.push(store, tmp_path / "remote", ["keep/tree"])
    record = store.record(tree)
    part = records.parts_of(record)[1]
    if damage == "lost part":
        store.database.write(lambda tables: tables.delete("objects", ids.to_key(part)))
    elif damage == "altered part":
        overwrite(store, part, store.record(part)[:-1])
    else:
        overwrite(store, tree, record[:-1] if damage == "altered list" else b"\0" + record[1:])
    with pytest.raises(Refusal, match="OBJECT_CORRUPT"):
        store.read(tree)
    with pytest.raises(Refusal, match="STORE_DAMAGED"):
        traaviis.gc(store)
    for quick in (False, True):
        faults = {
            fault.subject: fault.affects for fault in traaviis.fsck(store, quick=quick).faults
        }
        assert faults == {
            each: ["keep/tree"] for each in {tree, part if "part" in damage else tree}
        }
    assert traaviis.pull(store, tmp_path / "remote").objects == 1
    assert traaviis.fsck(store).faults == []


def test_large_subjects_travel_as_one_pack_that_is_checked(bench, store, stranger, monkeypatch):
    lab = lab_of_commits(bench, 3)
    listed = traaviis.pack(store, lab)
    monkeypatch.setattr(packages, "MAX_LISTED_SUBJECT_BYTES", 100_000)
    packed = traaviis.pack(store, lab, stranger / "pkg")
    assert packed.id == listed.id
    assert len(store.document(packed.labels.bundle_id)["members"]) == 5
    opened = stranger.run("open-environment", "pkg", "--json").json
    assert (opened["env_id"], opened["bundle_id"]) == (packed.id, packed.labels.bundle_id)
    traaviis.archive_bundle(store, "lab", bench / "lab.trvs")
    assert traaviis.verify_bundle(bench / "lab.trvs").bundle_id == packed.labels.bundle_id

    def refusal():
        # This store holds the subjects, which must not stand in for the package's own.
        with pytest.raises(Refusal) as caught:
            traaviis.open_environment(store, stranger / "pkg")
        return caught.value.code

    pack = stranger / "pkg/subjects.pack"
    good = pack.read_bytes()
    for bad in (good[:-1], b"x" + good[1:], good[:99] + bytes([good[99] ^ 1]) + good[100:]):
        pack.write_bytes(bad)
        assert refusal() in ("PACK_CORRUPT", "PACK_LIMIT")
    shutil.copy(bench / "lab.trvs", pack)
    assert refusal() == "REOPEN_SUBJECT_ID"
    pack.unlink()
    assert refusal() == "BUNDLE_MEMBER_MISSING"
    shutil.rmtree(stranger / "pkg")
    write_package(Transaction(store), listed.labels.bundle_id, stranger / "pkg")
    pack.write_bytes(good)
    assert refusal() == "BUNDLE_MEMBER_EXTRA"


def test_commits_run_at_once_see_only_their_own_objects(bench):
    lab_of_commits(bench, 4)
    bench.env["TRVS_CACHE_DIR"] = str(bench / "cache")
    look = "git fsck --unreachable 2>&1; git cat-file --batch-all-objects --batch | grep -a version"
    entries = bench.packed().evaluate("-j", "4", *sh(look))["episodes"]
    for entry in entries:
        assert bench.printed(bench.object(entry["episode_id"])) == f"version {entry['name'][1]}\n"


def test_room_is_made_before_an_entry_is_built(tmp_path, monkeypatch):
    monkeypatch.setenv("TRVS_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TRVS_CACHE_LIMIT", "1M")
    cache = Cache()
    for name in ("older", "old"):
        cache.entry("test", name, lambda root: write(root, {"file": bytes(400_000)}))

    def inner(root):
        cache.make_room(root, 400_000)
        assert not cache.has("test", "old"), "the other build's claim counts too"

    def outer(root):
        cache.make_room(root, 400_000)
        assert (cache.has("test", "older"), cache.has("test", "old")) == (False, True)
        cache.entry("test", "inner", inner)

    cache.entry("test", "outer", outer)
