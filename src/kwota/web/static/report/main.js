// The spread of delays, and the controls that join the charts.
"use strict";

function drawDelays() {
  const chosen = byId("queue").value;
  const counts = setups.map((setup) => {
    const queues = Object.entries(setup.delays).filter(([name]) => !chosen || name === chosen);
    return delayLabels.map((_, bin) => queues.reduce((sum, [, each]) => sum + each[bin], 0));
  });
  const starved = delayLabels.length - 1;
  const finite = Math.max(3, ...counts.map((each) => each.slice(0, starved).findLastIndex(Boolean) + 1));
  const bins = [...Array(finite).keys(), ...(counts.some((each) => each[starved]) ? [starved] : [])];
  const traces = counts.map((each, position) => ({
    type: "bar",
    name: setups[position].label.toLowerCase(),
    x: bins.map((bin) => delayLabels[bin]),
    y: bins.map((bin) => each[bin]),
    text: bins.map((bin) => (each[bin] ? number(each[bin]) : "")),
    textposition: "outside",
    cliponaxis: false,
    hoverinfo: "skip",
    marker: { color: hue(position) },
  }));
  byId("delays-hint").textContent = `All waiting and lost work, of every job in ${chosen || "all queues"}.`;
  draw(byId("delays"), traces, {
    height: 240,
    showlegend: setups.length > 1,
    xaxis: { type: "category", fixedrange: true },
    yaxis: { title: { text: "jobs" }, fixedrange: true },
  });
}

function narrowTo(times) {
  period = times;
  setTimeout(drawUse); // Plotly is still at work on the chart that was dragged
  turnTo(0);
}

function drawAll(firstPage) {
  drawUse();
  drawDelays();
  turnTo(firstPage);
}

function offer(id, labels, onchange) {
  labels.forEach((label) => byId(id).add(new Option(label, label)));
  byId(id).onchange = onchange;
}

const resources = new Set(setups.flatMap((setup) => setup.queues.flatMap((queue) => queue.resources.map((each) => each.label))));
const acceleratorsFirst = (one, other) => other.includes("/") - one.includes("/");
byId("queue").add(new Option("all", ""));
offer("queue", queueNames, () => drawAll(0));
offer("resource", [...resources].sort(acceleratorsFirst), drawUse);
offer("setup", setups.map((setup) => setup.label), () => turnTo(0));
offer("show", Object.keys(VIEWS), () => turnTo(0));
byId("setup").selectedIndex = setups.length - 1;
byId("setup-label").hidden = setups.length === 1;
byId("search").oninput = () => turnTo(0);
byId("previous").onclick = () => turnTo(page - 1);
byId("next").onclick = () => turnTo(page + 1);
byId("clear").onclick = () => narrowTo(null);
drawAndKeepFit(() => drawAll(page));
