// A chart for each queue: its use against its quota, and how many jobs wait.
"use strict";

const MOST_CHARTS = 12;
const COLUMNS = 1200; // about the pixels of a chart
const titled = (setup, what) => (setup.label ? `${what} ${setup.label.toLowerCase()}` : what);

// A curve is a step function: each y holds from its x to the next.
function stepAt({ x }, time) {
  let [low, high] = [0, x.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (x[middle] <= time) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

const valueAt = (curve, time) => curve.y[stepAt(curve, time)] ?? 0;

function within(curve, [from, to]) {
  const inside = [stepAt(curve, from) + 1, stepAt(curve, to) + 1];
  return { x: [from, ...curve.x.slice(...inside), to], y: [valueAt(curve, from), ...curve.y.slice(...inside), valueAt(curve, to)] };
}

function peakOf({ x, y }) {
  const position = y.reduce((best, value, at) => (value > y[best] ? at : best), 0);
  return { time: x[position], value: y[position] };
}

// A browser is slow to draw more steps than it has pixels. Of those in one column, the highest, lowest and last will do.
function drawable({ x, y }) {
  const width = (x.at(-1) - x[0]) / COLUMNS || 1;
  const columns = Map.groupBy(x.keys(), (at) => Math.floor((x[at] - x[0]) / width));
  const kept = [...columns.values()].flatMap((steps) => {
    const byHeight = steps.toSorted((one, other) => y[one] - y[other]);
    return [...new Set([byHeight[0], byHeight.at(-1), steps.at(-1)])].sort((one, other) => one - other);
  });
  return { x: kept.map((at) => onAxis(x[at])), y: kept.map((at) => y[at]) };
}

function curvesOf(name, range) {
  return setups.flatMap((setup, position) => {
    const queue = setup.queues.find((each) => each.name === name);
    const resource = queue?.resources.find((each) => each.label === byId("resource").value);
    if (!resource) return [];
    const [use, quota, waiting] = [resource.use, resource.quota, queue.waiting].map((curve) => within(curve, range));
    return [{ setup, position, use, quota, waiting, isThinned: resource.use.thinned || queue.waiting.thinned }];
  });
}

function lines({ setup, position, use, quota, waiting }) {
  const color = hue(position);
  const steps = (curve, what, line, more) => ({
    ...drawable(curve),
    name: titled(setup, what),
    mode: "lines",
    hoverinfo: "skip",
    line: { shape: "hv", width: 1.5, ...line },
    ...more,
  });
  return [
    steps(use, "use", { color }, { fill: "tozeroy", fillcolor: `${color}22` }),
    steps(quota, "quota", { color: setup.label ? color : colour("ink"), dash: position ? "dot" : "dash" }),
    steps(waiting, "waiting", { color }, { yaxis: "y2", showlegend: false }),
  ];
}

function reading(all, time) {
  const resource = byId("resource").value;
  const rows = all.flatMap(({ setup, use, quota, waiting, isThinned }) => {
    const about = isThinned ? "about " : "";
    return [
      `${titled(setup, "use")}: ${about}${number(valueAt(use, time))} ${resource}`,
      `${titled(setup, "quota")}: ${number(valueAt(quota, time))} ${resource}`,
      `${titled(setup, "waiting")}: ${about}${jobCount(valueAt(waiting, time))}`,
    ];
  });
  return [moment(time), ...rows].map(asText).join("<br>");
}

// Plotly would show each curve's nearest change, which may lie later. So unseen points carry what holds at their time.
function hoverPoints(all, [from, to]) {
  const base = date ? 60 : unit.size;
  const spacing = base * 2 ** Math.ceil(Math.log2(Math.max(to - from, 1e-3) / COLUMNS / base));
  const first = Math.ceil(from / spacing);
  const peaks = all.flatMap((curves) => [peakOf(curves.use).time, peakOf(curves.waiting).time]);
  const grid = Array.from({ length: Math.floor(to / spacing) - first + 1 }, (_, step) => (first + step) * spacing);
  const times = [...grid, ...peaks].sort((one, other) => one - other);
  const shared = { x: times.map(onAxis), hovertext: times.map((time) => reading(all, time)), hoverinfo: "text", showlegend: false };
  const unseen = { ...shared, mode: "lines", line: { width: 0 }, y: times.map(() => 0) };
  return [unseen, { ...unseen, yaxis: "y2" }];
}

function peaks(all) {
  const each = all.map(({ setup, waiting }) => {
    const { time, value } = peakOf(waiting);
    return `${number(value)}${setup.label && ` ${setup.label.toLowerCase()}`}${value ? `, at ${moment(time)}` : ""}`;
  });
  return `Most jobs waiting: ${each.join("; ")}`;
}

function drawUse() {
  const range = period ?? [start, end];
  const charts = chosenQueues().map((name) => [name, curvesOf(name, range)]).filter(([, all]) => all.length);
  const shown = isPrinting() ? charts : charts.slice(0, MOST_CHARTS);
  const howToZoom = "Drag across a chart to narrow the timeline to that time, and double-click to undo. ";
  byId("use-hint").replaceChildren(
    "Use above the quota is borrowed. ",
    Object.assign(element("span", howToZoom), { className: "on-screen" }),
    charts.some(([, all]) => all.some((curves) => curves.isThinned)) ? "Dense curves keep only their peaks and troughs. " : "",
    shown.length < charts.length ? `These are ${shown.length} of ${charts.length} queues: choose one to see it.` : "",
  );
  byId("use").querySelectorAll(".js-plotly-plot").forEach((node) => Plotly.purge(node));
  byId("use").replaceChildren();
  const nodes = shown.map(([name, all]) => {
    const cell = byId("use").appendChild(element("div"));
    cell.append(element("h3", name), Object.assign(element("p", peaks(all)), { className: "peak" }), element("div"));
    return cell.lastChild;
  });
  const amount = { rangemode: "tozero", fixedrange: true, gridcolor: colour("line"), zeroline: false };
  const spike = { showspikes: true, spikemode: "across", spikethickness: 1, spikedash: "solid", spikecolor: colour("faint") };
  nodes.forEach((node, position) => {
    const all = shown[position][1];
    draw(node, [...all.flatMap(lines), ...hoverPoints(all, range)], {
      height: 300,
      hovermode: "x",
      hoverdistance: -1,
      xaxis: { ...timeAxis(), ...spike, range: range.map(onAxis), anchor: "y2" },
      yaxis: { ...amount, title: { text: asText(byId("resource").value) }, domain: [0.36, 1] },
      yaxis2: { ...amount, title: { text: "waiting" }, domain: [0, 0.26], nticks: 3 },
    });
    node.on("plotly_relayout", (change) => {
      if ("xaxis.range[0]" in change) narrowTo(node.layout.xaxis.range.map(fromAxis));
    });
    node.on("plotly_doubleclick", () => narrowTo(null));
  });
}
