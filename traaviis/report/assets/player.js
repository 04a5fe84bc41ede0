// A map episode's player. It holds one picture, which each step's changes move forward or back.

const SPEEDS = [2, 8, 30];
const LISTED_REWARDS = 200;
let stepsASecond = 8;

const signed = (value) => `${value < -5e-4 ? "−" : value >= 5e-4 ? "+" : ""}${figure(Math.abs(value))}`;
const toneOf = (reward) => (reward > 0 ? "pass" : reward < 0 ? "fail" : "");

// Step 0 is the start. Each change keeps what it replaced, so that it can be undone.
function stepsOf({ start, moves, steps }) {
  const picture = [...start.join("")];
  let total = 0;
  const played = steps.map(([move, ...cells], index) => {
    const [action, events, reward] = moves[move];
    const changes = [];
    for (let at = 0; at < cells.length; at += 2) {
      const [place, after] = cells.slice(at, at + 2);
      changes.push({ place, before: picture[place], after });
      picture[place] = after;
    }
    total += reward;
    return { number: index + 1, action, events, reward, total, changes };
  });
  return [{ number: 0, action: null, events: [], reward: 0, total: 0, changes: [] }, ...played];
}

function boardOf({ start, legend }) {
  const width = start[0].length;
  const keys = new Map(legend.map(([character, meaning, look]) => [character, { meaning, look }]));
  const dress = (cell, character) => {
    cell.className = `cell ${keys.get(character)?.look ?? "plain"}`;
    cell.textContent = character;
    return cell;
  };
  const cells = [...start.join("")].map((character) => dress(element("span"), character));
  const map = element("div", "map", ...cells);
  map.setAttribute("role", "img");
  map.setAttribute("aria-label", `The map, ${width} by ${start.length}`);
  map.style.setProperty("--columns", width);
  map.style.setProperty("--rows", start.length);
  map.onmouseover = ({ target }) => {
    const place = cells.indexOf(target);
    const where = `x ${place % width}, y ${Math.floor(place / width)}`;
    map.title = place < 0 ? "" : `${where}: ${keys.get(target.textContent)?.meaning ?? target.textContent}`;
  };
  const entries = legend.map(([character, meaning]) => element("li", "", dress(element("span"), character), meaning));
  return {
    map,
    legend: element("ul", "legend quiet", ...entries),
    paint: (place, character) => dress(cells[place], character),
    // A tag or a signal may change a cell far from the agent, whose own moves need no outline.
    outline(changes) {
      for (const cell of map.querySelectorAll(".changed")) cell.classList.remove("changed");
      for (const { place, before, after } of changes) {
        if ([before, after].every((each) => keys.get(each)?.look !== "agent")) cells[place].classList.add("changed");
      }
    },
  };
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// The running total over the steps, with a mark beneath it wherever a reward fell.
function chartOf(rewarded, last) {
  const most = rewarded.reduce((found, { total }) => Math.max(found, total), 0);
  const least = rewarded.reduce((found, { total }) => Math.min(found, total), 0);
  const height = (total) => 34 - (32 * (total - least)) / (most - least || 1);
  const rises = rewarded.map(({ number, total }) => `H${number}V${height(total)}`).join("");
  const line = `M0 ${height(0)}${rises}H${last}`;
  const marks = ["pass", "fail"].map((tone) => {
    const fell = rewarded.filter(({ reward }) => toneOf(reward) === tone);
    return shape("path", { class: `marks ${tone}`, d: fell.map(({ number }) => `M${number} 40v8`).join("") });
  });
  return shape(
    "svg",
    { class: "chart", viewBox: `0 0 ${last || 1} 50`, preserveAspectRatio: "none", "aria-hidden": true },
    shape("path", { class: "area", d: `${line}V${height(0)}Z` }),
    shape("path", { class: "curve", d: line }),
    ...marks,
  );
}

function control(label, onclick, title = "") {
  return Object.assign(element("button", "", label), { onclick, title });
}

function rewardList(rewarded, jumpTo) {
  const lines = rewarded.slice(0, LISTED_REWARDS).map(({ number, events, reward }) => {
    const line = control(element("span", "quiet", `step ${number}`), () => jumpTo(number));
    line.append(element("span", `chip ${toneOf(reward)}`, signed(reward)), element("span", "", events.join(", ")));
    return element("li", "", line);
  });
  const rest = rewarded.length - lines.length;
  return element(
    "section",
    "",
    element("h3", "", lines.length ? "Rewarded steps" : "No step was rewarded."),
    element("ol", "rewards", ...lines),
    rest ? element("p", "quiet", `and ${rest.toLocaleString("en")} more, marked above the slider`) : "",
    element("p", "quiet", "The episode's reward adds its terminal signals, such as the goal, to the running total."),
  );
}

function readingsOf({ action, events, reward, total }) {
  const chips = events.map((event) => element("span", "chip", event));
  return Object.entries({
    Action: element("dd", "action", action === null ? element("span", "quiet", "none yet") : element("code", "", action)),
    Events: element("dd", "events", ...(chips.length ? chips : [element("span", "quiet", "none")])),
    "Step reward": element("dd", `reward ${toneOf(reward)}`, signed(reward)),
    "Running total": element("dd", "total", signed(total)),
  }).map(([name, value]) => element("div", "", element("dt", "quiet", name), value));
}

function playerOf(replay) {
  const steps = stepsOf(replay);
  const last = steps.length - 1;
  const rewarded = steps.filter(({ reward }) => reward);
  const board = boardOf(replay);
  let at = 0;
  let timer = null;

  function show(wanted) {
    const to = Math.max(0, Math.min(last, wanted));
    while (at < to) for (const { place, after } of steps[++at].changes) board.paint(place, after);
    while (at > to) for (const { place, before } of steps[at--].changes) board.paint(place, before);
    board.outline(steps[at].changes);
    slider.value = at;
    counter.textContent = `Step ${at.toLocaleString("en")} of ${last.toLocaleString("en")}`;
    readings.replaceChildren(...readingsOf(steps[at]));
  }
  function pause() {
    clearTimeout(timer);
    timer = null;
    playButton.textContent = "Play";
  }
  function play() {
    playButton.textContent = "Pause";
    timer = setTimeout(() => {
      if (!player.isConnected || !byId("episode").open) return pause();
      show(at + 1);
      (at < last ? play : pause)();
    }, 1000 / stepsASecond);
  }
  function toggle() {
    if (timer) return pause();
    if (at === last) show(0);
    play();
  }
  function jumpTo(wanted) {
    pause();
    show(wanted);
  }

  const playButton = control("Play", toggle, "Space");
  playButton.className = "play";
  const speed = element("select", "", ...SPEEDS.map((each) => new Option(`${each} steps/s`, each)));
  Object.assign(speed, { ariaLabel: "Speed", value: stepsASecond, onchange: () => (stepsASecond = +speed.value) });
  const slider = Object.assign(element("input"), { type: "range", min: 0, max: last, ariaLabel: "Step" });
  slider.oninput = () => jumpTo(+slider.value);
  const counter = element("strong", "counter");
  const readings = element("dl", "readings");
  const back = control("Back", () => jumpTo(at - 1), "Left arrow");
  const forward = control("Forward", () => jumpTo(at + 1), "Right arrow");
  const player = element(
    "div",
    "player",
    element("div", "line", playButton, back, forward, speed, counter),
    element("div", "timeline", chartOf(rewarded, last), slider),
    element("div", "stage", element("div", "board", board.map), element("div", "", readings, board.legend)),
    element("p", "quiet", "Space plays · ← → step · P and N go to the previous and next reward · Home and End"),
    rewardList(rewarded, (number) => {
      jumpTo(number);
      slider.focus();
    }),
  );
  const keys = {
    " ": toggle,
    ArrowLeft: back.onclick,
    ArrowRight: forward.onclick,
    Home: () => jumpTo(0),
    End: () => jumpTo(last),
    p: () => jumpTo(rewarded.findLast(({ number }) => number < at)?.number ?? at),
    n: () => jumpTo(rewarded.find(({ number }) => number > at)?.number ?? at),
  };
  player.tabIndex = -1;
  player.onkeydown = (event) => {
    const act = keys[event.key] ?? keys[event.key.toLowerCase()];
    const native = event.target === speed || (event.key === " " && event.target.matches("button"));
    if (!act || native || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    act();
  };
  show(0);
  return player;
}
