"""The object database, refs, and the plumbing over them."""

import os
import random
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import read_tree, write

import traaviis
from traaviis import Refusal, Store
from traaviis.objects import ids, records, refs


def put(store, data):
    with store.batch() as batch:
        return batch.put(data)


def overwrite(store, oid, record):
    store.database.write(lambda tables: tables.put("objects", ids.to_key(oid), record))


@given(st.binary(), st.integers(0), st.integers(0, 7))
def test_a_flipped_bit_is_never_served_and_a_good_copy_heals_it(store, data, place, bit):
    oid = put(store, data)
    assert store.read(oid) == data
    record = bytearray(store.record(oid))
    record[place % len(record)] ^= 1 << bit
    overwrite(store, oid, bytes(record))
    with pytest.raises(Refusal, match="OBJECT_CORRUPT"):
        store.read(oid)
    assert store.read(put(store, data)) == data


def test_other_bytes_under_a_valid_checksum_are_never_served(store):
    oid = put(store, b"true")
    overwrite(store, oid, dict(records.encode({oid: b"false"}))[oid])
    with pytest.raises(Refusal, match="OBJECT_CORRUPT"):
        store.read(oid)


def test_a_large_object_is_checked_before_its_first_byte_is_served(store):
    data = random.Random(1).randbytes(3 << 20)
    oid = put(store, data)
    [file] = store.large_objects.iterdir()
    file.write_bytes(file.read_bytes()[:-1] + b"?")
    with pytest.raises(Refusal, match="OBJECT_CORRUPT"):
        store.stream(oid)
    assert store.read(put(store, data)) == data


def test_a_batch_reads_its_own_objects_while_it_sends_them_ahead(store):
    contents = [random.Random(n).randbytes(200_000) for n in range(400)]
    with store.batch() as batch:
        written = []
        for content in contents:
            written.append(batch.put(content))
            assert batch.read(written[len(written) // 2]) == contents[len(written) // 2]
    assert [store.read(oid) for oid in written] == contents
    assert (store.path / "data.mdb").stat().st_size > 64 << 20, "the first map was outgrown"


def test_objects_and_refs_commit_together_or_not_at_all(store):
    with pytest.raises(Refusal, match="REF_MOVED"), store.batch() as batch:
        oid = batch.put(b"new")
        refs.move(batch, "keep/a", oid)
        refs.move(batch, "keep/b", oid, expected=oid)
    assert not store.has(oid)
    assert refs.listing(store) == {}


def test_update_ref_is_a_compare_and_swap_with_a_log(bench, store):
    first, second = put(store, b"1"), put(store, b"2")
    bench.run("update-ref", "keep/x", first, "")
    bench.refuses("REF_MOVED", "update-ref", "keep/x", second, "")
    bench.refuses("REF_MOVED", "update-ref", "keep/x", second, second)
    bench.run("update-ref", "keep/x", second, first)
    assert bench.run("show-ref").out == f"{second} keep/x\n"
    assert [move.new for _, move in store.database.read(refs.moves)] == [second, first]
    bench.refuses("NAME_INVALID", "update-ref", "keep/../x", first)
    bench.refuses("OBJECT_MISSING", "update-ref", "keep/y", ids.object_id(b"3"))
    bench.run("update-ref", "-d", "keep/x")
    assert bench.run("show-ref", "keep/", code=1).out == ""
    assert store.database.read(refs.moves) == []


def test_a_ref_a_bare_name_and_a_prefix_all_name_an_object(bench):
    task = bench.shell_lab().pack()["tasks"]["one"]
    names = ["tasks/lab/one", "lab/one", "one", task[:14], task[5:16], task]
    assert bench.run("rev-parse", *names).out.split() == [task] * len(names)
    bench.refuses("NAME_UNKNOWN", "rev-parse", "nothing")
    bench.refuses("KIND_MISMATCH", "checkout-snapshot", task, "out")


def test_an_ambiguous_prefix_is_refused(store):
    with store.batch() as batch:
        prefixes = [batch.put(b"%d" % number)[:11] for number in range(1000)]
    with pytest.raises(Refusal, match="NAME_AMBIGUOUS"):
        traaviis.rev_parse(store, max(prefixes, key=prefixes.count))


def test_cat_object_batch_answers_each_line_as_it_comes(bench, store):
    oid, absent = put(store, b"a\nb"), ids.object_id(b"absent")
    with bench.start("cat-object", "--batch", stdin=subprocess.PIPE) as process:
        process.stdin.write(f"{oid}\r\n\n".encode())
        process.stdin.flush()
        assert process.stdout.readline() == f"{oid} 3\n".encode()
        assert process.stdout.read(4) == b"a\nb\n"
        assert process.communicate(absent.encode())[0] == f"{absent} missing\n".encode()
    assert process.returncode == 2


def test_the_store_is_found_upward_and_only_writing_makes_one(bench):
    bench.env.clear()
    bench.write({"deep/er/file": "x"})
    bench.refuses("STORE_MISSING", "show-ref")
    oid = bench.run("hash-object", "deep/er/file").out.strip()
    assert not (bench / ".trvs").exists()
    bench.run("hash-object", "-w", "deep/er/file")
    assert (bench / ".trvs/.gitignore").read_text() == "*\n"
    bench.path /= "deep/er"
    assert bench.run("cat-object", oid).raw == b"x"


def test_a_store_of_a_newer_format_is_refused_untouched(bench):
    bench.run("hash-object", "-w", "--stdin")
    (bench / ".trvs/format").write_text("traaviis.store.v99\n")
    before = read_tree(bench / ".trvs")
    bench.refuses("STORE_FORMAT", "hash-object", "-w", "--stdin", stdin=b"more")
    assert read_tree(bench / ".trvs") == before


names = st.text("ab é.-\n\\", min_size=1, max_size=4).filter(lambda name: name.strip("."))
entries = st.tuples(st.binary(max_size=40), st.booleans()) | st.sampled_from(["a", "../x", "/etc"])


@given(st.dictionaries(names.filter(lambda name: ".." not in name), entries, min_size=1))
def test_a_checkout_is_the_frozen_tree_byte_for_byte(store, tmp_path_factory, tree):
    root = tmp_path_factory.mktemp("tree")
    (root / "in/sub").mkdir(parents=True)
    for name, entry in tree.items():
        place = root / "in/sub" / name
        if isinstance(entry, str):
            place.symlink_to(entry)
        else:
            place.write_bytes(entry[0])
            place.chmod(0o775 if entry[1] else 0o664)
    snapshot = traaviis.write_snapshot(store, root / "in")
    traaviis.checkout_snapshot(store, snapshot, root / "out")
    assert read_tree(root / "out") == read_tree(root / "in")
    assert traaviis.write_snapshot(store, root / "out") == snapshot


def test_a_character_split_between_reads_is_still_text(store, tmp_path):
    write(tmp_path / "in", {"text": "x" + "é" * 99_999, "cut": b"x\xc3", "crlf": "a\r\n"})
    snapshot = store.document(traaviis.write_snapshot(store, tmp_path / "in"))
    assert snapshot["binary_paths"] == ["crlf", "cut"]
    assert "symlinks" not in snapshot


def test_only_a_git_work_tree_leaves_out_what_is_ignored(bench, store):
    def frozen(folder):
        return sorted(store.document(bench.run("write-snapshot", folder).out.strip())["files"])

    write(bench / "p", {".gitignore": "*.log\nvendor/\n", "a.log": "", "b": "", "vendor/c.log": ""})
    os.mkfifo(bench / "p/pipe")
    assert frozen("p") == [".gitignore", "a.log", "b", "vendor/c.log"]
    subprocess.run(["git", "init", "-q", bench / "p"], check=True)
    assert frozen("p") == [".gitignore", "b"]
    assert frozen("p/vendor") == ["c.log"]


def test_verify_closure_names_what_is_missing(bench, store):
    env = bench.shell_lab().pack()["env_id"]
    assert bench.run("verify-closure", env, "--json").json["outcome"] == "closed"
    blob = ids.object_id(b"no\n")
    store.database.write(lambda tables: tables.delete("objects", ids.to_key(blob)))
    assert blob in bench.run("verify-closure", "lab", code=1).out


def test_two_opens_in_one_process_share_the_store(store):
    with Store(store.path) as again:
        oid = put(again, b"x")
    assert store.read(oid) == b"x"
