"""Canonical JSON and the id of every rung."""

import hashlib
import json

import pytest
import rfc8785
from hypothesis import given
from hypothesis import strategies as st
from support import VECTORS

from traaviis import Refusal
from traaviis.objects import ids, paths
from traaviis.objects.canonical import canonical, parse

ID_VECTORS = json.loads((VECTORS / "v1/ids.json").read_text())


def json_values(leaves, keys):
    return st.recursive(
        st.none() | st.booleans() | st.text() | leaves,
        lambda inner: st.lists(inner, max_size=4) | st.dictionaries(keys, inner, max_size=4),
        max_leaves=12,
    )


numbers = st.integers() | st.floats(allow_nan=False, allow_infinity=False)
documents = st.dictionaries(st.text(), json_values(numbers, st.text()), max_size=5)


@pytest.mark.parametrize("vector", ID_VECTORS, ids=lambda v: f"{v['kind']}: {v['note']}")
def test_every_vector_is_reproduced(vector):
    assert ids.document_id(vector["kind"], vector["document"]) == vector["id"]


@pytest.mark.parametrize(
    ("value", "ours", "theirs"),
    [
        (1.0, "1.0", "1"),
        (-0.0, "-0.0", "0"),
        (1e-7, "1e-07", "1e-7"),
        (1e16, "1e+16", "10000000000000000"),
        (1.2345e20, "1.2345e+20", "123450000000000000000"),
        (1e-5, "1e-05", "0.00001"),
        (1e-6, "1e-06", "0.000001"),
        ({"😀": 1, "\uff5e": 2}, '{"\uff5e":2,"😀":1}', '{"😀":1,"\uff5e":2}'),
    ],
)
def test_each_difference_from_rfc_8785_is_pinned(value, ours, theirs):
    assert (canonical(value).decode(), rfc8785.dumps(value).decode()) == (ours, theirs)


def test_a_big_integer_stays_exact_where_rfc_8785_has_only_doubles():
    assert canonical(2**53 + 1) == b"9007199254740993"
    assert rfc8785.dumps(float(2**53 + 1)) == b"9007199254740992"
    with pytest.raises(rfc8785.IntegerDomainError):
        rfc8785.dumps(2**53 + 1)


@given(
    json_values(
        st.integers(-(2**53) + 1, 2**53 - 1) | st.floats(1e-4, 1e15).filter(lambda x: x % 1),
        st.text(st.characters(max_codepoint=0xFFFF, codec="utf-8")),
    )
)
def test_all_else_agrees_with_rfc_8785(value):
    assert canonical(value) == rfc8785.dumps(value)


@given(documents, st.sampled_from(["snap", "rew", "task", "finding", "bundle"]), st.booleans())
def test_spelling_moves_no_id(document, kind, escaped):
    respelled = {**dict(reversed(document.items())), ids.ID_FIELDS[kind]: "anything"}
    text = json.dumps(respelled, indent=3, ensure_ascii=escaped).replace("\n", "\r\n")
    again = parse(b"\xef\xbb\xbf" + text.encode(), "test")
    assert ids.document_id(kind, again) == ids.document_id(kind, document)


@given(st.text(min_size=1), st.integers(1, 999), st.binary(), st.binary(min_size=1))
def test_a_span_a_quote_or_a_byte_moves_an_output(quote, line, content, more):
    def finding(line, quote):
        claim = {"statement": "", "citations": [{"start_line": line, "quote": quote}]}
        return ids.document_id("finding", {"claims": [claim]})

    def patch(data):
        return ids.document_id("patch", {"changes": {"a": {"blob": ids.object_id(data)}}})

    assert len({finding(line, quote), finding(line + 1, quote), finding(line, quote + " ")}) == 3
    assert patch(content) != patch(content + more)


@pytest.mark.parametrize(
    "change",
    [
        lambda r: r["execution_facts"]["toolchain"].update(resolved={}),
        lambda r: r["execution_facts"]["platform"].update(arch="arm64"),
        lambda r: r["execution_facts"]["agent_process"].update(exit_code=3),
        lambda r: r["verifier_versions"]["tests"].update(implementation="other"),
    ],
)
def test_context_moves_the_episode(change):
    receipt = json.loads(next((VECTORS / "v1/episodes").glob("*/receipt.json")).read_text())
    change(receipt)
    assert ids.document_id("episode", receipt) != receipt["episode_id"]


@pytest.mark.parametrize(
    "text",
    ['{"a":NaN}', '{"a":1e999}', '{"a":"\\ud800"}', '{"a":1,"a":2}', "[]", "", '{"a":' * 100_000],
    ids=lambda text: text[:20],
)
def test_what_is_outside_the_format_is_refused(text):
    with pytest.raises(Refusal, match="JSON_MALFORMED"):
        parse(text.encode(), "test")


@pytest.mark.parametrize(
    "path",
    ["", "/a", "../a", "a/../b", "a//b", "a/", ".git/x", "a/.git", "C:/x", "a\\..\\b", "a\0"],
)
def test_unsafe_paths_are_known(path):
    assert not paths.is_safe(path)


@pytest.mark.parametrize("path", ["a", ".gitignore", "a..b", "dé jà/𝛑", "a:b", "unit\\x2d.service"])
def test_odd_but_real_paths_are_safe(path):
    assert paths.is_safe(path)


def test_stored_bytes_are_the_bytes_that_the_id_hashes(bench):
    for vector in {each["kind"]: each for each in ID_VECTORS}.values():
        given_text = json.dumps(vector["document"]).encode()
        written = bench.run("hash-object", "-w", "-t", vector["kind"], "--stdin", stdin=given_text)
        assert written.out.strip() == vector["id"]
        raw = bench.run("cat-object", "--raw", vector["id"]).raw
        assert hashlib.sha256(raw).hexdigest() == vector["id"][-64:]
