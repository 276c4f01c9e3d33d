// What Kwota's pages share: their data, their colours, and Plotly in their look.
"use strict";

const pageData = () => JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

// Plotly reads tags in labels, so every name that a user chose passes through here.
const asText = (text) => String(text).replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");

function element(tag, text = "") {
  return Object.assign(document.createElement(tag), { textContent: text });
}

const TIME_UNITS = [["days", 86400], ["hours", 3600], ["minutes", 60], ["seconds", 1]];

function timeUnit(seconds) {
  const [name, size] = TIME_UNITS.find(([, size]) => seconds >= 3 * size) ?? TIME_UNITS.at(-1);
  return { name, size };
}

function span(seconds) {
  const position = TIME_UNITS.findIndex(([, size]) => seconds >= size);
  if (position < 0 || seconds < 60) return `${Number(seconds.toFixed(1))}s`;
  const [[unit, size], [nextUnit, nextSize]] = TIME_UNITS.slice(position);
  const rest = Math.floor((seconds % size) / nextSize);
  return `${Math.floor(seconds / size)}${unit[0]}${rest ? rest + nextUnit[0] : ""}`;
}

function draw(node, traces, { xaxis, yaxis, ...layout }) {
  const axis = { gridcolor: colour("line"), linecolor: colour("line"), zeroline: false, automargin: true };
  node.style.height = `${layout.height}px`;
  return Plotly.react(
    node,
    traces,
    {
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      font: { family: "system-ui, sans-serif", size: 12, color: colour("faint") },
      hoverlabel: { bgcolor: colour("card"), bordercolor: colour("line"), font: { color: colour("ink") }, align: "left" },
      margin: { l: 50, r: 10, t: 28, b: 40 },
      legend: { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom", traceorder: "normal" },
      xaxis: { ...axis, ...xaxis },
      yaxis: { ...axis, ...yaxis },
      ...layout,
    },
    { displayModeBar: false, responsive: true, showTips: false },
  );
}
