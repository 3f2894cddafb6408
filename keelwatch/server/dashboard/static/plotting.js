// What every Plotly chart shares: the theme's colours, the look of its axes, and being drawn again with the theme.
"use strict";

// A custom property is resolved to light or dark only where it is used.
function colour(property, tone = "") {
  const probe = document.body.appendChild(document.createElement("i"));
  probe.className = tone;
  probe.style.color = `var(${property})`;
  const resolved = getComputedStyle(probe).color;
  probe.remove();
  return resolved;
}

// Plotly shows a time as it is written, so this keeps it in UTC.
const inUtc = (millis) => new Date(millis).toISOString().slice(0, -1);

// Labels have no bold text: Plotly would set it by an inline style, which the page's policy blocks.
function plot(element, traces, layout) {
  const line = colour("--line");
  const themed = {
    font: { family: getComputedStyle(element).fontFamily, size: 11, color: colour("--muted") },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    showlegend: false,
    hovermode: "closest",
    hoverlabel: { bgcolor: colour("--text"), bordercolor: colour("--text"), font: { color: colour("--card"), size: 12 } },
    uirevision: "kept",
    ...layout,
    xaxis: { showgrid: false, zeroline: false, linecolor: line, ticks: "outside", tickcolor: line, ...layout.xaxis },
    yaxis: { gridcolor: line, zeroline: false, fixedrange: true, ticklabelstandoff: 6, ...layout.yaxis },
  };
  return Plotly.react(element, traces, themed, { displayModeBar: false, responsive: true });
}

function onThemeChange(draw) {
  addEventListener("themechange", draw);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
}
