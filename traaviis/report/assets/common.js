"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const MARKS = { solved: "✓", failed: "✗", invalid: "⊘", error: "!" };

// Strings become text nodes, so nothing from a run is ever parsed as markup.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

const figure = (value, digits = 3) => (value === null ? "–" : value.toFixed(digits));
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

byId("facts").textContent = data.facts.join(" · ");
byId("warning").textContent = data.warning;
byId("warning").hidden = !data.warning;
byId("theme").onchange = (event) => (document.documentElement.dataset.theme = event.target.value);
