"""The world engine against Forge's recorded answers, and the laws of its ids and limits."""

import copy
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import ROOT

from traaviis.engine import interpreter, limits
from traaviis.engine.admission import Admission
from traaviis.engine.fold import Fold, film_hash
from traaviis.engine.hashing import hashed_text
from traaviis.engine.scenario import (
    check_scenario,
    default_scenario,
    hashed_part,
    make_scenario,
    scenario_id,
)
from traaviis.engine.verifiers import NAMES, NotApplicable, Unavailable, availability, films
from traaviis.engine.world import lower, require_runnable
from traaviis.objects.refusal import Refusal

VECTORS = json.loads((ROOT / "tests/vectors/worlds.json").read_text("utf-8"))
CASES = {case["name"]: case for case in VECTORS["cases"]}
GOLDEN = CASES["golden-spinner"]["source"]
MAIL = CASES["documented-mailbox"]["source"]


def each(group):
    return pytest.mark.parametrize("case", VECTORS[group], ids=lambda case: case["name"])


def claim(writer=1, sequence=1, target="sp", rotor=(1, 0, 0, 0)):
    return {
        "writer_id": writer,
        "sequence": sequence,
        "operation": "SetRotor",
        "target": target,
        "payload": {"rotor": list(rotor)},
    }


def refusal(function, *arguments):
    with pytest.raises(Refusal) as caught:
        function(*arguments)
    return caught.value


def conforms(found, case):
    if case["code"] == "FORGE_INTERNAL":
        return found.code.startswith("WRL_")
    return found.code == case["code"]


def spinning(w, n, rotor):
    return lower(
        f"[pulser:p](every 1)\n[spinner:sp](w={w}, n={n}, rotor={'.'.join(map(str, rotor))})\n"
        "[orb:o]\n[p] --sig--> [sp]\n[sp] --socket--> [o]"
    )


def all_films(world, scenario):
    return [list(films(name, world, scenario)) for name in NAMES]


@each("cases")
def test_ids_are_forges(case):
    world = lower(case["source"])
    scenario = case["scenario"] or default_scenario(world)
    assert (world.id, scenario_id(scenario)) == (case["sem"], case["scen"])
    assert lower(world.formatted).id == world.id
    if "sem_document" in case:
        assert hashed_text(world.document) == case["sem_document"]
        assert hashed_text(hashed_part(scenario)) == case["scen_document"]


@each("cases")
@pytest.mark.parametrize("name", NAMES)
def test_films_are_forges(case, name):
    world = lower(case["source"])
    scenario = case["scenario"] or default_scenario(world)
    if name == "oracle" and not case["oracle_applies"]:
        with pytest.raises(NotApplicable, match=r"spinner|pulser"):
            films(name, world, scenario)
        return
    texts = list(films(name, world, scenario))
    if "film_texts" in case:
        assert texts == case["film_texts"]
    assert list(map(film_hash, texts)) == case["films"]


@each("invalid")
def test_invalid_sources_are_refused_at_a_place(case):
    found = refusal(lower, case["source"])
    assert conforms(found, case)
    assert found.cause.startswith("line ")


@each("refused_runs")
@pytest.mark.parametrize("name", NAMES)
def test_runs_that_forge_refuses_are_refused(case, name):
    world = lower(case["source"])
    assert world.id == case["sem"]
    assert conforms(refusal(films, name, world, case["scenario"] or default_scenario(world)), case)


@pytest.mark.parametrize(
    "old, new", [("[p1] --sig--> [d0]", "[p0] --sig--> [d0]"), ("quarter_turn_z", "181.0.0.182")]
)
def test_a_rewire_or_a_rotor_moves_the_id(old, new):
    assert lower(GOLDEN.replace(old, new)).id != lower(GOLDEN).id


@pytest.mark.parametrize(
    "source",
    [
        "\ufeff" + GOLDEN,
        "\r\n".join(f"\t{line} ; note" for line in reversed(GOLDEN.splitlines())),
        GOLDEN.replace("[orb:ob]", "[orb:ob](x=80, color=red){pose}"),
        GOLDEN.replace("quarter_turn_z", "181.0.0.181"),
        GOLDEN.replace("w=16", "w=١٦"),
    ],
)
def test_layout_moves_neither_the_id_nor_the_formatted_text(source):
    world, golden = lower(source), lower(GOLDEN)
    assert (world.id, world.formatted, world.source) == (golden.id, golden.formatted, source)


def test_a_scenario_moves_the_films_and_not_the_world():
    world = lower(GOLDEN)
    one, other = default_scenario(world), make_scenario(world, [], [[claim()]] * 7)
    assert scenario_id(one) != scenario_id(other)
    assert all_films(world, one)[0] != all_films(world, other)[0]
    assert world.document == lower(GOLDEN).document


def test_labels_and_the_order_of_a_batch_do_not_move_the_scenario_id():
    world = lower(GOLDEN)
    scenario = default_scenario(world)
    reordered = [epoch["claims"][::-1] for epoch in scenario["epochs"]]
    assert scenario_id(make_scenario(world, ["ob"], reordered)) == scenario_id(scenario)


def test_a_refusal_points_at_the_line_and_column_as_written():
    found = refusal(lower, "[relay:r*3]\n\n  [r*3] --sig--> [nowhere] ; note")
    assert found.cause.startswith("line 3, column 19: ")


def test_a_phase_that_would_be_dropped_is_refused_with_its_spelling():
    assert "phase 1" in refusal(lower, "[pulser:p](every 3, phase=1)").hint


def test_named_rotors_are_recorded_for_each_replica():
    world = lower("[spinner:s*2](w=16, n=8, rotor=quarter_turn_z)")
    assert world.rotor_init == {"s0": [181, 0, 0, 181], "s1": [181, 0, 0, 181]}
    assert {entry["spinner"]: entry["value"] for entry in world.provenance} == world.rotor_init


@pytest.mark.parametrize(
    "source, code",
    [
        (GOLDEN + "[orb:o2]\n[sp] --socket--> [o2]", "WRL_NOT_RUNNABLE"),
        (GOLDEN + "[door:c_p0]", "WRL_NOT_RUNNABLE"),
        (GOLDEN + "[relay:rotor_sp]", "WRL_NOT_RUNNABLE"),
        (
            "[relay:a_]\n[relay:a]\n[door:b]\n[door:_b]\n[a_]--sig-->[b]\n[a]--sig-->[_b]",
            "WRL_NOT_RUNNABLE",
        ),
        (GOLDEN.replace("w=16", f"w={10**30}"), "WRL_LIMIT"),
        ("\n".join(f"[door:d{i}_*1024]" for i in range(33)), "WRL_LIMIT"),
    ],
    ids=range(6),
)
def test_some_worlds_have_an_id_and_no_film(source, code):
    assert refusal(require_runnable, lower(source)).code == code


def test_a_door_may_not_be_named_for_a_listed_fault():
    world = lower("[door:fault_x]")
    assert "door:fault_x" in Fold(world, ["y"]).step([])
    assert refusal(Fold, world, ["x"]).code == "WRL_NOT_RUNNABLE"


@pytest.mark.parametrize(
    "source",
    [
        " " * (limits.MAX_SOURCE_CHARACTERS + 1),
        f"[pulser:p](every {'9' * 5000})",
        f"[door:d*{'9' * 5000}]",
        "[spinner:s](w=8, n=99999999999, rotor=identity)",
        "[door:d*1024]\n" * 65,
        f"[door:d*1024]({'x' * 100_000})",
        "[door:d]" + " " * 500_000 + "x",
        "[pulser:p]" + "(" * 500_000,
        "[" + "a" * 500_000 + "*] --sig--> [b]",
        "[a]--sig-->{" + ",".join(["[b*1024]"] * 1024) + "}",
        "[door:\ud800]",
        "[door:é]",
        "[pulser:p](every ²)",
    ],
    ids=range(13),
)
def test_absurd_sources_are_refused_quickly_and_briefly(source):
    started = time.process_time()
    assert len(str(refusal(lower, source)).encode()) < 400
    assert time.process_time() - started < 2


@pytest.mark.parametrize(
    "bad",
    [
        None,
        [claim()] * 5,
        [claim(), claim(writer=True)],
        [claim(writer=15)],
        [claim()] * 3,
        [claim(target="\ud800")],
        [claim(rotor=(10**5000, 0, 0, 0))],
        [claim(rotor=(1.0, 0, 0, 0))],
        [claim() | {"operation": ["SetRotor"]}],
    ],
    ids=range(9),
)
def test_bad_claims_are_refused_as_in_a_scenario_and_change_nothing(bad):
    world = lower(MAIL)
    fold, scenario = Fold(world), make_scenario(world, [], [[]])
    scenario["epochs"][0]["claims"] = bad
    assert refusal(fold.step, bad).code == refusal(check_scenario, world, scenario).code
    assert fold.step([]) == Fold(world).step([])


def test_rows_and_views_report_the_state():
    fold = Fold(lower(GOLDEN), ["ob"])
    start = fold.row()
    assert (start["t"], start["pose"], start["fault"]) == (0, [256, 0, 0, 0], 1)
    film = fold.step([claim(rotor=(7, 0, 0, 0)), claim(2, 2, "zz")])
    admit = fold.row()["admit"]
    assert admit["epoch_control"] == {"set_rotor": {"sp": [7, 0, 0, 0]}, "reset_fault": []}
    for fact in admit["facts"]:
        assert "digest={digest},pkey={payload_key},payload={payload}\n".format(**fact) in film
    fold.step([])
    assert fold.view() == {
        "epoch": 2,
        "rotors": {"sp": [7, 0, 0, 0]},
        "poses": {"ob": [256, 0, 0, 0]},
        "faults": {"ob": 1},
        "doors": {"d0": 1},
        "claims_left": 4,
        "capacity_fault": 0,
        "receipts": [
            {"writer": 1, "sequence": 1, "outcome": "Applied"},
            {"writer": 2, "sequence": 2, "outcome": "Rejected(unknown_spinner)"},
        ],
    }


def test_a_view_shows_the_mail():
    fold = Fold(lower(MAIL))
    fold.step([])
    sent = [[0, 0, 0, 9], [1, 2, 3, 15]]
    assert fold.view()["mailboxes"] == {"inbox": {"inbox": [], "next_inbox": sent}}


@pytest.mark.parametrize("w", [*range(1, 70), 127, 128, 129, limits.MAX_WIDTH])
def test_the_verifiers_agree_on_extreme_lanes(w):
    least, ones = 1 << w - 1, (1 << w) - 1
    for n in {0, w // 2, w - 1, w}:
        for rotor in ([least] * 4, [least - 1, ones, least, ones // 3]):
            world = spinning(w, n, rotor)
            reference, native, oracle = all_films(world, make_scenario(world, [], [[]] * 4))
            assert reference == native == oracle


def test_native_runs_clocks_wider_than_a_machine_word():
    world = lower(
        f"[pulser:p0](every {2**64 + 2}, phase 3)\n[pulser:p1](once at {2**64 + 2})\n"
        "[door:d*2]\n[p*2] --sig--> [d*2]"
    )
    scenario = default_scenario(world)
    assert list(films("native", world, scenario)) == list(films("reference", world, scenario))


def test_a_fault_in_the_reference_arithmetic_reaches_no_other_verifier(monkeypatch):
    world = lower(GOLDEN)
    right = all_films(world, default_scenario(world))
    monkeypatch.setattr(interpreter, "_turn", lambda *_: ((0, 0, 0, 0), 0))
    now = all_films(world, default_scenario(world))
    assert [a == b for a, b in zip(now, right, strict=True)] == [False, True, True]


def test_a_fault_in_admission_does_not_reach_the_oracle(monkeypatch):
    world = lower(GOLDEN)
    right = all_films(world, default_scenario(world))
    monkeypatch.setattr(Admission, "_outcome", lambda *_: "Rejected(unknown_orb)")
    now = all_films(world, default_scenario(world))
    assert [a == b for a, b in zip(now, right, strict=True)] == [False, False, True]


def test_threads_share_a_world_and_a_scenario():
    world = lower(GOLDEN)
    scenario = default_scenario(world)
    before = copy.deepcopy(scenario)
    with ThreadPoolExecutor(8) as pool:
        runs = pool.map(lambda name: list(map(film_hash, films(name, world, scenario))), NAMES * 40)
        assert set(map(tuple, runs)) == {tuple(CASES["golden-spinner"]["films"])}
    assert scenario == before


def test_without_wasmtime_only_native_is_unavailable(monkeypatch):
    assert [availability(name) for name in NAMES] == [None] * 3
    monkeypatch.setitem(sys.modules, "wasmtime", None)
    assert [bool(availability(name)) for name in NAMES] == [False, True, False]
    world = lower(GOLDEN)
    with pytest.raises(Unavailable, match="wasmtime"):
        films("native", world, default_scenario(world))


def test_asking_what_is_available_loads_nothing_heavy():
    program = (
        "import sys; from traaviis.engine.verifiers import availability; availability('native');"
        "print({'ctypes', 'dataclasses', 'msgspec', 'wasmtime'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
