// A plan's curves: each target's figure, and the use, against capacity.
"use strict";

const { label, answer, current, totals, use, curves } = pageData();

function upright(x, text, dash) {
  const line = { color: colour("ink"), width: 1, dash };
  return { type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line, label: { text, textposition: "end", textangle: 0, yanchor: "bottom" } };
}

function drawAgainstTotal(node, traces, yaxis, shapes = []) {
  const isInView = current !== answer && current >= totals[0] && current <= totals.at(-1);
  draw(node, traces, {
    height: 300,
    showlegend: false,
    hovermode: "closest",
    shapes: [upright(answer, "planned", "solid"), ...(isInView ? [upright(current, "now", "dot")] : []), ...shapes],
    xaxis: { title: { text: asText(label) } },
    yaxis: { rangemode: "tozero", ...yaxis },
  });
}

function points(y, texts, meets) {
  const hovertext = texts.map((text, at) => asText(`${totals[at].toLocaleString("en")} ${label}: ${text}`));
  const marker = { color: meets.map((met) => colour(met ? "main" : "bad")), size: 9 };
  return { x: totals, y, hovertext, hoverinfo: "text", mode: "lines+markers", line: { color: colour("idle") }, marker, cliponaxis: false };
}

function drawCurve(node, { figure, isTime, most, values, texts, meets }) {
  // The bend near the target matters most. What lies far above it, or is endless, stands at the top as a triangle.
  const finite = values.filter((value) => value !== null);
  const nearestMiss = Math.min(...finite.filter((value) => value > most));
  const top = 1.1 * Math.max(most, ...finite.filter((value) => value <= Math.max(10 * most, 3 * nearestMiss))) || 1;
  const unit = isTime ? timeUnit(top) : { name: "", size: 1 };
  const heights = values.map((value) => Math.min(value ?? top, top));
  const curve = points(heights.map((height) => height / unit.size), texts, meets);
  curve.marker.symbol = heights.map((height) => (height === top ? "triangle-up" : "circle"));
  const level = most / unit.size;
  const target = { type: "line", xref: "paper", x0: 0, x1: 1, y0: level, y1: level, line: { color: colour("other"), dash: "dash", width: 1.5 } };
  target.label = { text: "target", textposition: "end", yanchor: "bottom" };
  drawAgainstTotal(node, [curve], { title: { text: [figure, unit.name].filter(Boolean).join(", ") } }, [target]);
}

drawAndKeepFit(() => {
  byId("curves").replaceChildren();
  const nodes = [...curves.map((curve) => curve.target), "Use"].map((title) => {
    const cell = byId("curves").appendChild(element("div"));
    cell.append(element("h3", title), element("div"));
    return cell.lastChild;
  });
  curves.forEach((curve, position) => drawCurve(nodes[position], curve));
  const meetsAll = totals.map((_, at) => curves.every((curve) => curve.meets[at]));
  const texts = use.map((share) => `${(100 * share).toFixed(1)}% in use`);
  drawAgainstTotal(nodes.at(-1), [points(use, texts, meetsAll)], { title: { text: "mean use" }, tickformat: ".0%" });
});
