// Charts over time, as SVG: stacked bars, dots and a stepped line, with hatched gaps.

const PLOT_HEIGHT = 240;
const MARGINS = { top: 8, right: 8, bottom: 24, left: 48 };
const LABEL_WIDTH = 76;

function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// From 0 to a round number that is no less than `most`.
function ticksUpTo(most) {
  const rough = (most || 1) / 4;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].map((each) => each * power).find((each) => each >= rough);
  return Array.from({ length: Math.ceil((most || 1) / step - 1e-9) + 1 }, (_, at) => at * step);
}

// `slots` are the buckets, each with a start, an end and a label. A layer has a class name, and for each slot a
// value, or null, and a tip. `line` has a value or null for each slot.
function drawPlot(id, { name, slots, gaps, bars = [], dots = [], line = [] }) {
  const width = byId(id).clientWidth;
  const [left, right, top, bottom] = [MARGINS.left, width - MARGINS.right, MARGINS.top, PLOT_HEIGHT - MARGINS.bottom];
  const [first, last] = [slots[0].start, slots.at(-1).end];
  const stacks = slots.map((_, at) => bars.reduce((sum, layer) => sum + (layer.values[at] ?? 0), 0));
  const ticks = ticksUpTo(Math.max(...stacks, ...line, ...dots.flatMap((layer) => layer.values)));
  const x = (time) => left + ((right - left) * (Math.min(Math.max(time, first), last) - first)) / (last - first);
  const y = (value) => bottom - ((bottom - top) * value) / ticks.at(-1);
  const middle = (slot) => (x(slot.start) + x(slot.end)) / 2;

  const parts = [];
  for (const tick of ticks) {
    const label = tick.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
    parts.push(svg("line", { class: "rule", x1: left, x2: right, y1: y(tick), y2: y(tick) }));
    parts.push(svg("text", { x: left - 6, y: y(tick) + 4, "text-anchor": "end" }, label));
  }
  const every = Math.ceil((slots.length * LABEL_WIDTH) / (right - left));
  for (const slot of slots.filter((each, at) => at % every === 0 && x(each.start) < right - LABEL_WIDTH / 3)) {
    parts.push(svg("line", { class: "rule", x1: x(slot.start), x2: x(slot.start), y1: bottom, y2: bottom + 5 }));
    parts.push(svg("text", { x: x(slot.start), y: PLOT_HEIGHT - 6, "text-anchor": "middle" }, slot.label));
  }
  slots.forEach((slot, at) => {
    const room = x(slot.end) - x(slot.start);
    let base = 0;
    for (const { className, values, tips } of bars.filter((layer) => layer.values[at])) {
      const box = { x: x(slot.start) + room * 0.08, width: room * 0.84, y: y(base + values[at]), height: y(0) - y(values[at]) };
      parts.push(svg("rect", { class: `mark ${className}`, ...box }, svg("title", {}, tips[at])));
      base += values[at];
    }
  });
  const hatch = { id: `${id}-hatch`, width: 7, height: 7, patternUnits: "userSpaceOnUse", patternTransform: "rotate(45)" };
  parts.push(svg("pattern", hatch, svg("rect", { class: "hatch", width: 2, height: 7 })));
  for (const gap of gaps) {
    const box = { x: x(gap.start), y: top, width: Math.max(2, x(gap.end) - x(gap.start)), height: bottom - top };
    parts.push(svg("rect", { class: "gap", fill: `url(#${hatch.id})`, ...box }));
  }
  const isNext = (at) => at > 0 && line[at - 1] !== null;
  const steps = line.map((value, at) => (value === null ? "" : `${isNext(at) ? "L" : "M"}${x(slots[at].start)},${y(value)}H${x(slots[at].end)}`));
  parts.push(svg("path", { class: "quota", d: steps.join("") }));
  for (const { className, values, tips, isJoined } of dots) {
    const joins = values.map((value, at) => (value === null ? "" : `${at > 0 && values[at - 1] !== null ? "L" : "M"}${middle(slots[at])},${y(value)}`));
    if (isJoined) parts.push(svg("path", { class: `join ${className}`, d: joins.join("") }));
    values.forEach((value, at) => {
      const dot = { class: `mark ${className}`, cx: middle(slots[at]), cy: y(value), r: right - left < 14 * slots.length ? 2 : 3 };
      if (value !== null) parts.push(svg("circle", dot, svg("title", {}, tips[at])));
    });
  }
  fill(id, [svg("svg", { viewBox: `0 0 ${width} ${PLOT_HEIGHT}`, role: "img", "aria-label": `${name}. A table follows.` }, ...parts)]);
}
