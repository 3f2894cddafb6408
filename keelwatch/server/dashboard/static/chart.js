// Draws an agent's scores with Plotly, from the figures that charts.py puts on the page.
"use strict";

const chart = document.querySelector("[data-chart]");
const data = JSON.parse(chart.dataset.chart);
const places = [...data.x, ...[...data.marks, ...data.releases].map(({ x }) => x)];
const [first, last] = [Math.min(...places), Math.max(...places)];
const span = last - first || (data.byTime ? 3_600_000 : 1);
const TONES = { critical: "bad", warning: "drift", info: "info" };
const LABEL_ROWS = 3;
const RELEASE_TONES = ["info", "warn"];
const RELEASE_LINES = 30;
const NUMBER_WIDTH = 36;
const STRIP = data.releases.length ? 0.1 : 0;
const LEVELS = { l1: "warn", l2: "drift", l3: "bad" };

const place = (x) => (data.byTime ? inUtc(x) : x);

function traces() {
  const x = data.x.map(place);
  const marks = Object.fromEntries(Object.entries(LEVELS).map(([level, tone]) => [level, colour("--mark", tone)]));
  const calm = colour("--mark", "none");
  // With no trend the baseline was not ready, and no threshold counted.
  const passed = data.score.map((score, n) => data.trend[n] !== null && ["l3", "l2", "l1"].find((level) => score >= data[level][n]));
  // A null between two series breaks the line.
  const apart = (values) => data.series.flatMap((places) => [...places.map((n) => values[n]), null]);
  const thresholds = Object.keys(LEVELS).map((level) => ({
    x: apart(x), y: apart(data[level]), mode: "lines", hoverinfo: "skip", line: { color: marks[level], width: 1.25, dash: "3px,4px" },
  }));
  const scores = {
    x, y: data.score, mode: "markers", customdata: data.trend.map((trend) => trend?.toFixed(2) ?? "–"),
    hovertemplate: `Score %{y:.2f}, trend %{customdata}<br>${data.byTime ? "%{x|%-d %b %H:%M:%S} UTC" : "Event %{x}"}<extra></extra>`,
    marker: {
      color: passed.map((level) => marks[level] ?? calm),
      size: passed.map((level) => (level ? 5.5 : 4)),
      opacity: passed.map((level) => (level ? 0.85 : 0.5)),
      line: { width: 0 },
    },
    cliponaxis: false,
  };
  const trend = { x: apart(x), y: apart(data.trend), mode: "lines", hoverinfo: "skip", line: { color: colour("--accent"), width: 2.25 } };
  return [...thresholds, scores, trend, ...(data.releases.length ? [releases()] : [])];
}

// Plotly reads tags and entities in a label.
const asText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

// They have a strip of their own under the scores, where there is room for hundreds.
function releases() {
  const [planned, unapproved] = RELEASE_TONES.map((tone) => colour("--mark", tone));
  const room = (NUMBER_WIDTH / (chart.clientWidth - 54)) * span;
  const numbered = data.releases
    .map((each, n) => ({ ...each, text: (data.releases[n + 1]?.x ?? last) - each.x > room ? each.number : "" }))
    // Drawn last, so that no other hides them.
    .sort((one, other) => one.unapproved - other.unapproved);
  return {
    name: "releases", x: numbered.map(({ x }) => place(x)), y: numbered.map(() => 0), yaxis: "y2",
    mode: "markers+text", text: numbered.map(({ text }) => text), customdata: numbered.map(({ href }) => href),
    textposition: "middle right", textfont: { color: colour("--text"), weight: 600 },
    hovertext: numbered.map(({ lines }) => lines.map(asText).join("<br>")), hoverinfo: "text",
    marker: {
      symbol: numbered.map((each) => (each.unapproved ? "triangle-up" : "diamond")),
      color: numbered.map((each) => (each.unapproved ? unapproved : planned)),
      size: numbered.map((each) => (each.unapproved ? 14 : 10)),
      opacity: 1,
      line: { width: numbered.map((each) => Number(each.unapproved)), color: colour("--card") },
    },
    cliponaxis: false,
  };
}

// A line through the scores at each release, unless there are so many that only the unapproved ones can have one.
function releaseLines() {
  const [planned, unapproved] = RELEASE_TONES.map((tone) => colour("--mark", tone));
  return data.releases.filter((each) => each.unapproved || data.releases.length <= RELEASE_LINES).map((each) => ({
    type: "line", x0: place(each.x), x1: place(each.x), y0: STRIP / 2, y1: 1, yref: "paper", layer: "below",
    line: { color: each.unapproved ? unapproved : planned, width: 1, dash: "5px,3px" },
  }));
}

// Marks are often a few events apart, so the change point's label points left, and the others stack.
function labels() {
  const rows = [];
  return data.marks.map((mark) => {
    const near = ((mark.label.length * 6.5 + 12) / (chart.clientWidth - 54)) * span;
    const change = mark.tone === "change";
    const left = change ? mark.x - first > near : last - mark.x < near;
    const start = left ? mark.x - near : mark.x;
    const free = rows.findIndex((end) => end <= start);
    const row = free < 0 ? Math.min(rows.length, LABEL_ROWS - 1) : free;
    rows[row] = start + near;
    return {
      x: place(mark.x), y: 1, yref: "paper", yanchor: "bottom", yshift: 22 * row, xanchor: left ? "right" : "left",
      text: mark.label, showarrow: false, captureevents: Boolean(mark.href), borderpad: 3,
      font: { size: 11, weight: 600, color: colour("--card") },
      bgcolor: change ? colour("--text") : colour("--tone", TONES[mark.tone]),
    };
  });
}

function draw() {
  const annotations = labels();
  const highest = Math.max(...data.score, ...data.l3);
  const layout = {
    margin: { l: 42, r: 12, t: 32 + Math.max(0, ...annotations.map(({ yshift }) => yshift)), b: 40 },
    xaxis: {
      type: data.byTime ? "date" : "linear", range: [first - span / 200, last + span / 200].map(place),
      anchor: STRIP ? "y2" : "y",
    },
    yaxis: { domain: [STRIP, 1], range: [0, highest * 1.06], tickformat: ".1f" },
    ...(STRIP && { yaxis2: { domain: [0, STRIP], range: [-1, 1], visible: false, fixedrange: true } }),
    annotations,
    shapes: releaseLines().concat(annotations.map(({ x, bgcolor }) => ({
      type: "line", x0: x, x1: x, y0: STRIP, y1: 1, yref: "paper", line: { color: bgcolor, width: 1.25 },
    }))),
  };
  return plot(chart, traces(), layout);
}

draw().then(() => {
  chart.on("plotly_clickannotation", ({ index }) => location.assign(data.marks[index].href));
  chart.on("plotly_click", ({ points: [{ data: trace, pointIndex, customdata }] }) => {
    if (trace.name === "releases") location.assign(customdata);
    else location.assign(`${data.eventUrl}&id=${encodeURIComponent(data.ids[pointIndex])}`);
  });
});
onThemeChange(draw);
