"""Worlds on a map, drawn by `show` and played by the report in a real browser."""

import contextlib
import os
import pty
import re

import pytest
from playwright.sync_api import expect
from report.test_report import browser, report  # noqa: F401
from support import ROOT, Bench

import traaviis

FLOOR = """profile trvm.world.courier.v1
[row:r](y=0, cells=#######)
[row:r](y=1, cells=#.....#)
[row:r](y=2, cells=#.~#..#)
[row:r](y=3, cells=#######)
[courier:me](x=1, y=1, battery=20)
[parcel:box](x=1, y=2)
[relay:points](x=2, y=1)
[door:gate](x=3, y=1, hold=2)
[dock:bay](x=4, y=1)
[pulser:clock](every 3, phase 1)
[box] --to--> [bay]
[clock] --sig--> [points]
[points] --alt--> [gate]
"""
CITY = """profile trvm.world.wallrider.v1
[row:r](y=0, cells=#######)
[row:r](y=1, cells=#.....#)
[rider:me](x=1, y=1, paint=1)
[wall:w](x=1, y=0, heritage=yes)
[surface:canal](x=3, y=1, kind=water)
[landmark:tower](x=5, y=1)
[w] --governs--> [canal]
"""
TASK = """
[[task]]
name = "{name}"
objective = "{name}"
world = "{world}.wrl"
goal = {{ {goal} }}
max_epochs = 2000
[task.reward]
signals = {{ goal = 0.4 }}
transitions = [{{ event = "{paid}", share = 0.6 }}, {{ event = "{fined}", reward = -0.3 }}]
"""
COURIER = {"world": "floor", "goal": "delivered = 1", "paid": "delivered", "fined": "duplicated"}
RIDER = {"world": "city", "goal": "landmarks_left = 0", "paid": "visited", "fined": "defaced"}
HOSTILE = "tag </script><img src=x onerror=alert(1)><b>"
PAVE = "tag [surface:canal](kind=road)"
DELIVERY = "south take north east use wait wait wait east east drop"
ACTIONS = {
    "floor": DELIVERY.split(),
    "city": [HOSTILE, PAVE, "east", "east", "east", "east", "wait"],
    "idle": [],
    "long": [f"tag {number:0120}" for number in range(1500)],
}
AGENT = f"""
import json
for action in {ACTIONS!r}[json.loads(input())["objective"]]:
    print(json.dumps(dict(op="step", action=action)), flush=True)
    input()
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    bench = Bench(tmp_path_factory.mktemp("maps"))
    tasks = (TASK.format(name=name, **(COURIER if name == "floor" else RIDER)) for name in ACTIONS)
    bench.write({"lab/env.toml": "".join(tasks), "lab/floor.wrl": FLOOR, "lab/city.wrl": CITY})
    bench.write({"agent.py": AGENT})
    done = bench.packed().evaluate("--name", "run", "--agent", "python3", "agent.py")
    bench.episodes = {entry["name"]: entry["episode_id"] for entry in done["episodes"]}
    return bench


@pytest.fixture(scope="module")
def page(lab, browser):  # noqa: F811
    """The run's report, which must ask for nothing and raise nothing."""
    address, events = report(lab, "run", "html").as_uri(), []
    with browser.new_page() as page:
        page.on("request", lambda request: events.append(request.url))
        for kind in ("console", "pageerror", "dialog"):
            page.on(kind, events.append)
        page.goto(address)
        yield page
    assert events == [address]


def drawn(output):
    rows = re.findall(r"^ +\d+ (#(?: \S)+)$", output, re.MULTILINE)
    return [row.replace(" ", "") for row in rows]


def on_a_terminal(bench, *arguments, **env):
    ours, theirs = pty.openpty()
    with bench.start(*arguments, stdout=theirs, env=env):
        os.close(theirs)
        output = b""
        with contextlib.suppress(OSError):
            while True:
                output += os.read(ours, 4096)
    os.close(ours)
    return output.decode()


def watch(page, task):
    page.keyboard.press("Escape")
    page.get_by_label(f"{task}, run, attempt 1").click()
    expect(page.get_by_role("dialog")).to_be_visible()


def test_a_task_and_its_file_draw_the_same_start_with_a_legend(lab, stranger):
    task = lab.run("show", "floor").out
    stranger.write({"my flöor.wrl": "\ufeff" + FLOOR.replace("\n", "\r\n")})
    file = stranger.run("show", "my flöor.wrl").out
    assert drawn(task) == drawn(file) == ["#######", "#@R+D.#", "#p~#..#", "#######"]
    assert "+  shut door" in file
    assert "copier" not in file
    assert "duplicated -0.3 each time" in task
    assert not (stranger / ".trvs").exists()


def test_an_episode_shows_its_last_step_and_the_rewarded_ones(lab):
    output = lab.run("show", lab.episodes["city"]).out
    assert drawn(output) == ["#H#####", "#..=.@#"]
    assert [" ".join(line.split()) for line in output.splitlines()[-2:]] == [
        f"2 -0.300 -0.300 {PAVE} tagged, defaced",
        "6 +0.600 +0.300 east visited",
    ]


def test_a_step_is_drawn_alike_in_text_and_json(lab):
    output = lab.run("show", lab.episodes["city"], "--step", 3, "--all").out
    shown = lab.run("show", lab.episodes["city"], "--step", 3, "--json").json
    frame = shown["map"]["frame"]
    assert drawn(output.partition("observation")[0]) == frame["picture"] == ["#H#####", "#.@=.L#"]
    assert "+0.000, running total -0.300" in output
    assert frame["text"].splitlines()[-1] in output
    paid = [[step["epoch"], step["reward"], step["events"]] for step in shown["map"]["rewarded"]]
    assert paid == shown["verdicts"]["process"]["detail"]["steps"]


def test_what_cannot_be_drawn_is_refused(lab):
    assert "0 to 7" in lab.refuses("STEP_UNKNOWN", "show", lab.episodes["city"], "--step", 8).err
    lab.refuses("FILE_MISSING", "show", "typo.wrl")
    lab.refuses("KIND_MISMATCH", "show", "run", "--step", 0)
    lab.refuses("KIND_MISMATCH", "show", ROOT / "examples/worlds/golden-spinner.wrl")


def test_colour_needs_a_terminal_and_no_objection(lab):
    arguments = "show", "lab/floor.wrl"
    assert re.search(r"\x1b\[\d+m@", on_a_terminal(lab, *arguments, NO_COLOR=""))
    plain = on_a_terminal(lab, *arguments, NO_COLOR="1")
    assert plain.replace("\r\n", "\n") == lab.run(*arguments).out
    assert "\x1b" not in plain


def test_the_player_draws_every_step_as_show_does_forward_and_back(lab, page):
    with traaviis.Store(lab / ".trvs") as store:
        shown = (traaviis.show(store, lab.episodes["floor"], step=step) for step in range(12))
        pictures = ["".join(each["map"]["frame"]["picture"]) for each in shown]
    watch(page, "floor")
    for key, order in (("ArrowRight", pictures), ("ArrowLeft", pictures[::-1])):
        for picture in order:
            assert page.evaluate("document.querySelector('.map').textContent") == picture
            page.keyboard.press(key)
    page.get_by_label("Step", exact=True).fill("8")
    expect(page.locator(".map")).to_have_text(pictures[8])
    expect(page.locator(".legend")).to_contain_text("open door")


def test_the_player_tells_rewards_keeps_tags_as_text_and_plays_to_the_end(page):
    watch(page, "city")
    readings, counter = page.locator(".readings dd"), page.locator(".counter")
    expect(page.get_by_role("tab")).to_have_text(["Replay", "Tests", "Transcript"])
    page.keyboard.press("ArrowRight")
    expect(readings).to_have_text([HOSTILE, "refusedunreadable", "0.000", "0.000"])
    assert page.locator("img, b").count() == 0
    page.keyboard.press("n")
    expect(readings).to_have_text([PAVE, "taggeddefaced", "−0.300", "−0.300"])
    expect(page.locator(".changed")).to_have_text("=")
    page.keyboard.press("n")
    expect(readings).to_have_text(["east", "visited", "+0.600", "+0.300"])
    expect(page.locator(".marks.fail")).to_have_attribute("d", re.compile(r"^M2 [^M]*$"))
    expect(page.locator(".marks.pass")).to_have_attribute("d", re.compile(r"^M6 [^M]*$"))

    page.get_by_role("button", name="step 2").click()
    expect(counter).to_have_text("Step 2 of 7")

    page.clock.install(time=0)
    page.clock.pause_at(10)
    page.keyboard.press("Home")
    page.keyboard.press("Space")
    page.clock.run_for(400)
    page.keyboard.press("Space")
    page.clock.run_for(400)
    expect(counter).to_have_text("Step 3 of 7")
    page.keyboard.press("Space")
    page.clock.run_for(5000)
    expect(counter).to_have_text("Step 7 of 7")
    expect(page.locator(".play")).to_have_text("Play")
    page.clock.resume()


def test_an_idle_episode_has_its_start_and_one_past_the_limit_says_it_is_left_out(lab, page):
    watch(page, "idle")
    page.keyboard.press("End")
    expect(page.locator(".counter")).to_have_text("Step 0 of 0")
    watch(page, "long")
    notice = page.locator("#panel .notice")
    expect(notice).to_contain_text("This replay of 1,500 steps is left out")
    _, *arguments = notice.locator("code").inner_text().split()
    assert "step 1 of 1500" in lab.run(*arguments).out
