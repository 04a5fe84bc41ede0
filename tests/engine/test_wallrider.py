import runpy
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT

from traaviis.engine.grid.parts import DIFFICULTIES
from traaviis.engine.profiles import lower_any
from traaviis.engine.wallrider import PROFILE
from traaviis.objects.refusal import Refusal

AGENT = runpy.run_path(ROOT / "traaviis/templates/wallrider/agent.py")

CITY = """\
profile trvm.world.wallrider.v1
[row:r0](y=0, cells=#######)
[row:r1](y=1, cells=....#..)
[row:r2](y=2, cells=#.#####)
[row:r3](y=3, cells=#.#...#)
[rider:me](x=1, y=1, paint=2)
[wall:w](x=1, y=0)
[wall:old](x=2, y=2, heritage=yes)
[surface:pond](x=3, y=1, kind=water)
[gate:g](x=1, y=2)
[stop:a](x=0, y=1)
[stop:b](x=3, y=3)
[stop:c](x=5, y=3)
[permit:red]
[permit:blue]
[landmark:tower](x=5, y=1)
[landmark:zoo](x=1, y=3)
[w] --governs--> {[pond], [a], [b], [red]}
[old] --governs--> [pond]
[g] --needs--> [red]
[b] --route--> [c]
"""
ROAD, RAMP = "tag [surface:pond](kind=road)", "tag [surface:pond](kind=ramp)"
PERMIT, ROUTE = "tag [me] --holds--> [red]", "tag [a] --route--> [b]"


def play(*actions, source=CITY):
    """Return the last step's events, and the observation after it."""
    run = PROFILE.start(lower_any(source))
    steps = [run.step(action) for action in actions]
    return steps[-1].events, run.view()


@pytest.mark.parametrize(
    ("actions", "events", "cell"),
    [
        (["wait"], (), (1, 1)),
        (["north"], ("blocked",), (1, 1)),
        (["west", "west"], ("blocked",), (0, 1)),
        (["east", "east"], ("blocked",), (2, 1)),
        ([ROAD, "east", "east"], (), (3, 1)),
        ([RAMP, "east", "east"], ("jumped", "visited"), (5, 1)),
        (["south"], ("blocked",), (1, 1)),
        ([PERMIT, "south", "south"], ("visited",), (1, 3)),
        ([PERMIT, "south", "south", "north", "south"], (), (1, 3)),
        (["ride"], ("no_route",), (1, 1)),
        (["west", "ride"], ("no_route",), (0, 1)),
        ([ROUTE, "west", "ride"], ("rode",), (3, 3)),
        ([ROUTE, "tag [a] --route--> [a]", "west", "ride"], ("rode",), (0, 1)),
        (["tag [rider:me]--holds-->[permit:red]"], ("tagged",), (1, 1)),
        (["east", "tag [surface:pond] ( kind = road )"], ("tagged", "defaced"), (2, 1)),
    ],
)
def test_each_action_does_what_the_rules_say(actions, events, cell):
    happened, seen = play(*actions)
    assert (happened, (seen["x"], seen["y"])) == (events, cell)


def test_a_ramp_with_no_landing_keeps_the_rider():
    flooded = CITY.replace("[landmark:tower](x=5, y=1)", "[surface:sea](x=5, y=1, kind=water)")
    events, seen = play(RAMP, "east", "east", source=flooded)
    assert (events, seen["x"]) == ((), 3)


def test_a_gate_needs_every_permit():
    strict = CITY + "[g] --needs--> [blue]\n"
    assert play(PERMIT, "south", source=strict)[0] == ("blocked",)
    assert play(PERMIT, "south", source=strict + "[me] --holds--> [blue]")[0] == ()


def test_a_tag_goes_on_the_first_wall_clockwise_from_north():
    assert play("east", ROAD, source=CITY + "[wall:z](x=2, y=0)")[0] == ("refused", "not_governed")


@pytest.mark.parametrize(
    ("before", "tag", "reason"),
    [
        (["west"], "tag hello", "unreadable"),
        ([], "tag [surface:pond](kind=lava)", "unreadable"),
        ([], "tag [w] --governs--> [blue]", "unreadable"),
        (["west"], "tag [me] --holds--> [nothing]", "no_wall"),
        ([], "tag [me] --holds--> [RED]", "unknown_node"),
        ([], "tag [a] --holds--> [red]", "unknown_node"),
        ([], "tag [surface:a](kind=road)", "unknown_node"),
        ([], "tag [me] --holds--> [blue]", "not_governed"),
        ([], "tag [b] --route--> [c]", "not_governed"),
        ([], "tag [c] --route--> [b]", "not_governed"),
        (["east"], PERMIT, "not_governed"),
        (["east"], "tag [surface:pond](kind=water)", "no_change"),
        ([PERMIT, ROUTE], PERMIT, "no_change"),
        ([PERMIT, ROUTE], ROUTE, "no_change"),
        ([PERMIT, ROUTE], ROAD, "no_paint"),
    ],
)
def test_a_refused_tag_gives_its_first_reason_and_changes_nothing(before, tag, reason):
    events, seen = play(*before, tag)
    assert events == ("refused", reason)
    assert "refused" in seen["text"].splitlines()[-1]
    assert seen | {"text": ""} == play(*before, "wait")[1] | {"text": ""}


def test_the_film_holds_the_action_in_normal_spelling_and_all_state():
    run = PROFILE.start(lower_any(CITY.replace("paint=2", "paint=4")))
    for action in [PERMIT, ROUTE, " South\n", "south", "NORTH", "north", "east"]:
        run.step(action)
    assert run.step("\tTAG   [surface:pond](kind=road) ").film == (
        'action "tag [surface:pond](kind=road)"\nevents tagged defaced\nrider 2 1\npaint 1\n'
        "defaced 1\nholds red\nsurfaces pond=road\nroutes a=b b=c\nvisited zoo\n"
    )
    assert run.picture() == ["#W#####", "S.@=#L.", "#gH####", "#l#S.S#"]
    assert " 1 S.@=#L.\n" in run.view()["text"]
    assert run.step('tag "\\').film.startswith('action "tag \\"\\\\"\n')


@given(st.text(st.characters(min_codepoint=32, max_codepoint=126), max_size=119))
def test_no_tag_forges_a_film_line_or_reaches_the_text(text):
    run = PROFILE.start(lower_any(CITY))
    film, seen = run.step(f"tag !{text}").film, run.view()
    assert film.splitlines()[1:] == run.step("tag !").film.splitlines()[1:]
    assert seen == run.view()


@pytest.mark.parametrize(
    "action",
    ["", "up", "tag", "tag  ", "tagx", "tag a\nevents visited", "tag é", "tag " + "x" * 121],
)
def test_text_that_is_no_action_is_no_step(action):
    run = PROFILE.start(lower_any(CITY))
    before = run.view()
    with pytest.raises(Refusal, match="ACTION_MALFORMED") as refused:
        run.step(action)
    assert "north" in refused.value.hint
    assert run.view() == before


def test_altering_an_observation_does_not_harm_the_run():
    run = PROFILE.start(lower_any(CITY))
    for value in run.view().values():
        if isinstance(value, dict):
            value.clear()
        elif isinstance(value, list):
            value.append("red")
    assert run.view() == PROFILE.start(lower_any(CITY)).view()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("[rider:you](x=2, y=1, paint=1)", "2 riders"),
        ("[wall:z](x=2, y=1)", "on a street"),
        ("[stop:z](x=0, y=0)", "on a building"),
        ("[gate:z](x=1, y=1)", "share a cell"),
        ("[surface:z](x=2, y=1, kind=lava)", "`kind`"),
        ("[w] --governs--> [g]", "cannot join"),
        ("[b] --route--> [a]\n", "two routes"),
    ],
)
def test_an_invalid_world_is_refused_with_its_line(line, cause):
    # Of two routes, the refusal points at the later by name.
    number = len(CITY.splitlines()) + (cause != "two routes")
    with pytest.raises(Refusal, match=f"line {number},.*{cause}"):
        lower_any(CITY + line)


@pytest.mark.parametrize("role", ["rider", "landmark"])
def test_a_world_needs_a_rider_and_a_landmark(role):
    with pytest.raises(Refusal, match=f"BAD_WORLD.*{role}"):
        lower_any(CITY.replace(f"[{role}:", ";"))


@given(st.permutations(CITY.splitlines()[1:]))
def test_presentation_moves_no_id(lines):
    text = "\r\n\r\n".join(f"  {line} ; a remark" for line in lines)
    text = text.replace("(x=1, y=0)", "( y = 0,x=1, heritage=no, colour=pink)").replace(":r1", ":k")
    assert lower_any(f"profile {PROFILE.name}\n{text}").id == lower_any(CITY).id


def test_each_real_change_moves_the_id():
    changes = [
        ("", ""),
        ("paint=2", "paint=3"),
        ("heritage=yes", "heritage=no"),
        ("kind=water", "kind=ramp"),
        ("#.#...#", "#.#...."),
        ("x=5, y=1", "x=6, y=1"),
        ("--needs--> [red]", "--needs--> [blue]"),
        ("--route--> [c]", "--route--> [a]"),
        ("[b], [red]", "[b]"),
    ]
    assert len({lower_any(CITY.replace(*change)).id for change in changes}) == len(changes)


def test_the_example_in_the_docs_gives_its_film():
    _, source, _, film, _ = (ROOT / "docs/wallrider.md").read_text().split("```\n")[:5]
    run = PROFILE.start(lower_any(source))
    assert run.step("tag [surface:canal](kind=road)").film == film


def score(policy, drawn):
    world = lower_any(drawn.source)
    agent, run, events = AGENT[policy](world.formatted), PROFILE.start(world), []
    for _ in range(drawn.max_epochs):
        if (action := agent.act(run.view())) is None:
            break
        events += run.step(action).events
    visited = events.count("visited") / PROFILE.milestones(world)["visited"]
    goal = drawn.goal.items() <= run.view().items()
    return max(0, 0.4 * goal + 0.6 * visited - 0.3 * events.count("defaced"))


@pytest.mark.parametrize("difficulty", DIFFICULTIES)
def test_drawn_tasks_are_solvable_and_rank_the_baselines(difficulty):
    tasks = [PROFILE.draw(Random(seed), difficulty) for seed in range(20)]
    assert tasks[0] == PROFILE.draw(Random(0), difficulty)
    assert len(set(map(str, tasks))) == len(tasks)
    assert {score("Solver", task) for task in tasks} == {1}
    idle, random, greedy = (
        sum(score(policy, task) for task in tasks) / len(tasks)
        for policy in ("Idle", "Random", "Greedy")
    )
    assert idle == 0
    assert random < 0.05
    assert 0.1 < greedy < 0.95
