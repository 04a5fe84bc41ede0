"""Foreign packs and packages are refused quickly, in little memory, with nothing written."""

import contextlib
import io
import json
import struct

import pytest
import zstandard
from blake3 import blake3
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ANSWER, sh

import traaviis
from traaviis import Refusal, Store
from traaviis.objects import ids
from traaviis.objects.canonical import canonical

MEMORY_CAP = ["prlimit", f"--as={700 << 20}"]


def sealed(pieces):
    """Write a pack by the documented format, from its unpacked bytes."""
    compressor = zstandard.ZstdCompressor().compressobj()
    body = b"TRVSPACK1\n" + b"".join(map(compressor.compress, pieces)) + compressor.flush()
    return body + blake3(body).digest()


def head(**fields):
    text = canonical({"roots": [], "refs": {}, **fields})
    return struct.pack(">I", len(text)) + text


def entry(oid, size):
    return ids.to_key(oid) + struct.pack(">Q", size)


def unpacked(*objects, **fields):
    """`objects` are pairs of a kind and bytes. The first is the root."""
    named = [(ids.object_id(data, kind), data) for kind, data in objects]
    fields = {
        "roots": [named[0][0]],
        "objects": len(named),
        "size": sum(len(data) for _, data in named),
        **fields,
    }
    return [head(**fields), *(entry(oid, len(data)) + data for oid, data in named)]


def snapshot(files, **more):
    return (
        "snap",
        canonical(
            {
                "files": dict.fromkeys(files, ids.object_id(b"x")),
                "file_modes": dict.fromkeys(files, "0644"),
                **more,
            }
        ),
    )


X = ("blob", b"x")
BOMBS = {
    "zeros": lambda: [
        head(objects=1),
        entry(ids.object_id(b""), 1 << 31),
        *[bytes(1 << 20)] * 2048,
    ],
    "a huge count": lambda: [head(objects=10**12)],
    "a huge header": lambda: [struct.pack(">I", 2**32 - 1), bytes(1 << 20)],
    "a huge document": lambda: [
        head(objects=1),
        entry(ids.document_id("task", {}), 1 << 40),
        bytes(1 << 20),
    ],
    "deep nesting": lambda: unpacked(("task", b'{"a":' * 200_000 + b"1" + b"}" * 200_000)),
    "a swarm of values": lambda: unpacked(("finding", b'{"a":[' + b"[]," * 15_000_000 + b"[]]}")),
    "a repeated object": lambda: unpacked(X, X),
    "a missing object": lambda: unpacked(snapshot(["a"])),
    "a stowaway": lambda: unpacked(X, ("blob", b"y")),
    "another spelling": lambda: unpacked(("finding", b'{"a": 1}')),
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_a_hostile_pack_is_refused_under_a_memory_cap(bench, bomb):
    bench.write({"hostile.trvs": sealed(BOMBS[bomb]())})
    bench.prefix = MEMORY_CAP
    assert "[PACK_" in bench.run("unpack-objects", "hostile.trvs", code=2).err
    assert bench.run("fsck", "--json").json["objects"] == 0
    assert list((bench / ".trvs/tmp").iterdir()) == []
    bench.run("verify-eval", "hostile.trvs", code=1)


def test_a_pack_written_from_the_docs_is_read_and_honest_zeros_are_no_bomb(bench, stranger):
    bench.run("unpack-objects", stdin=sealed(unpacked(snapshot(["a"]), X)))
    (bench / "zeros").write_bytes(bytes(300 << 20))
    oid = bench.run("hash-object", "-w", "zeros").out.strip()
    stranger.prefix = MEMORY_CAP
    assert (
        stranger.run("unpack-objects", stdin=bench.run("pack-objects", oid).raw).out.strip() == oid
    )


@pytest.mark.parametrize(
    "tree",
    [
        snapshot(["../escaped"]),
        snapshot(["/escaped"]),
        snapshot([".git/hooks/post-commit"]),
        snapshot(["up/escaped"], symlinks={"up": ".."}),
        snapshot(["a", "a/b"]),
        snapshot(["d/" * 2000 + "f"]),
    ],
    ids=range(6),
)
def test_a_tree_that_would_escape_is_never_written(bench, tree):
    bench.run("unpack-objects", stdin=sealed(unpacked(tree, X)))
    oid = ids.object_id(tree[1], "snap")
    bench.refuses("PATH_UNSAFE", "checkout-snapshot", oid, "in/out")
    task = bench.object(bench.shell_lab().pack()["tasks"]["one"]) | {
        "subject": {"snapshot_id": oid}
    }
    written = bench.run(
        "hash-object", "-wt", "task", "--stdin", stdin=json.dumps(task).encode()
    ).out.strip()
    bench.refuses("PATH_UNSAFE", "eval-one", written, *sh(ANSWER))
    assert list(bench.path.rglob("escaped")) == []


def test_a_tree_that_names_one_blob_without_end_is_refused(bench):
    blob = bytes(8 << 20)
    files = [f"f{number}" for number in range(1000)]
    tree = canonical(
        {
            "files": dict.fromkeys(files, ids.object_id(blob)),
            "file_modes": dict.fromkeys(files, "0644"),
        }
    )
    bench.run("unpack-objects", stdin=sealed(unpacked(("snap", tree), ("blob", blob))))
    bench.refuses("TREE_TOO_LARGE", "checkout-snapshot", ids.object_id(tree, "snap"), "out")


@pytest.mark.parametrize(
    "text", ["[" * 1_000_000, '{"tasks":[' + "{}," * 15_000_000 + "{}]}", " " * (70 << 20)], ids=len
)
def test_a_hostile_manifest_is_refused_under_a_memory_cap(bench, text):
    bench.shell_lab().pack("pkg")
    bench.write({"pkg/environment.json": text})
    bench.prefix = MEMORY_CAP
    assert "environment.json" in bench.run("verify-bundle", "pkg", code=1).err
    bench.run("eval", "pkg", *sh(ANSWER), code=2)


edits = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 9), st.binary(max_size=9)), min_size=1, max_size=3
)
values = (
    st.none()
    | st.integers()
    | st.text(max_size=3)
    | st.just([])
    | st.just({})
    | st.just([[1]])
    | st.just({"a": 1})
)


def test_the_reader_survives_fuzzing_below_the_checksum(bench):
    bench.shell_lab().packed().evaluate("--name=run", *sh(ANSWER))
    data = bench.run("pack-objects", "run", "lab").raw
    plain = zstandard.ZstdDecompressor().decompressobj().decompress(data[10:-32])

    @settings(max_examples=600)
    @given(edits)
    def check(edits):
        fuzzed = plain
        for share, removed, inserted in edits:
            at = int(share**3 * len(fuzzed))
            fuzzed = fuzzed[:at] + inserted + fuzzed[at + removed :]
        with contextlib.suppress(Refusal):
            traaviis.unpack_objects(store, io.BytesIO(sealed([fuzzed])), force=True)

    with Store.temporary() as store:
        check()
        assert traaviis.fsck(store).faults == []


def test_a_receipt_with_any_value_replaced_never_closes_falsely_and_never_crashes(bench, store):
    receipt = bench.shell_lab().packed().episode(ANSWER)

    def places(value, path=()):
        yield path
        for key, inner in value.items() if isinstance(value, dict) else ():
            yield from places(inner, (*path, key))

    @settings(max_examples=80)
    @given(
        st.sampled_from([path for path in places(receipt) if path and path != ("episode_id",)]),
        values,
    )
    def check(path, value):
        forged = holder = json.loads(json.dumps(receipt))
        for key in path[:-1]:
            holder = holder[key]
        holder[path[-1]] = value
        with store.batch() as batch:
            oid = batch.put_document("episode", forged)
        [replay] = traaviis.verify_episodes([oid], store, jobs=1)
        # Only the runner's own account of the run is taken on trust.
        assert replay.outcome != "closed" or path[0] == "execution_facts"
        with contextlib.suppress(Refusal):
            traaviis.show(store, oid)

    check()
