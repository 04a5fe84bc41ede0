"""`id`, `inspect`, `run`, `verify`, `replay` and `diff` on the embedded engine."""

import hashlib
import json
import shutil

import pytest
from support import ROOT

import traaviis

GOLDEN = ROOT / "examples/worlds/golden-spinner.wrl"
BLANK = ROOT / "examples/worlds/blank-spinner.wrl"

# These come from Forge.
SEM = "sem-8ae91fe9cbc5fd086ce4356d587c403211e5c7b2b3ebdd316496367429ecfe4a"
SCEN = "scen-2be578f63401d0a424be78f069cc81278efcb3469ae405ec66a2a340c26b8842"
FILM = "8c7bf5edcab3693a81de70ec51370ca69ff5dc178a539a83636698a0652c74c5"
BLANK_FILM = "7b03eed523cfa75e2bf5607978907c304ef1d1d23655a67aad7125d084df515f"

FOLDING = [["run"], ["verify"], ["replay"], ["diff", GOLDEN]]


def scenario(label="idle", world=SEM, epochs=3, claims=()):
    document = {
        "scenario_version": "scenario.v1",
        "world_semantic_id": world,
        "initial_runtime": {"numeric_faults": []},
        "epochs": [{"epoch": t + 1, "label": label, "claims": claims} for t in range(epochs)],
    }
    return json.dumps(document, indent=1, ensure_ascii=False)


def test_id_and_inspect_name_the_golden_spinner_as_forge_does(bench):
    assert bench.run("id", GOLDEN).out == SEM + "\n"
    assert bench.run("id", GOLDEN, "--json").json == {
        "semantic_artifact_id": SEM,
        "diagnostics": [],
    }
    lowered = bench.run("inspect", GOLDEN, "--json").json
    assert lowered["rotor_init"] == {"sp": [181, 0, 0, 181]}
    bench.write({"plain.wrl": lowered["formatted"]})
    assert bench.run("id", "plain.wrl").out == SEM + "\n"


@pytest.mark.parametrize(
    ("options", "shown"),
    [([], "AE"), (["--actors"], "A"), (["--graph"], "E"), (["--diagnostics"], "D")],
)
def test_inspect_shows_the_parts_asked_for(bench, options, shown):
    said = bench.run("inspect", GOLDEN, *options).out
    marks = {"A": "rotor=181.0.0.181", "E": "sp -> ob", "D": "no diagnostics"}
    assert "".join(part for part, mark in marks.items() if mark in said) == shown


def test_run_gives_forges_films_and_their_texts(bench):
    run = bench.run("run", GOLDEN, "--json", "--film").json
    assert (run["scenario_digest"], run["epochs"][-1]["film"]) == (SCEN, FILM)
    assert [row["t"] for row in run["epochs"]] == [1, 2, 3, 4, 5, 6, 7]
    for row in run["epochs"]:
        assert hashlib.sha256(row["film_text"].encode()).hexdigest() == row["film"]
    texts = [row["film_text"] for row in run["epochs"]]
    assert bench.run("run", GOLDEN, "--film").out == "\n".join(texts)
    said = bench.run("run", GOLDEN).out
    assert FILM in said
    assert "Rejected(unknown_spinner)" in said


def test_the_golden_spinner_agrees_three_ways(bench):
    assert "agree 3/3" in bench.run("verify", GOLDEN).out
    found = bench.run("verify", GOLDEN, "--json").json
    assert found["verifiers"] == {"reference": "ran", "native": "ran", "oracle": "ran"}
    assert (found["parity"], found["oracle"]["match"], found["scenario_digest"]) == (
        True,
        True,
        SCEN,
    )
    assert found["epochs"][-1] == {"t": 7, "film_ref": FILM, "film_native": FILM, "match": True}


def test_an_oracle_that_does_not_apply_neither_passes_nor_fails(bench):
    assert "agree 2/2" in bench.run("verify", BLANK).out
    found = bench.run("verify", BLANK, "--json").json
    assert (found["verifiers"]["oracle"], found["final_film"]) == ("not_applicable", BLANK_FILM)
    assert "match" not in found["oracle"]


def test_verify_can_leave_verifiers_out(bench):
    assert bench.run("verify", GOLDEN, "--no-oracle", "--json").json["oracle"] is None
    assert (
        bench.run("verify", GOLDEN, "--reference-only", "--json").json["mode"] == "reference-only"
    )
    assert "nothing was compared" in bench.run("verify", GOLDEN, "--reference-only").out


def test_a_verifier_that_cannot_load_is_no_verdict_unless_allowed(bench):
    bench.write({"hollow/sitecustomize.py": "import sys; sys.modules['wasmtime'] = None"})
    bench.env["PYTHONPATH"] = str(bench / "hollow")
    assert "native" in bench.refuses("VERIFIER_UNAVAILABLE", "verify", GOLDEN).err
    assert "agree 2/3, 1 unavailable" in bench.run("verify", GOLDEN, "--allow-skipped").out
    assert "MISSING: wasmtime" in bench.run("doctor").out


BUGS = {
    "reference": ("interpreter.py", "+ c * e", "- c * e"),
    "native": ("compiler.py", "(i64.eq {tick}", "(i64.ne {tick}"),
    "oracle": ("oracle.py", '["+j", "-k"', '["-j", "-k"'),
}


@pytest.mark.parametrize("verifier", BUGS)
def test_a_bug_in_any_one_verifier_is_caught(bench, tmp_path, verifier):
    file, right, wrong = BUGS[verifier]
    copy = shutil.copytree(ROOT / "traaviis", tmp_path / "planted/traaviis")
    source = (copy / "engine" / file).read_text()
    assert source.count(right) == 1
    (copy / "engine" / file).write_text(source.replace(right, wrong))
    env = {"PYTHONPATH": str(copy.parent)}
    found = bench.run("verify", GOLDEN, "--json", env=env, code=1).json["divergences"]
    blamed = ["native", "oracle"] if verifier == "reference" else [verifier]
    assert [divergence["verifier"] for divergence in found] == blamed
    verdict = f"DISAGREE: {blamed[0]} differs from reference at epoch {found[0]['t']}"
    assert verdict in bench.run("verify", GOLDEN, "--allow-skipped", env=env, code=1).out


def test_replay_holds_a_world_to_what_is_given(bench):
    assert bench.run("replay", GOLDEN, "--json").json["checked"] is False
    found = bench.run("replay", GOLDEN, "--expect", SEM, "--film", FILM, "--json").json
    assert (found["checked"], found["reproduced"], len(found["film_strip"])) == (True, True, 7)
    assert "NOT REPRODUCED" in bench.run("replay", BLANK, "--expect", SEM, code=1).out
    assert "in full" in bench.run("replay", GOLDEN, "--film", FILM[:12], code=1).out
    bench.run("replay", GOLDEN, "--film", "", code=1)


def test_diff_finds_the_first_epoch_that_differs(bench):
    # The default scenario replaces the rotor in epoch 1, so only another scenario shows it.
    bench.write({"b.wrl": GOLDEN.read_text().replace("quarter_turn_z", "reverse_x")})
    same = bench.run("diff", GOLDEN, "b.wrl", "--json").json
    assert (same["identity_match"], same["first_divergence"]) == (False, None)
    bench.write({"s.json": scenario()})
    for pair in [(GOLDEN, "b.wrl"), ("b.wrl", GOLDEN)]:
        assert "at epoch 1" in bench.run("diff", *pair, "--scenario", "s.json", code=1).out
    bench.refuses("WRL_SCENARIO_WORLD_MISMATCH", "diff", BLANK, "b.wrl", "--scenario", "s.json")


@pytest.mark.parametrize("words", FOLDING, ids=lambda words: words[0])
def test_a_scenario_is_used_or_refused_by_name(bench, words):
    bench.write({"s.json": scenario(), "other.json": scenario(world="sem-" + "0" * 64)})
    found = bench.run(*words, GOLDEN, "--scenario", "s.json", "--json").json
    assert len(found.get("film_strip") or found["epochs"]) == 3
    refused = bench.refuses(
        "WRL_SCENARIO_WORLD_MISMATCH", *words, GOLDEN, "--scenario", "other.json"
    )
    assert "other.json" in refused.err


def test_files_as_people_save_them_give_the_same_run(bench):
    def saved(text):
        return "\ufeff\r\n" + text.replace("\n", "\r\n\r\n")

    world = saved("; café, naïve\n" + GOLDEN.read_text())
    bench.write({"my wörld.wrl": world, "a b.json": saved(scenario("é")), "s.json": scenario("é")})
    plain = bench.run("run", GOLDEN, "--scenario", "s.json").out
    assert bench.run("run", "my wörld.wrl", "--scenario", "a b.json").out == plain


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (b"[orb:ob]\n; caf\xe9\n", "FILE_NOT_UTF8"),
        ("[orb:ob]".encode("utf-16"), "FILE_NOT_UTF8"),
        (b"\0\1\2", "WRL_UNSUPPORTED_FEATURE"),
        (b"[orb:a]\n[door:a]\n", "WRL_DUPLICATE_ID"),
    ],
)
def test_a_bad_world_is_refused_by_name(bench, content, code):
    bench.write({"bad.wrl": content})
    for words in [["id"], ["inspect"], *FOLDING]:
        refused = bench.refuses(code, *words, "bad.wrl", "--json")
        assert (refused.out, "bad.wrl: " in refused.err) == ("", True)


@pytest.mark.parametrize(
    "content",
    ["", "[]", "{}", '{"a": 1, "a": 2}', "[" * 9999, scenario(epochs=0), scenario(claims=[1])],
    ids=range(7),
)
def test_a_bad_scenario_is_refused_by_name(bench, content):
    bench.write({"s.json": content})
    assert (
        "s.json: " in bench.refuses("WRL_BAD_SCENARIO", "run", GOLDEN, "--scenario", "s.json").err
    )


def test_what_is_no_file_is_refused(bench):
    bench.refuses("FILE_MISSING", "id", "absent.wrl")
    bench.refuses("IO_ERROR", "run", GOLDEN, "--scenario", ".")


@pytest.mark.parametrize("verb", ["run", "replay"])
def test_labels_stay_text(bench, verb):
    bench.write({"s.json": scenario("\x1b[2J\r\u202e{t}\nreproduced")})
    said = bench.run(verb, GOLDEN, "--scenario", "s.json").out
    assert "\\x1b[2J\\r\\u202e{t} reproduced" in said


def test_worlds_need_no_store_and_no_sandbox(bench):
    imported = bench.run("verify", GOLDEN, env={"PYTHONVERBOSE": "1"}).err
    assert "import 'traaviis.engine.world'" in imported
    for heavy in ("msgspec", "lmdb", "traaviis.sandbox", "traaviis.engine.forge"):
        assert f"import '{heavy}'" not in imported
    assert list(bench.path.iterdir()) == []


def test_doctor_describes_the_engine(bench):
    found = bench.run("doctor", "--json").json
    assert (found["engine"], found["native_available"]) == ("embedded", True)


def test_the_verbs_are_in_the_library():
    assert (
        traaviis.world_id(GOLDEN) == traaviis.inspect_world(GOLDEN)["semantic_artifact_id"] == SEM
    )
    assert traaviis.run_world(GOLDEN)["epochs"][-1]["film"] == FILM
    assert traaviis.verify_world(GOLDEN)["divergences"] == []
    assert traaviis.replay_world(GOLDEN, film=FILM)["reproduced"]
    assert traaviis.diff_worlds(GOLDEN, BLANK)["first_divergence"] == 1
