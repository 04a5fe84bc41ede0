// The ranking: each mean, with an error bar on the reward's range.

function errorBar({ mean, interval }) {
  if (!interval) return element("div", "plot quiet", "no score");
  const [least, most] = data.bounds;
  const percent = (length) => `${(100 * length) / (most - least || 1)}%`;
  const whisker = element("span", "whisker");
  const dot = element("span", "dot");
  whisker.style.left = percent(interval[0] - least);
  whisker.style.width = percent(interval[1] - interval[0]);
  dot.style.left = percent(mean - least);
  const end = (value) => element("span", "quiet", `${+value.toPrecision(3)}`);
  const plot = element("div", "plot", end(least), element("div", "track", whisker, dot), end(most));
  plot.setAttribute("aria-hidden", "true");
  return plot;
}

for (const { name, rank, summary, remarks, spent } of data.candidates) {
  const denominator = ` over ${summary.scored} of ${summary.episodes}`;
  const interval = summary.interval ? [`interval ${summary.interval.map((end) => figure(end)).join(" to ")}`] : [];
  byId("ranking").append(
    element(
      "li",
      "",
      element("span", "quiet", `${rank ?? "–"}`),
      element("p", "", element("strong", "", name)),
      element("p", "", element("strong", "mean", figure(summary.mean)), element("span", "quiet", denominator)),
      errorBar(summary),
      element(
        "p",
        "remarks quiet",
        element("span", "", [...interval, ...remarks].join(" · ")),
        element("span", "", spent.length ? `in all: ${spent.join(" · ")}` : ""),
      ),
    ),
  );
}
byId("comparisons").append(...data.comparisons.map((sentence) => element("li", "", sentence)));
