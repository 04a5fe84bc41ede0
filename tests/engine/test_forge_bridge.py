"""The bridge to a user's Forge, against a stand-in with `forge_api`'s shapes and its bad habits."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import ROOT, processes_named, wait_until

from traaviis import Refusal
from traaviis.engine.engines import load_engine

GOLDEN = ROOT / "examples/worlds/golden-spinner.wrl"
SEM, SCEN = "sem-" + "a" * 64, "scen-" + "b" * 64
FILMS = ["1" * 64, "2" * 64]

STAND_IN = f"""
import os, subprocess, sys, time
import compiler

MOOD = os.environ.get("MOOD", "")
ENGINE_API_VERSION = "2" if MOOD == "newer" else "1"
IDS = dict(semantic_artifact_id={SEM!r}, scenario_digest={SCEN!r})
FILMS = {FILMS!r}
SKIP = os.environ.get("TRVM_SKIP_NATIVE") == "1"
os.makedirs(os.path.join(os.environ.get("FORGE_PROJECT_ROOT") or os.environ["HOME"], "made"))
sys.setrecursionlimit(123456)
print("a banner")
if MOOD == "broken":
    import a_module_that_is_missing
folding = False

def note(call):
    os.write(1, b"noise\\n")
    print("Traceback (most recent call last):", file=sys.stderr, flush=True)
    with open(os.path.join(os.path.dirname(__file__), "calls"), "a") as calls:
        print(call, file=calls)

def failure(code):
    return dict(ok=False, error="it went wrong", error_presentation=dict(code=code, message="it went wrong"))

def engine_info():
    return dict(api_version="1", engine_dir=os.path.dirname(__file__), bench_version="v0.7", ic_ref=True,
                ic32_path="ic32", native_available=True, skip_native=SKIP, oracle_available=True,
                demo_semantic_id={SEM!r})

def lower_source(source):
    note("lower")
    always = dict(result_version="forge.lower-result.v1", engine_version="v0.7", diagnostics=[])
    if source.startswith("code "):
        return always | failure(source.split()[1]) | dict(semantic_artifact_id=None)
    return always | dict(ok=True, error=None, semantic_artifact_id={SEM!r}, formatted=source,
                         graph=dict(nodes=[], edges=[]), rotor_init={{}}, provenance=[])

def run_source(source, scenario=None):
    global folding
    note("run")
    assert not folding
    folding = True
    time.sleep(0.02)
    folding = False
    if "; die" in source:
        print("out of memory", file=sys.stderr, flush=True)
        os._exit(9)
    if MOOD.startswith("hang"):
        subprocess.Popen(["sleep", MOOD.split()[1]])
        sum(range(10**11))  # Holds the interpreter's lock.
    label = scenario["label"] if scenario else "default"
    admit = dict(capacity_fault=0, receipts=[])
    rows = [dict(t=t, label=label, film=film, rotors={{}}, poses={{}}, faults={{}}, admit=admit)
            for t, film in enumerate(FILMS, 1)]
    return dict(ok=True, reducer="ic_ref", epochs=rows, **IDS)

def verify_source(source, oracle=True, scenario=None):
    note("verify")
    if MOOD == "unbuilt":
        return failure("NATIVE_BUILD_FAILED")
    verdict = dict(engine="fixture", reducer="ic_ref", match=MOOD != "oracle differs", epochs=2)
    if MOOD == "outside":
        verdict = dict(engine="fixture", error="no", error_presentation=dict(code="FORGE_INTERNAL"))
    if SKIP:
        return dict(ok=True, native=False, skipped=True, message="off", oracle=verdict, **IDS)
    native = [FILMS[0], "3" * 64] if MOOD == "native differs" else FILMS
    rows = [dict(t=t, film_ref=a, film_native=b, match=a == b) for t, (a, b) in enumerate(zip(FILMS, native), 1)]
    return dict(ok=True, native=True, parity=native == FILMS, oracle=verdict, epochs=rows, **IDS)
"""


@pytest.fixture
def forge(bench):
    bench.write({"TRVM/forge/forge_api.py": STAND_IN, "TRVM/forge/compiler.py": "", "home/a": ""})
    bench.env |= {"TRVS_FORGE_DIR": str(bench / "TRVM"), "HOME": str(bench / "home")}
    return bench


@pytest.fixture
def engine(forge, monkeypatch):
    monkeypatch.setenv("TRVS_FORGE_DIR", forge.env["TRVS_FORGE_DIR"])
    return load_engine()


def folds(forge):
    return [call for call in (forge / "TRVM/forge/calls").read_text().split() if call != "lower"]


@pytest.mark.parametrize("folder", ["TRVM", "TRVM/forge"])
def test_forge_answers_and_none_of_its_habits_show(forge, folder):
    done = forge.run("id", GOLDEN, env={"TRVS_FORGE_DIR": folder})
    assert (done.out, done.err) == (SEM + "\n", "")
    assert not (forge / "home/made").exists()


def test_each_command_works_on_forge(forge):
    forge.write({"s.json": '{"label": "mine"}'})
    assert "mine" in forge.run("run", GOLDEN, "--scenario", "s.json").out
    assert SEM in forge.run("inspect", GOLDEN).out
    assert forge.run("replay", GOLDEN, "--film", FILMS[1], "--json").json["reducer"] == "ic_ref"
    assert forge.run("diff", GOLDEN, GOLDEN, "--json").json["films_identical"]
    assert forge.run("doctor", "--json").json["bench_version"] == "v0.7"
    forge.refuses("FILM_TEXT_UNAVAILABLE", "run", GOLDEN, "--film")


@pytest.mark.parametrize(
    ("mood", "code", "said"),
    [
        ("", 0, "agree 3/3"),
        ("outside", 0, "agree 2/2"),
        ("native differs", 1, "DISAGREE: native differs from reference at epoch 2"),
        ("oracle differs", 1, "DISAGREE: oracle differs"),
    ],
)
def test_verify_costs_one_call(forge, mood, code, said):
    assert said in forge.run("verify", GOLDEN, env={"MOOD": mood}, code=code).out
    assert folds(forge) == ["verify"]


@pytest.mark.parametrize("env", [{"TRVM_SKIP_NATIVE": "1"}, {"MOOD": "unbuilt"}])
def test_a_missing_verifier_is_no_verdict_unless_allowed(forge, env):
    forge.refuses("VERIFIER_UNAVAILABLE", "verify", GOLDEN, env=env)
    found = forge.run("verify", GOLDEN, "--allow-skipped", "--json", env=env).json
    assert (found["native"], found["skipped"], "parity" in found) == (False, True, False)
    assert found["verifiers"]["native"] == "unavailable"


def test_a_difference_outranks_a_missing_verifier(forge):
    forge.run("verify", GOLDEN, env={"TRVM_SKIP_NATIVE": "1", "MOOD": "oracle differs"}, code=1)


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"MOOD": "newer"}, "API version '2'"),
        ({"MOOD": "broken"}, "a_module_that_is_missing"),
        ({"TRVS_FORGE_DIR": "home"}, "no forge_api.py"),
        ({"TRVS_FORGE_TIMEOUT": "soon"}, "'soon'"),
    ],
)
def test_a_forge_that_cannot_be_used_is_refused_and_never_replaced(forge, env, cause):
    assert cause in forge.refuses("ENGINE_UNAVAILABLE", "id", GOLDEN, env=env).err
    assert cause in forge.run("doctor", env=env).out


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [("WRL_CLOCK_RANGE",) * 2, ("FORGE_INTERNAL",) * 2, ("DISK_TROUBLE", "ENGINE_UNAVAILABLE")],
)
def test_a_bad_source_is_told_from_a_bad_engine(forge, theirs, ours):
    forge.write({"w.wrl": f"code {theirs}"})
    assert "w.wrl: " in forge.refuses(ours, "id", "w.wrl").err


def test_a_world_that_would_hang_forge_never_reaches_its_fold(forge):
    forge.write({"w.wrl": GOLDEN.read_text() + "[orb:other]\n[sp] --socket--> [other]\n"})
    forge.run("run", "w.wrl", code=2)
    assert folds(forge) == []


def test_a_forge_that_hangs_is_stopped_with_all_it_started(forge):
    env = {"MOOD": "hang 71.31", "TRVS_FORGE_TIMEOUT": "3"}
    assert "run_source" in forge.refuses("ENGINE_UNAVAILABLE", "run", GOLDEN, env=env).err
    wait_until(lambda: not processes_named("71.31"), 10)


def test_forge_does_not_outlive_a_killed_trvs(forge):
    with forge.start("run", GOLDEN, env={"MOOD": "hang 71.32"}) as process:
        wait_until(lambda: processes_named("71.32"))
        process.kill()
    wait_until(lambda: not processes_named("71.32"), 10)


def test_forge_leaves_our_interpreter_alone(engine):
    assert engine is load_engine()
    assert engine.version == "forge-api-1/forge.lower-result.v1/v0.7"
    assert {"compiler", "forge_api"}.isdisjoint(sys.modules)
    assert sys.getrecursionlimit() != 123456


def test_threads_take_turns_and_share_folds(engine, forge):
    sources = [f"[orb:o{number % 3}]" for number in range(12)]
    with ThreadPoolExecutor(6) as pool:
        checks = list(pool.map(lambda source: engine.check("reference", source, None), sources))
    assert checks == [("ran", FILMS, None)] * 12
    assert folds(forge) == ["run"] * 3


def test_a_forge_that_died_is_started_again(engine):
    with pytest.raises(Refusal, match=r"ENGINE_UNAVAILABLE.*out of memory"):
        engine.run("[orb:o] ; die", None)
    assert engine.run("[orb:o]", None)["ok"]
