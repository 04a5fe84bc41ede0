// The grid of tasks and candidates: filtered in memory, and drawn a page at a time.

const ATTEMPTS_A_ROW = 20;
const rowWidth = data.candidates.length * Math.min(data.repeat, ATTEMPTS_A_ROW);
const rowsAPage = Math.max(5, Math.min(50, Math.floor(600 / rowWidth)));
const body = byId("grid").tBodies[0];
const reasons = data.reasons.map((reason) => reason.toLowerCase());

// A task with many repeats takes several rows, so that a page is small whatever the run's shape.
const rows = data.tasks.flatMap((task) => {
  const parts = [];
  for (const attempt of task.attempts) {
    const part = Math.floor((attempt.number - 1) / ATTEMPTS_A_ROW);
    parts[part] ??= { task, name: task.name.toLowerCase(), first: part * ATTEMPTS_A_ROW + 1, attempts: [] };
    parts[part].attempts.push(attempt);
  }
  return parts.filter(Boolean);
});
let shown = [];
let page = 0;

function applyFilters() {
  const text = byId("text").value.trim().toLowerCase();
  const outcome = byId("outcome").value;
  const disputed = byId("disputed").checked;
  const inReason = reasons.map((reason) => reason.includes(text));
  // Only from its start, and not for a letter or two, which nearly every id would match.
  const idStart = /^(episode-)?[0-9a-f]{6,}$/.test(text) && text.replace(/^(episode-)?/, "episode-");
  let matches = 0;
  shown = rows.filter((row) => {
    if (disputed && !row.task.disputed) return false;
    const before = matches;
    const named = row.name.includes(text);
    for (const attempt of row.attempts) {
      const found = named || inReason[attempt.why] || (idStart && attempt.id.startsWith(idStart));
      attempt.matches = found && (!outcome || attempt.outcome === outcome);
      if (attempt.matches) matches += 1;
    }
    return matches > before;
  });
  const tasks = new Set(shown.map((row) => row.task)).size.toLocaleString("en");
  byId("count").textContent = `${tasks} of ${counted(data.tasks.length, "task")}, ${counted(matches, "attempt")}`;
  turnTo(0);
}

function chipOf(task, attempt) {
  const { outcome, reward, column, number } = attempt;
  const words = `${MARKS[outcome]} ${reward === null ? outcome : figure(reward, 2)}`;
  const chip = element("button", `chip ${outcome}${attempt.matches ? "" : " unmatched"}`, words);
  const where = `${task.name}, ${data.candidates[column].name}, attempt ${number}`;
  chip.setAttribute("aria-label", `${where}: ${outcome}, reward ${figure(reward)}`);
  chip.title = `Attempt ${number}: ${outcome}\n${data.reasons[attempt.why]}`.trim();
  chip.tabIndex = -1;
  chip.onclick = () => {
    moveTo(chip);
    openEpisode(task, attempt);
  };
  return chip;
}

function heading(scope, ...children) {
  return Object.assign(element("th", "", ...children), { scope });
}

function rowOf({ task, first, attempts }) {
  const cells = data.candidates.map(() => element("td"));
  for (const attempt of attempts) cells[attempt.column].append(chipOf(task, attempt));
  for (const cell of cells) if (!cell.firstChild) cell.append(element("span", "chip unmatched", "not run"));
  const last = Math.min(data.repeat, first + ATTEMPTS_A_ROW - 1);
  const range = data.repeat > ATTEMPTS_A_ROW ? element("div", "quiet", `attempts ${first} to ${last}`) : "";
  return element("tr", "", heading("row", task.name, range), ...cells);
}

function turnTo(wanted) {
  const pages = Math.ceil(shown.length / rowsAPage);
  page = wanted;
  body.replaceChildren(...shown.slice(page * rowsAPage, (page + 1) * rowsAPage).map(rowOf));
  body.querySelector("button")?.setAttribute("tabindex", 0);
  byId("pages").hidden = pages < 2;
  byId("page").textContent = `${page + 1} of ${pages}`;
  byId("previous").disabled = page === 0;
  byId("next").disabled = page + 1 >= pages;
}

// The grid is one tab stop, and the arrow keys move within it.
function moveTo(chip) {
  body.querySelector('[tabindex="0"]').tabIndex = -1;
  chip.tabIndex = 0;
  chip.focus();
}

body.onkeydown = (event) => {
  const step = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] }[event.key];
  if (!step || event.altKey || event.metaKey) return;
  event.preventDefault();
  const chipsIn = (row) => [...(row?.querySelectorAll("button") ?? [])];
  const row = event.target.closest("tr");
  const chips = chipsIn(body.rows[row.sectionRowIndex + step[0]]);
  const next = chips[Math.min(chips.length - 1, chipsIn(row).indexOf(event.target) + step[1])];
  if (next) moveTo(next);
};

const columns = ["Task", ...data.candidates.map(({ name }) => name)];
byId("grid").tHead.append(element("tr", "", ...columns.map((name) => heading("col", name))));
if (data.candidates.length === 1) {
  byId("disputed-label").textContent = "Attempts disagree";
  byId("disputed").parentElement.hidden = data.repeat === 1;
}
for (const id of ["text", "outcome", "disputed"]) byId(id).oninput = applyFilters;
byId("previous").onclick = () => turnTo(page - 1);
byId("next").onclick = () => turnTo(page + 1);
applyFilters();
