"""The laws of `eval-one`, `eval` and `verify-episode`."""

import json
import re
import shutil

import pytest
from support import ANSWER, VECTORS, edit_json, sh, write

from traaviis.formats.exports import ExportWriter
from traaviis.objects import ids


def test_the_documented_lines_work_as_typed(bench):
    bench.env.clear()
    bench.run("init", "lab")
    shutil.copy(bench / "lab/agent.py", bench.path)
    bench.run("pack", "lab", "lab-pkg")
    line = "eval lab-pkg --split test --output episodes/ --agent python3 agent.py"
    [entry] = bench.run(*line.split()).json["episodes"]
    assert (entry["name"], entry["attempt"], entry["reward"]) == ("fix-median", 1, 1)
    assert bench.run("verify-episode", f"episodes/{entry['episode_id']}").out.startswith("closed")
    receipt = bench.object(entry["episode_id"])
    assert receipt["episode_id"] == entry["episode_id"]
    assert bench.event(receipt)["command"] == ["python3", "agent.py"]
    assert bench.run("eval", "lab", "--agent", "true").json["totals"]["reward_mean"] == 0


def test_times_and_host_paths_move_no_id(bench, stranger):
    def run(place):
        place.shell_lab().write({"tools/agent.sh": f"echo $$ $PWD $HOME $(hostname); {ANSWER}"})
        return place.packed().evaluate("--agent", "sh", place / "tools/agent.sh")

    stranger.env["TRVS_WORKSPACE"] = "copy"
    assert run(bench) == run(stranger)


def test_a_rubric_moves_the_episode_and_never_the_trace(bench):
    first = bench.shell_lab().packed().episode(ANSWER)
    second = (
        bench.shell_lab(extra="reward = { tests = 0.5, patch = 0.25 }").packed().episode(ANSWER)
    )
    assert (first["trace_id"], first["subject"]) == (second["trace_id"], second["subject"])
    assert (first["reward"], second["reward"]) == (1, 0.75)


def test_every_declared_signal_gets_a_state_and_missing_output_fails(bench):
    reward = "reward = { tests = 1, patch = 1, citations = 1, finding_completeness = 1 }"
    receipt = bench.shell_lab(extra=reward).packed().episode("echo '{oops' > result.json")
    failed = dict.fromkeys(["tests", "patch", "citations", "finding_completeness"], "fail")
    assert receipt["verification"] == failed | dict.fromkeys(["native", "oracle"], "not_applicable")
    assert (receipt["status"], receipt["reward"], receipt["outputs"]["patch_id"]) == ("ok", 0, None)


@pytest.mark.parametrize(
    ("afterwards", "facts"),
    [
        ("exit 3", {"termination": "exited", "exit_code": 3}),
        ("kill -9 0", {"termination": "exited", "exit_code": 137}),
        ("sleep 60", {"termination": "timed_out", "exit_code": None}),
        ("head -c 9000000 /dev/zero", {"exit_code": 0, "stdout_truncated": True}),
    ],
)
def test_an_agent_that_ends_badly_is_scored_on_what_it_left(bench, afterwards, facts):
    receipt = bench.shell_lab(extra="timeout = 2").packed().episode(f"{ANSWER}; {afterwards}")
    assert receipt["reward"] == 1
    assert facts.items() <= receipt["execution_facts"]["agent_process"].items()


def test_a_write_outside_the_writable_paths_is_invalid_and_scores_zero(bench):
    bench.shell_lab(extra='writable = ["answer.txt", "docs/"]').pack()
    allowed = f"{ANSWER}; mkdir docs __pycache__; touch docs/a result.json __pycache__/a.pyc"
    assert bench.episode(allowed)["reward"] == 1
    for trespass in ("touch other", "touch b; git add -N b; git diff > candidate.patch; rm b"):
        receipt = bench.episode(f"{ANSWER}; {trespass}", code=1)
        assert (receipt["reward"], receipt["status"], receipt["validity"]) == (0, *["invalid"] * 2)


def test_the_agent_gets_its_flags_as_typed_and_no_host_variable(bench):
    bench.shell_lab(extra='environment = { OWN = "1", PATH = "/x" }').pack()
    flags = ["--json", "--help", "-j", "--agent", "a  b", "", "do: {objective}"]
    script = 'env | cut -d= -f1 | sort | xargs; cat "$TRVS_TASK"; printf "<%s>" "$@"'
    result = bench.run("eval-one", "one", *sh(script), "sh", *flags, env={"HOST_ONLY": "1"})
    assert bench.printed(result.json).splitlines() == [
        "HOME LANG OWN PATH PWD TRVS_NOTES TRVS_TASK TZ",
        '{"objective":"one"}<--json><--help><-j><--agent><a  b><><do: one>',
    ]
    one_string = bench.run("eval-one", "one", "--agent-command", f"sh -c '{ANSWER}'", "--json")
    assert one_string.json == bench.episode(ANSWER)


def test_tasks_are_listed_in_id_order_whatever_the_jobs(bench):
    tasks = bench.shell_lab(*"abcde").pack()["tasks"]
    agent = ["--repeat", "2", *sh(f"grep -q '\"[ab]\"' $TRVS_TASK && {ANSWER}")]
    serial = bench.evaluate("-j", "1", *agent)
    assert serial == bench.evaluate("-j", "4", *agent)
    listed = [(entry["task_id"], entry["attempt"]) for entry in serial["episodes"]]
    assert listed == [(task, attempt) for task in sorted(tasks.values()) for attempt in (1, 2)]
    assert len({entry["episode_id"] for entry in serial["episodes"]}) == 5
    assert (serial["totals"]["reward_sum"], serial["totals"]["reward_mean"]) == (4, 0.4)


def test_no_more_agents_run_at_once_than_there_are_jobs(bench):
    bench.shell_lab().pack()
    index = bench.evaluate("-j2", "--repeat=6", *sh("date +%s.%N; sleep 0.3; date +%s.%N"))
    receipts = [bench.object(entry["episode_id"]) for entry in index["episodes"]]
    spans = [[*map(float, bench.printed(receipt).split())] for receipt in receipts]
    assert max(sum(a <= start < b for a, b in spans) for start, _ in spans) == 2


def test_the_index_has_no_id_and_is_kept_behind_a_ref(bench):
    index = bench.shell_lab().packed().evaluate("--name", "first", "--output", "out", *sh(ANSWER))
    reference = json.loads((VECTORS / "v1/evaluation.json").read_text())
    assert index.keys() >= reference.keys()
    assert index["totals"].keys() == reference["totals"].keys()
    assert index["episodes"][0].keys() >= reference["episodes"][0].keys()
    assert [key for key in index if key.endswith("_id")] == ["env_id"]
    assert (
        index
        == bench.object("evals/first")
        == json.loads((bench / "out/evaluation.json").read_text())
    )
    bench.refuses("NAME_IN_USE", "eval", "lab", "--name", "first", *sh(ANSWER))


def test_a_bad_task_is_recorded_and_the_rest_run(bench):
    bench.shell_lab("good", "passing", "toolless")
    text = (bench / "lab/env.toml").read_text()
    text = re.sub(r'(?s)("passing".*?)grep -q yes', r"\1grep -q no", text, count=1)
    text = re.sub(r'(?s)("toolless".*?)"sh"', r'\1"no-such-tool"', text, count=1)
    bench.write({"lab/env.toml": text})
    result = bench.packed().run("eval", "lab", "--output", "out", *sh(ANSWER), code=1)
    entries = {entry["name"]: entry for entry in result.json["episodes"]}
    assert [entries[name]["reward"] for name in ("good", "passing", "toolless")] == [1, None, None]
    assert "the exit code is 0" in entries["passing"]["error"]
    assert "no-such-tool" in entries["toolless"]["error"]
    assert entries["toolless"]["persistence"]["reason"] == "no_episode"
    assert result.json["aggregation_profile"]["unscored"] == 2
    assert "mean 1.000 over 1 of 3 episodes" in result.err
    assert "2 errors" in result.err
    assert bench.object(entries["passing"]["episode_id"])["trace_id"] is None, (
        "no agent was paid for"
    )
    bench.run("eval-one", "passing", *sh(ANSWER), code=2)
    bench.run("verify-episode", *(bench / "out").glob("episode-*"))


@pytest.mark.parametrize("program", ["no-such-agent", "./text", "./bad-interpreter"])
def test_a_run_in_which_nothing_starts_has_no_score(bench, program):
    bench.shell_lab().packed().write({"text": "", "bad-interpreter": "#!/no/such/shell\n"})
    (bench / "bad-interpreter").chmod(0o755)
    result = bench.run("eval", "lab", "--agent", program, code=1)
    assert (result.json["totals"]["error"], result.json["totals"]["reward_mean"]) == (1, None)
    assert "no score" in result.err
    bench.run("eval-one", "lab", "--agent", program, code=2)


def test_what_cannot_be_evaluated_is_refused_by_name(bench):
    bench.shell_lab()
    assert "trvs pack lab" in bench.refuses("ENV_MISSING", "eval", "lab", *sh(ANSWER)).err
    bench.pack("pkg")
    assert "all, test" in bench.refuses("SPLIT_UNKNOWN", "eval", "pkg", "--split=x", *sh(":")).err
    bench.refuses("AGENT_MISSING", "eval", "lab")
    bench.refuses("USAGE", "eval", "lab", "--repeat", "0", *sh(":"))
    manifest = bench.object("lab") | {"splits": {"none": []}}
    empty = bench.run("hash-object", "-wt", "env", "--stdin", stdin=json.dumps(manifest).encode())
    bench.refuses("SPLIT_EMPTY", "eval", empty.out.strip(), "--split", "none", *sh(":"))
    edit_json(bench / "pkg/environment.json", lambda m: m.update(substrate_profile="other.v1"))
    bench.refuses("SUBSTRATE_NOT_EVALUABLE", "eval", "pkg", *sh(":"))
    assert bench.run("show-ref", "evals/", code=1).out == ""


def test_a_failed_export_is_recorded_apart_from_the_score(bench):
    bench.shell_lab().packed().write({"file": ""})
    result = bench.refuses(
        "EXPORT_FAILED", "eval", "lab", "--name=a", "--output=file/x", *sh(ANSWER)
    )
    [entry] = result.json["episodes"]
    assert (entry["reward"], entry["status"], entry["bundle"]) == (1, "ok", None)
    assert entry["persistence"]["reason"] == "write_failed"
    bench.run("verify-episode", entry["episode_id"])
    again = bench.evaluate("--name=a", "--resume", "--output=out", *sh(ANSWER))
    assert again["totals"]["persistence_closed"] == 1


@pytest.fixture
def exported(bench):
    bench.shell_lab(extra='hidden = "h"').write({"lab/h/secret": "s"})
    return (
        bench / "out" / bench.packed().episode(f"echo hi; {ANSWER}", "--output=out")["episode_id"]
    )


def test_each_export_verifies_alone_and_they_share_the_subject(bench, stranger):
    bench.shell_lab("one", "two", extra='writable = ["answer.txt"]').pack()
    bench.evaluate("--output", "out", *sh(f"{ANSWER}; grep -q one $TRVS_TASK || touch x"), code=1)
    folders = list((bench / "out").glob("episode-*"))
    assert [(folder / "subject.pack").stat().st_nlink for folder in folders] == [2, 2]
    for folder in folders:
        shutil.copytree(folder, stranger / folder.name)
        stranger.run("verify-episode", folder.name, env={"TRVS_CACHE_DIR": str(stranger / "cache")})
    assert not (stranger / ".trvs").exists()


def test_a_change_to_any_file_of_an_export_is_a_mismatch(exported, stranger):
    originals = [place for place in exported.rglob("*") if place.is_file()]
    assert len(originals) == 14
    copies = []
    for number, original in enumerate(originals):
        copies.append(shutil.copytree(exported, stranger / f"copy-{number}"))
        place = copies[-1] / original.relative_to(exported)
        if original.read_bytes().startswith(b"{"):
            edit_json(place, lambda document: document.update(more=1))
        else:
            place.write_bytes(original.read_bytes() + b" ")
    for name in ("extra", "missing", "linked"):
        copies.append(shutil.copytree(exported, stranger / name))
    write(stranger / "extra", {"evidence/note": ""})
    (stranger / "missing/task.json").unlink()
    (stranger / "linked/task.json").unlink()
    (stranger / "linked/task.json").symlink_to(exported / "task.json")
    replays = stranger.run("verify-episode", "--json", exported, *copies, code=1).json["episodes"]
    assert [replay["outcome"] for replay in replays] == ["closed"] + ["mismatch"] * len(copies)


def forge(store, receipt, **changes):
    """Make a receipt whose every id is right, and whose claim is false."""
    with store.batch() as batch:
        return batch.put_document("episode", receipt | changes)


def test_a_forged_score_with_consistent_ids_is_a_mismatch(bench, store, stranger):
    passed = bench.shell_lab().packed().episode(ANSWER)
    failed = bench.episode("echo maybe > answer.txt")
    export = ExportWriter(store, bench / "out").export
    swapped = export(forge(store, passed, outputs=failed["outputs"]))
    assert "the trace recorded" in stranger.run("verify-episode", swapped, code=1).out
    forged = export(forge(store, passed, outputs=failed["outputs"], trace_id=failed["trace_id"]))
    said = stranger.run("verify-episode", forged, code=1).out
    assert "reward: recorded 1.0, here 0.0" in said
    assert "tests.patched[0].exit_code: recorded 0, here 1" in said


def test_a_failure_cannot_pass_for_a_task_that_could_not_start(bench, store):
    failed = bench.shell_lab().packed().episode("true")
    blank = {"trace_id": None, "execution_facts": None, "reward": None, "status": "error"}
    bench.run("verify-episode", forge(store, failed, **blank), code=1)


def test_what_cannot_be_judged_is_unavailable(bench, store):
    receipt = bench.shell_lab().packed().episode(ANSWER)
    other = {"tests": {"contract": "residency.tests.v1", "implementation": "elsewhere.v9"}}
    result = bench.run("verify-episode", forge(store, receipt, verifier_versions=other), code=2)
    assert "elsewhere.v9" in result.err
    for absent in ("lab", "out/episode-1", ids.document_id("episode", {})):
        bench.run("verify-episode", absent, code=2)
