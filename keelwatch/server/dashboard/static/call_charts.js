// Draws the faults, latency and tokens of an agent's model calls, from the figures that call_health.py puts on the page.
"use strict";

const { byTime, points, faults, eventsUrl } = JSON.parse(document.querySelector("[data-calls]").dataset.calls);
const place = (x) => (byTime ? inUtc(x) : x);
const room = (points.at(-1).x - points[0].x) / 100 || (byTime ? 3_600_000 : 1);
const where = byTime ? "%{x|%-d %b %H:%M} UTC" : "Up to event %{x}";

function line(y, color, hover, more = {}) {
  return {
    x: points.map(({ x }) => place(x)), y, mode: "lines+markers", cliponaxis: false,
    line: { color, width: 2 }, marker: { color, size: 4 },
    hovertemplate: `${hover}<br>${where}<extra></extra>`, ...more,
  };
}

const figure = (name, tone, hover) => line(points.map((point) => point[name] ?? null), colour("--mark", tone), hover);

// Where no call was checked there is a gap, and not a share of 0.
function share(name, label) {
  const color = colour("--mark", `fault-${name}`);
  const y = points.map((point) => (point.calls ? (point[name] ?? 0) / point.calls : null));
  return line(y, color, `${label}: %{y:.1~%}, %{customdata[0]:,} of %{customdata[1]:,} calls`, {
    name,
    customdata: points.map((point) => [point[name] ?? 0, point.calls ?? 0]),
    marker: { color, size: y.map((value) => (value ? 6 : 3)), opacity: 1, line: { width: 0 } },
  });
}

// A fault has a line only around the points that show it, or all would lie on top of each other at 0.
function whereFound(trace) {
  const y = trace.y.map((value, n) => (value || trace.y[n - 1] || trace.y[n + 1] ? value : null));
  return { ...trace, y };
}

const CHARTS = {
  faults: () => ({
    traces: [share("any", "Any fault"), ...faults.map(({ name, label }) => whereFound(share(name, label)))],
    yaxis: { tickformat: ".1~%" },
    least: 0.05,
  }),
  latency: () => ({
    traces: [figure("p95_seconds", "learn", "p95 %{y:.3~r} s"), figure("median_seconds", "info", "Median %{y:.3~r} s")],
    yaxis: { ticksuffix: " s" },
    least: 0.01,
  }),
  tokens: () => ({
    traces: [
      figure("mean_input_tokens", "info", "%{y:,.0f} input tokens per call"),
      figure("mean_output_tokens", "good", "%{y:,.0f} output tokens per call"),
    ],
    yaxis: {},
    least: 10,
  }),
};

function draw(element) {
  const { traces, yaxis, least } = CHARTS[element.dataset.plot]();
  const highest = Math.max(least, ...traces.flatMap(({ y }) => y));
  return plot(element, traces, {
    margin: { l: 50, r: 14, t: 16, b: 40 },
    xaxis: { type: byTime ? "date" : "linear", range: [points[0].x - room, points.at(-1).x + room].map(place) },
    yaxis: { range: [0, highest * 1.08], ...yaxis },
  });
}

function openEvents({ points: [{ data: trace, pointIndex, y }] }) {
  if (y) location.assign(`${eventsUrl}&fault=${trace.name}&until=${points[pointIndex].until}`);
}

for (const element of document.querySelectorAll("[data-plot]")) {
  draw(element).then(() => element.dataset.plot === "faults" && element.on("plotly_click", openEvents));
  onThemeChange(() => draw(element));
}
