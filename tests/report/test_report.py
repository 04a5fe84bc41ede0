"""Reports of real runs, read by a real browser, a CSV reader and a Markdown parser."""

import csv
import json
import shutil

import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import expect, sync_playwright
from support import ANSWER, Bench, sh, wait_until

import traaviis
from traaviis.report import markdown, sheet

FLAGS = [
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync",
]  # fmt: skip
NAME = "=1+1 <img src=x onerror=alert(1)> | *b*"
HOSTILE = "@SUM(1) </script><!--<script>alert(1)</script><img src=x> \x1b[31m [a](b) \\| `c`"
SHOWN = HOSTILE.replace("\x1b", "\\x1b")
USAGE = {"schema_version": "ATIF-v1", "final_metrics": {"total_cost_usd": 0.25}, "steps": []}
HOSTILE_AGENT = f"""
import json, os, sys
text = {HOSTILE!r}
print(text)
sys.stderr.buffer.write(b"\\xff" + text.encode())
open("calc.py", "a").write("# " + text.replace("\\x1b", "") + "\\n")
open("tests/test_zero.py", "w").close()
json.dump({{"finding": {{"summary": text, "citations": []}}}}, open("result.json", "w"))
open(os.environ["TRVS_NOTES"] + "/<b>.txt", "w").write(text)
json.dump({USAGE!r}, open(os.environ["TRVS_NOTES"] + "/steps.json", "w"))
"""
HOSTILE_TEST = """import pytest
from calc import add
@pytest.mark.parametrize("a", [2], ids=["</script><img src=x>"])
def test_add(a):
    assert add(a, 3) == 5
"""


def candidates(bench, **scripts):
    listed = [{"candidate_key": k, "argv": ["sh", "-c", script]} for k, script in scripts.items()]
    document = {"candidate_set_version": "traaviis.candidate-set.v1", "candidates": listed}
    bench.write({"candidates.json": json.dumps(document)})
    return "batch", "lab", "--candidates", "candidates.json", "--name", "round"


def report(bench, name, ending):
    bench.run("report", name, "--output", f"report.{ending}")
    return bench / f"report.{ending}"


def csv_rows(bench, name):
    with report(bench, name, "csv").open(newline="") as file:
        return list(csv.DictReader(file))


def markdown_texts(source):
    """Return each heading's, paragraph's and cell's text, none of which may hold markup."""
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(source)
    assert "html_block" not in {token.type for token in tokens}
    inline = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inline for child in children} == {"text"}
    return ["".join(child.content for child in children) for children in inline]


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    bench = Bench(tmp_path_factory.mktemp("batch")).shell_lab("easy", "hard").packed()
    bench.run(*candidates(bench, able=ANSWER, picky=f'grep -q easy "$TRVS_TASK" && {ANSWER}'))
    return bench


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    bench = Bench(tmp_path_factory.mktemp("hostile"))
    bench.pytest_lab({"hidden/tests/test_add.py": HOSTILE_TEST})
    source = (bench / "lab/env.toml").read_text().replace('"add"', json.dumps(NAME))
    bench.write({"lab/env.toml": source, "agent.py": HOSTILE_AGENT})
    bench.packed().evaluate("--name", "<i>run", "--agent", "python3", "agent.py")
    return bench


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "chromium is not on PATH; run `scripts/setup dev`"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


@pytest.fixture
def visit(browser):
    """Open a report. Afterwards, it must have asked for nothing and raised nothing."""
    page, events, opened = browser.new_page(), [], []
    page.on("request", lambda request: events.append(request.url))
    for kind in ("console", "pageerror", "dialog"):
        page.on(kind, events.append)

    def visit(bench, name):
        opened.append(report(bench, name, "html").as_uri())
        page.goto(opened[-1])
        return page

    yield visit
    page.close()
    assert events == opened


def test_a_click_leads_from_the_grid_to_a_diff_and_a_command_that_verifies_it(batch, visit):
    page = visit(batch, "round")
    places = page.locator("#ranking li")
    expect(places).to_contain_text(["able", "picky"])
    expect(places.last).to_contain_text("0.500 over 2 of 2")
    expect(places.last).to_contain_text("0 errors, 1 crash")
    page.get_by_label("hard, able, attempt 1: solved").click()
    expect(page.locator("#panel .added")).to_have_text("+yes")
    _, *arguments = page.locator(".command").inner_text().split()
    assert arguments[0] == "verify-episode"
    assert "closed" in batch.run(*arguments).out


def test_filters_narrow_the_grid(batch, visit):
    page = visit(batch, "round")
    tasks = page.locator("tbody th")
    page.get_by_label("Candidates disagree").check()
    expect(tasks).to_have_text(["hard"])
    page.get_by_label("Candidates disagree").uncheck()
    page.get_by_label("Filter by text").fill("EAS")
    expect(tasks).to_have_text(["easy"])
    page.get_by_label("Outcome").select_option("failed")
    expect(page.get_by_role("status")).to_have_text("0 of 2 tasks, 0 attempts")
    page.get_by_label("Filter by text").fill(csv_rows(batch, "round")[-1]["episode_id"][:20])
    expect(page.get_by_role("status")).to_have_text("1 of 2 tasks, 1 attempt")


def test_the_keyboard_alone_reaches_an_episode_and_returns(batch, visit):
    page = visit(batch, "round")
    page.get_by_label("Candidates disagree").focus()
    for key in ("Tab", "ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("dialog")).to_be_visible()
    for key in ("Tab", "ArrowRight"):
        page.keyboard.press(key)
    expect(page.get_by_role("tabpanel")).to_contain_text("Reason (tests: fail)")
    page.keyboard.press("Escape")
    expect(page.get_by_label("hard, picky")).to_be_focused()


def test_the_page_follows_the_theme_and_fits_a_phone(batch, visit):
    page = visit(batch, "round")
    colour = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(colour)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(colour) != light
    page.get_by_label("Theme").select_option("light")
    assert page.evaluate(colour) == light
    page.set_viewport_size({"width": 340, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") <= 340


def test_the_policy_refuses_whatever_the_page_might_load(batch, browser):
    with browser.new_page() as page:
        page.goto(report(batch, "round", "html").as_uri())
        assert page.evaluate("fetch('data:,x').then(() => 'loaded', () => 'refused')") == "refused"


def test_hostile_text_stays_text_in_the_page(hostile, visit):
    page = visit(hostile, "<i>run")
    expect(page.locator("h1")).to_have_text("<i>run")
    expect(page.locator("#ranking")).to_contain_text("$0.2500")
    page.get_by_label("Filter by text").fill("test_add[</script>")
    expect(page.locator("tbody th")).to_have_text(NAME)
    page.locator("tbody button").click()
    for tab, texts in {
        "Diff": [HOSTILE.replace("\x1b", "")],
        "Tests": ["test_add[</script><img src=x>]", "set asidetests/test_zero.py", "assert -1"],
        "Finding": [SHOWN],
        "Transcript": [f"agent/<b>.txt{SHOWN}", f"stdout{SHOWN}", f"stderr\\xff{SHOWN}"],
    }.items():
        page.get_by_role("tab", name=tab).click()
        for text in texts:
            expect(page.get_by_role("tabpanel")).to_contain_text(text)
        assert page.locator("img, b, i, a, script:not([type])").count() == 1


def test_hostile_text_stays_text_in_csv_and_markdown(hostile):
    [row] = csv_rows(hostile, "<i>run")
    assert (row["task"], row["finding"], row["cost_usd"]) == (f"'{NAME}", f"'{SHOWN}", "0.25")
    assert row["failing_tests"].endswith("test_add[</script><img src=x>]")
    texts = markdown_texts(report(hostile, "<i>run", "md").read_text())
    assert {"<i>run", NAME, SHOWN, row["failing_tests"]} <= set(texts)


@pytest.mark.parametrize("start", ["=", "+", "-", "@", "\t", "\r", " =", "\n="])
def test_no_cell_is_a_formula_and_negative_numbers_stay_numbers(start):
    line = sheet.line([f"{start}1", -0.5])
    [[text, number]] = csv.reader([line], quoting=csv.QUOTE_NONNUMERIC)
    assert (text[0], number) == ("'", -0.5)


@pytest.mark.parametrize("text", ["![a](b) ~~c~~ _d_", "&lt; \\\\| \\", "<a:b> www.a.b #"])
def test_markdown_shows_text_as_it_is(text):
    assert markdown_texts(f"| {markdown.escaped(text)} |\n| - |\n") == [text]


def test_csv_has_a_row_an_attempt_and_markdown_the_ranking(batch):
    rows = [
        (r["task"], r["candidate"], r["outcome"], r["reward"]) for r in csv_rows(batch, "round")
    ]
    assert rows == [
        ("easy", "able", "solved", "1.0"),
        ("easy", "picky", "solved", "1.0"),
        ("hard", "able", "solved", "1.0"),
        ("hard", "picky", "failed", "0.0"),
    ]
    text = report(batch, "round", "md").read_text()
    assert "| 2 | picky | 0.500 | 0.095 to 0.905 | 2 of 2 | solved 1/2; 0 errors" in text
    assert "| hard | 1.000 solved | 0.000 failed |" in text


def test_long_texts_are_cut_with_a_command_that_shows_them_whole(bench, visit):
    script = 'seq 90000 > "$TRVS_NOTES/long"; seq 2 90000 > "$TRVS_NOTES/other"'
    bench.shell_lab().packed().evaluate("--name", "long", "--repeat", 3, *sh(script))
    page = visit(bench, "long")
    page.get_by_label("attempt 3").click()
    page.get_by_role("tab", name="Transcript").click()
    expect(page.locator("#panel .notice")).to_contain_text(["Cut here", "Cut here"])
    expect(page.locator("#panel pre").nth(1)).to_contain_text("90000")
    _, *arguments = page.locator("#panel .notice code").first.inner_text().split()
    assert bench.run(*arguments).out.split() == [str(n) for n in range(1, 90001)]
    # Three attempts wrote the same two notes.
    assert (bench / "report.html").stat().st_size < 300_000


def test_many_tasks_are_paged_and_many_repeats_take_several_rows(bench, visit):
    bench.shell_lab(*(f"t{n:02}" for n in range(51))).packed()
    bench.evaluate("--name", "wide", *sh(ANSWER))
    page = visit(bench, "wide")
    expect(page.locator("tbody tr")).to_have_count(50)
    page.get_by_role("button", name="Next").click()
    expect(page.locator("tbody th")).to_have_text(["t50"])
    bench.shell_lab().packed().evaluate("--name", "deep", "--repeat", 21, *sh(ANSWER))
    expect(visit(bench, "deep").locator("tbody th")).to_contain_text(["1 to 20", "21 to 21"])


def test_an_evaluation_made_by_score_has_a_report(bench, visit):
    attempt = bench.shell_lab().packed().run("run-agent", "lab/one", *sh(ANSWER)).raw
    bench.run("score", "--name", "scored", stdin=attempt)
    expect(visit(bench, "scored").locator("#ranking")).to_contain_text("1.000 over 1 of 1")


def test_an_attempt_that_could_not_start_is_an_error_and_no_score(bench, visit):
    bench.shell_lab(files={"answer.txt": "yes\n"}).packed()
    bench.evaluate("--name", "broken", *sh("true"), code=1)
    page = visit(bench, "broken")
    expect(page.locator("#ranking")).to_contain_text("over 0 of 1no score1 error")
    page.get_by_label("attempt 1: error").click()
    expect(page.get_by_role("dialog")).to_contain_text("before any change")
    assert [(r["outcome"], r["reward"]) for r in csv_rows(bench, "broken")] == [("error", "")]


def test_a_killed_batch_is_reported_as_unfinished(bench, visit):
    bench.shell_lab().packed()
    with bench.start(*candidates(bench, a=ANSWER, b="sleep 100", c=ANSWER)) as process:
        try:
            wait_until(lambda: "evals/round/b" in bench.run("show-ref").out)
        finally:
            process.kill()
    page = visit(bench, "round")
    expect(page.locator("#warning")).to_contain_text("Unfinished: 1 of 3 attempts")
    expect(page.locator("tbody td")).to_have_text(["✓ 1.00", "not run", "not run"])
    assert "Unfinished" in report(bench, "round", "md").read_text()


def test_json_and_python_say_what_was_written(batch):
    output = batch / "new/folder/r.HTML"
    printed = batch.run("report", "round/able", "--output", output, "--json").json
    assert (printed["format"], printed["attempts"]) == ("html", 2)
    assert printed["bytes"] == output.stat().st_size
    with traaviis.Store(batch / ".trvs") as store:
        assert traaviis.write_report(store, "round/able", output) == printed


def test_a_refused_report_leaves_nothing(batch, tmp_path):
    refused = batch.refuses("FORMAT_UNKNOWN", "report", "round", "--output", tmp_path / "r.pdf")
    assert ".html, .csv or .md" in refused.err
    batch.refuses("NAME_UNKNOWN", "report", "nothing", "--output", tmp_path / "r.md")
    (tmp_path / "folder.md").mkdir()
    batch.refuses("REPORT_NOT_WRITTEN", "report", "round", "--output", tmp_path / "folder.md")
    assert [place.name for place in tmp_path.iterdir()] == ["folder.md"]
