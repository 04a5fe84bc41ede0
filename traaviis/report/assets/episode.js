// One attempt's dialog. Its texts are unpacked from the shelf when they are first shown.

const chunks = document.querySelectorAll("script.chunk");
const unpacked = new Map();
const tabs = [...byId("tabs").children];
const NOTHING = {
  diff: "The agent changed nothing.",
  tests: "No test failed, and no log was kept.",
  finding: "The agent gave no finding.",
  transcript: "No transcript was kept.",
};
let opened = null;
let chosenTab = "diff";

async function fromShelf(number) {
  const chunk = data.starts.findLastIndex((start) => start <= number);
  if (!unpacked.has(chunk)) {
    const bytes = Uint8Array.from(atob(chunks[chunk].textContent), (letter) => letter.charCodeAt(0));
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
    unpacked.set(chunk, new Response(stream).json());
  }
  return (await unpacked.get(chunk))[number - data.starts[chunk]];
}

function lineKind(line) {
  if (/^(diff --git |--- ("?a\/|\/dev\/null)|\+\+\+ ("?b\/|\/dev\/null))/.test(line)) return "file";
  return { "+": "added", "-": "removed", "@": "hunk" }[line[0]] ?? "";
}

function colouredDiff(text) {
  const pre = element("pre");
  let run = null;
  for (const line of text.split(/(?<=\n)/)) {
    const kind = lineKind(line);
    if (run?.className !== kind) run = pre.appendChild(element("span", kind));
    run.append(line);
  }
  pre.normalize();
  return pre;
}

async function replayBlock({ replay, omitted, whole }) {
  if (!omitted) return playerOf(await fromShelf(replay));
  const words = `This replay of ${counted(omitted, "step")} is left out, to keep the page small. To draw any step: `;
  return element("p", "notice", words, element("code", "", whole));
}

async function textBlock({ title, text, cut, whole }, tab) {
  const parts = await fromShelf(text);
  const [head, tail] = parts.map((part) => (tab === "diff" ? colouredDiff(part) : element("pre", "", part)));
  const block = element("section", "", title ? element("h3", "", title) : "", head);
  if (cut) {
    const words = `Cut here: ${counted(cut, "character")}. To see it whole: `;
    block.append(element("p", "notice", words, element("code", "", whole)), tail);
  }
  return block;
}

async function showTab(name) {
  const details = opened;
  chosenTab = name;
  for (const tab of tabs) {
    tab.hidden = !details.tabs[tab.dataset.tab];
    tab.setAttribute("aria-selected", tab.dataset.tab === name);
    tab.tabIndex = tab.dataset.tab === name ? 0 : -1;
  }
  const blockOf = name === "replay" ? replayBlock : textBlock;
  const blocks = await Promise.all(details.tabs[name].map((block) => blockOf(block, name)));
  if (details !== opened || name !== chosenTab) return;
  byId("panel").setAttribute("aria-labelledby", `tab-${name}`);
  byId("panel").replaceChildren(...(blocks.length ? blocks : [element("p", "quiet", NOTHING[name])]));
}

async function openEpisode(task, attempt) {
  const details = (opened = await fromShelf(attempt.details));
  const { outcome, reward, column, number } = attempt;
  const who = ` ${data.candidates[column].name}${data.repeat > 1 ? `, attempt ${number}` : ""}`;
  byId("episode-title").replaceChildren(task.name, element("span", "quiet", who));
  byId("about").replaceChildren(
    element(
      "div",
      "line",
      element("span", `chip ${outcome}`, `${MARKS[outcome]} ${outcome}, reward ${figure(reward)}`),
      ...(details.verdicts ?? []).map(([signal, state]) => element("span", `chip ${state}`, `${signal}: ${state}`)),
    ),
    element("p", "quiet", details.facts.join(" · ")),
    details.error && element("p", "notice", details.error),
    details.verify && element("code", "command", details.verify),
  );
  byId("tabs").hidden = byId("panel").hidden = !details.tabs;
  if (details.tabs) await showTab(details.tabs[chosenTab] ? chosenTab : details.tabs.replay ? "replay" : "diff");
  if (!byId("episode").open) byId("episode").showModal();
  byId("panel").querySelector(".player")?.focus();
  byId("episode").scrollTop = 0;
}

for (const tab of tabs) {
  tab.onclick = () => showTab(tab.dataset.tab);
  tab.onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step) return;
    const offered = tabs.filter(({ hidden }) => !hidden);
    const next = offered.at((offered.indexOf(tab) + step) % offered.length);
    next.focus();
    next.click();
  };
}
byId("close").onclick = () => byId("episode").close();
byId("episode").onmousedown = (event) => {
  if (event.clientX < byId("episode").getBoundingClientRect().left) byId("episode").close();
};
