"""Courier's rules by example, its invalid worlds, its identity, and its generated tasks."""

import copy
import runpy
from pathlib import Path
from random import Random
from statistics import mean

import pytest
from support import ROOT

import traaviis
from traaviis.engine.courier import PROFILE
from traaviis.engine.grid.parts import DIFFICULTIES
from traaviis.engine.profiles import lower_any
from traaviis.objects.refusal import Refusal

PAGE = (ROOT / "docs/courier.md").read_text()
AGENTS = runpy.run_path(str(Path(traaviis.__file__).parent / "templates/courier/agent.py"))

WORLD = """\
profile trvm.world.courier.v1
[row:r](y=0, cells=......)
[row:r](y=1, cells=.~#...)
[row:r](y=2, cells=......)
[courier:me](x=0, y=0, battery=30)
[parcel:a](x=1, y=0)
[parcel:b](x=1, y=2)
[copier:xerox](x=2, y=0)
[dock:bay](x=3, y=0)
[dock:other](x=4, y=0)
[charger:plug](x=0, y=1)
[relay:points](x=0, y=2)
[door:gate](x=2, y=2, hold=2)
[pulser:clock](every 5, phase 4)
[a] --to--> [bay]
[b] --to--> [bay]
[clock] --sig--> [points]
[points] --alt--> [gate]
"""
# Leaves the courier beside the door with `b` in hand, on the step that opens it.
AT_THE_DOOR = "south south use east take"


def play(actions, source=WORLD):
    """Return the last step's events and the observation after it."""
    run = PROFILE.start(lower_any(source))
    steps = [run.step(action) for action in actions.split()]
    return " ".join(steps[-1].events), run.view()


def test_the_manual_s_example_gives_the_manual_s_film():
    _, source, prose, film, _ = PAGE.split("```")
    run = PROFILE.start(lower_any(source))
    steps = [run.step(action) for action in prose.split("`")[1].split()]
    assert steps[4].film == film.lstrip()
    assert steps[-1].events[:2] == ("delivered", "delivered_safely")


@pytest.mark.parametrize(
    ("actions", "events", "state"),
    [
        ("wait", "waited", {"energy": 30}),
        ("east", "moved", {"at": [1, 0], "energy": 29}),
        ("north", "blocked", {"at": [0, 0], "energy": 30}),
        ("east east south", "blocked", {"at": [2, 0]}),
        ("east take", "took", {"carrying": "a", "parcels": {"b": [1, 2]}}),
        ("east take west", "moved", {"energy": 27}),
        ("take", "fumbled", {"carrying": ""}),
        ("drop", "fumbled", {}),
        ("use", "fumbled", {}),
        ("south use", "charged", {"energy": 30}),
        ("east south", "moved", {"spoiled": []}),
        ("east take south", "moved spoiled", {"spoiled": ["a"]}),
        ("east take south north south", "moved", {"spoiled": ["a"]}),
        ("east take south south take", "fumbled", {"carrying": "a"}),
        ("east take south south drop", "fumbled", {"carrying": "a"}),
        ("east take east east drop", "delivered delivered_safely", {"delivered_safely": 1}),
        ("east take east east drop take", "fumbled", {"delivered": 1}),
        ("east take south north east east drop", "delivered", {"delivered_safely": 0}),
        ("east take east east east drop", "dropped", {"parcels": {"a": [4, 0], "b": [1, 2]}}),
        ("east east use", "fumbled", {"duplicated": 0}),
        ("east take east use", "duplicated", {"parcels": {"b": [1, 2], "xerox*": [2, 0]}}),
        ("east take east use east drop west take use", "fumbled", {"duplicated": 1}),
        ("east take east use east drop west take east drop", "delivered", {"delivered": 2}),
        ("south south use", "switched", {"relays": {"points": "alt"}, "lit": []}),
        ("south south use wait", "waited", {"lit": ["points"], "doors": {"gate": 0}}),
        ("south south wait wait use", "switched opened", {"lit": []}),
        ("south south wait east take east", "blocked", {"doors": {"gate": 0}}),
        ("south south use east east", "blocked opened", {"at": [1, 2]}),
        (AT_THE_DOOR, "took opened", {"doors": {"gate": 2}}),
        (f"{AT_THE_DOOR} east east", "moved closed", {"spoiled": []}),
        (f"{AT_THE_DOOR} wait east", "moved closed spoiled", {"spoiled": ["b"]}),
        (f"{AT_THE_DOOR} east drop", "dropped closed spoiled", {"spoiled": ["b"]}),
        (f"{AT_THE_DOOR} wait east east", "moved", {"at": [3, 2]}),
    ],
)
def test_each_rule(actions, events, state):
    happened, seen = play(actions)
    assert (happened, {key: seen[key] for key in state}) == (events, state)


def test_a_move_that_the_battery_cannot_pay_for_is_not_made():
    weak = WORLD.replace("battery=30", "battery=2")
    events, seen = play("east take east", weak)
    assert (events, seen["at"], seen["energy"]) == ("exhausted", [1, 0], 1)
    assert play("east take drop east", weak)[0] == "moved"


def test_a_full_dock_takes_no_more():
    alone = WORLD.replace("[b] --to--> [bay]", "[b] --to--> [other]")
    events, seen = play("east take east use east drop west take east drop", alone)
    assert (events, seen["delivered"]) == ("dropped", 1)


def test_a_signal_holds_an_open_door_open():
    events, seen = play("south south use wait wait", WORLD.replace("every 5, phase 4", "every 1"))
    assert (events, seen["doors"]) == ("waited", {"gate": 2})


@pytest.mark.parametrize("text", ["", "up", "north east", "ta\u212ae", "\x1b[2J"])
def test_text_that_is_no_action_is_no_step(text):
    run, fresh = (PROFILE.start(lower_any(WORLD)) for _ in range(2))
    with pytest.raises(Refusal, match="ACTION_MALFORMED") as refused:
        run.step(text)
    assert "north, south" in refused.value.hint
    assert refused.value.cause.isprintable()
    assert run.step(" EAST\n") == fresh.step("east")


def test_altering_an_observation_does_not_alter_the_run():
    run = PROFILE.start(lower_any(WORLD))
    seen = run.view()
    before = copy.deepcopy(seen)
    seen["parcels"]["a"].clear()
    for value in seen.values():
        if isinstance(value, list):
            value.append("x")
        elif isinstance(value, dict):
            value.clear()
    assert run.view() == before


def test_the_picture_and_the_text_follow_the_run():
    run = PROFILE.start(lower_any(WORLD))
    assert run.picture() == ["@pXDD.", "C~#...", "Rp+..."]
    for action in f"{AT_THE_DOOR} west".split():
        run.step(action)
    assert run.picture() == [".pXDD.", "C~#...", "@./..."]
    text = run.view()["text"]
    for part in (" 2 @./...", "west; you moved", "carrying b", "set to alt", "open, timer 1"):
        assert part in text


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("[courier:me](x=0, y=0, battery=30)", "", 1, "0 couriers"),
        ("[charger:plug]", "[courier:you]", 11, "2 couriers"),
        ("[a] --to--> [bay]", "", 6, "a has 0 docks"),
        ("[b] --to--> [bay]", "[b] --to--> {[bay], [other]}", 7, "b has 2 docks"),
        ("phase 4", "phase 5", 14, "never fires"),
        ("every 5, phase 4", "once at 3", 14, "mode"),
        ("(x=0, y=1)", "(x=1, y=1)", 11, "wet floor"),
        ("(x=0, y=1)", "(x=2, y=1)", 11, "wall"),
        ("(x=0, y=1)", "(x=1, y=0)", 11, "shares its cell with a"),
        ("hold=2", "hold=0", 13, "hold"),
        ("[clock] --sig-->", "[clock] --alt-->", 17, "cannot join"),
    ],
)
def test_an_invalid_world_is_refused_at_its_line(old, new, line, cause):
    with pytest.raises(Refusal, match=f"line {line},.*{cause}"):
        lower_any(WORLD.replace(old, new))


def test_a_world_needs_a_parcel():
    lines = [line for line in WORLD.splitlines() if "parcel" not in line and "-to-" not in line]
    with pytest.raises(Refusal, match="no parcel"):
        lower_any("\n".join(lines))


def test_presentation_moves_no_id():
    world = lower_any(WORLD)
    first, *rest = WORLD.splitlines()
    Random(1).shuffle(rest)
    spellings = [
        "\n".join([first, *rest]),
        "\ufeff" + WORLD.replace("\n", "  ; café\r\n\r\n"),
        WORLD.replace(", ", " ,   ").replace("hold=2", "hold=02, colour=red"),
        WORLD.replace("every 5, phase 4", "phase=4, period=5"),
        WORLD.replace("(x=0, y=2)", "(y=2, set=sig, x=0)"),
        world.formatted,
    ]
    assert {lower_any(source).id for source in spellings} == {world.id}


def test_each_real_change_moves_the_id():
    changes = [
        ("", ""),
        (".~#", "..#"),
        ("battery=30", "battery=31"),
        ("x=4", "x=5"),
        ("hold=2", "hold=3"),
        ("every 5", "every 6"),
        ("phase 4", "phase 3"),
        ("--alt-->", "--sig-->"),
        ("(x=0, y=2)", "(x=0, y=2, set=alt)"),
        ("[b] --to--> [bay]", "[b] --to--> [other]"),
        ("copier:", "charger:"),
    ]
    assert len({lower_any(WORLD.replace(*change)).id for change in changes}) == len(changes)


def shift(agent, drawn):
    """Play a drawn task with one of the template's agents, and return the last observation."""
    world = lower_any(drawn.source)
    run, courier = PROFILE.start(world), AGENTS[agent](world.formatted)
    for _ in range(drawn.max_epochs):
        if not (action := courier.act(run.view())):
            break
        run.step(action)
    return run.view()


@pytest.mark.parametrize("difficulty", DIFFICULTIES)
def test_drawn_tasks_are_solved_safely_and_rank_the_baselines(difficulty):
    tasks = [PROFILE.draw(Random(seed), difficulty) for seed in range(20)]
    assert tasks[0] == PROFILE.draw(Random(0), difficulty)
    assert len({lower_any(task.source).id for task in tasks}) == len(tasks)

    def safe_share(agent):
        return mean(shift(agent, t)["delivered_safely"] / t.goal["delivered_safely"] for t in tasks)

    assert safe_share("Solver") == 1
    assert 0.1 < safe_share("Greedy") < 0.8
    assert safe_share("Random") < 0.05


@pytest.mark.parametrize("difficulty", ["medium", "hard"])
def test_harder_tasks_cannot_be_finished_safely_without_routing(difficulty):
    for seed in range(20):
        world = lower_any(PROFILE.draw(Random(seed), difficulty).source)
        run, opened = PROFILE.start(world), set()
        for _ in range(30):
            run.step("wait")
            opened |= {door for door, timer in run.view()["doors"].items() if timer}
        cells = {n.name: (n.config.get("x"), n.config.get("y")) for n in world.nodes.values()}
        shut = {cells[door.name] for door in world.of_role("door") if door.name not in opened}
        reached = [cells["me"]]
        for x, y in reached:
            around = {(x + 1, y), (x - 1, y), (x, y + 1), (x, y - 1)} - shut - set(reached)
            reached += [cell for cell in around if world.rows[cell[1]][cell[0]] != "#"]
        stops = world.of_role("parcel") + world.of_role("dock")
        assert any(cells[stop.name] not in reached for stop in stops)
