"""Seven real bugs from real releases, under plain pytest."""

import json

from support import ROOT

BUGS = {
    bug["id"]: bug
    for bug in json.loads((ROOT / "examples/corpus/repairs.json").read_text())["tasks"]
}


def test_the_fixer_solves_all_an_idle_agent_none_and_a_stranger_verifies(corpus, bench, stranger):
    def evaluate(place, *agent):
        return place.run("eval", corpus / "pkg", "--output", "out", "--agent", *agent).json

    fixed, idle = evaluate(bench, "python3", corpus / "lab/fixer.py"), evaluate(bench, "true")
    assert [entry["reward"] for entry in fixed["episodes"] + idle["episodes"]] == [1] * 7 + [0] * 7
    for entry in fixed["episodes"]:
        bug, detail = BUGS[entry["name"]], bench.evidence(bench.object(entry["episode_id"]))
        before = detail["baseline"][0]["tests"]
        assert {test for test in before if before[test] == "failed"} == set(bug["fail_to_pass"])
        assert list(before.values()).count("passed") == bug["pass_to_pass_count"]
    replays = stranger.run("verify-episode", "--json", *(bench / "out").glob("episode-*")).json
    assert [replay["outcome"] for replay in replays["episodes"]] == ["closed"] * 14
    assert evaluate(stranger, "python3", corpus / "lab/fixer.py") == fixed
