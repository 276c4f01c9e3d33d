"use strict";

const { start, end, waitLabels, setups } = pageData();
const MOST_CHARTS = 12;
const PAGE = 30;
const unit = timeUnit(end - start);
const hue = (position) => colour(position ? "other" : "main");
const titled = (setup, what) => (setup.label ? `${what} ${setup.label.toLowerCase()}` : what);
const queueNames = [...new Set(setups.flatMap((setup) => setup.queues.map((queue) => queue.name)))];
const chosenQueues = () => (byId("queue").value ? [byId("queue").value] : queueNames);

let period = null; // the stretch of time zoomed to, in seconds
let page = 0;

for (const setup of setups) {
  setup.jobs = setup.jobs.map(([name, queue, submitted, state, reason, runs]) => ({
    name,
    queue,
    submitted,
    state,
    reason,
    runs,
    wait: (runs.length ? runs[0][0] : setup.end) - submitted,
    until: (state === "finished" || state === "deactivated" ? runs.at(-1)?.[1] : null) ?? setup.end,
  }));
}

function steps(curve, name, line, more) {
  const x = curve.x.map((time) => time / unit.size);
  return { x, y: curve.y, name, mode: "lines", line: { shape: "hv", width: 1.5, ...line }, ...more };
}

function useTraces(name) {
  return setups.flatMap((setup, position) => {
    const queue = setup.queues.find((each) => each.name === name);
    const use = queue?.use.find((each) => each.resource === byId("resource").value);
    if (!use) return [];
    const color = hue(position);
    const quota = { x: [start, end], y: [use.quota, use.quota] };
    return [
      steps(use, titled(setup, "use"), { color }, { fill: "tozeroy", fillcolor: `${color}22` }),
      steps(quota, titled(setup, "quota"), { color: setup.label ? color : colour("ink"), dash: position ? "dot" : "dash" }),
      steps(queue.waiting, titled(setup, "waiting"), { color }, { yaxis: "y2", showlegend: false }),
    ];
  });
}

function drawUse() {
  const charts = chosenQueues().map((name) => [name, useTraces(name)]).filter(([, traces]) => traces.length);
  const curves = setups.flatMap((setup) => setup.queues.flatMap((queue) => queue.use));
  byId("use-hint").textContent = [
    "Use above the quota is borrowed. Drag across a chart to narrow the timeline to that time, and double-click to undo.",
    curves.some((curve) => curve.meanOver) ? "Dense curves show means over short stretches." : "",
    charts.length > MOST_CHARTS ? `These are ${MOST_CHARTS} of ${charts.length} queues: choose one to see it.` : "",
  ].join(" ");
  byId("use").querySelectorAll(".js-plotly-plot").forEach((node) => Plotly.purge(node));
  byId("use").replaceChildren();
  const nodes = charts.slice(0, MOST_CHARTS).map(([name]) => {
    const cell = byId("use").appendChild(element("div"));
    cell.append(element("h3", name), element("div"));
    return cell.lastChild;
  });
  const amount = { rangemode: "tozero", fixedrange: true, gridcolor: colour("line"), zeroline: false };
  nodes.forEach((node, position) => {
    draw(node, charts[position][1], {
      height: 300,
      hovermode: "x unified",
      xaxis: { title: { text: unit.name }, range: (period ?? [start, end]).map((time) => time / unit.size), anchor: "y2" },
      yaxis: { ...amount, title: { text: asText(byId("resource").value) }, domain: [0.36, 1] },
      yaxis2: { ...amount, title: { text: "waiting" }, domain: [0, 0.26], nticks: 3 },
    });
    node.on("plotly_relayout", (change) => {
      if (!Object.keys(change).some((key) => key.startsWith("xaxis."))) return;
      period = "xaxis.range[0]" in change ? node.layout.xaxis.range.map((time) => time * unit.size) : null;
      setTimeout(drawUse);
      turnTo(0);
    });
  });
}

function drawWaits() {
  const chosen = new Set(chosenQueues());
  const counts = setups.map((setup) => {
    const queues = setup.queues.filter((queue) => chosen.has(queue.name));
    return waitLabels.map((_, bin) => queues.reduce((sum, queue) => sum + queue.waits[bin], 0));
  });
  const bins = Math.max(3, ...counts.map((each) => each.findLastIndex(Boolean) + 1));
  const traces = counts.map((y, position) => ({
    type: "bar",
    name: setups[position].label.toLowerCase(),
    x: waitLabels.slice(0, bins),
    y: y.slice(0, bins),
    text: y.slice(0, bins).map((count) => (count ? count.toLocaleString("en") : "")),
    textposition: "outside",
    cliponaxis: false,
    hoverinfo: "skip",
    marker: { color: hue(position) },
  }));
  byId("waits-hint").textContent = `From submission to first start, in ${byId("queue").value || "all queues"}.`;
  draw(byId("waits"), traces, {
    height: 240,
    showlegend: setups.length > 1,
    xaxis: { type: "category", fixedrange: true },
    yaxis: { title: { text: "jobs" }, fixedrange: true },
  });
}

const VIEWS = {
  "in order of arrival": (jobs) => jobs,
  "longest waits first": (jobs) => jobs.toSorted((one, other) => other.wait - one.wait),
  "preempted or evicted": (jobs) => jobs.filter((job) => job.runs.some(([, , evicted]) => evicted)),
  "never finished": (jobs) => jobs.filter((job) => job.state !== "finished"),
};

function chosenJobs(setup) {
  const [queue, text] = [byId("queue").value, byId("search").value.toLowerCase()];
  const matches = (job) =>
    (!queue || job.queue === queue) &&
    (!period || (job.submitted <= period[1] && job.until >= period[0])) &&
    job.name.toLowerCase().includes(text);
  return VIEWS[byId("show").value](setup.jobs.filter(matches));
}

function* stretches(job, lastInstant) {
  let since = job.submitted;
  for (const [from, to, evicted] of job.runs) {
    if (from > since) yield { kind: "waiting", from: since, to: from };
    since = to ?? lastInstant;
    yield { kind: evicted ? "lost work" : "running", from, to: since, evicted };
  }
  if (job.until > since || !job.runs.length) yield { kind: "waiting", from: since, to: job.until };
}

function describe({ job, kind, from, to, evicted }) {
  const reason = job.reason?.match(/.{1,80}(\s|$)|.{1,80}/g) ?? [];
  const what = `${kind} for ${span(to - from)}, from ${span(from)}${evicted ? `: ${evicted}` : ""}`;
  return [`${job.name.slice(0, 120)} in ${job.queue ?? "no queue"}`, what, ...reason].map(asText).join("<br>");
}

function timelineTraces(jobs, lastInstant) {
  const parts = jobs.flatMap((job, row) => [...stretches(job, lastInstant)].map((part) => ({ ...part, job, row })));
  const shared = (name, chosen) => ({ name, y: chosen.map((part) => part.row), hovertext: chosen.map(describe), hoverinfo: "text" });
  const bars = Object.entries({ waiting: "idle", running: "main", "lost work": "other" }).map(([kind, shade]) => {
    const chosen = parts.filter((part) => part.kind === kind);
    return {
      ...shared(kind, chosen),
      type: "bar",
      orientation: "h",
      width: kind === "waiting" ? 0.3 : 0.7,
      base: chosen.map((part) => part.from / unit.size),
      x: chosen.map((part) => (part.to - part.from) / unit.size),
      marker: { color: colour(shade), line: { color: colour(shade), width: 1 } }, // the outline keeps a short job visible
    };
  });
  const marks = [["preempted", "x"], ["evicted otherwise", "diamond"]].map(([name, symbol], position) => {
    const chosen = parts.filter((part) => part.evicted && (part.evicted === "Preempted") === !position);
    const x = chosen.map((part) => part.to / unit.size);
    return { ...shared(name, chosen), x, mode: "markers", marker: { symbol, size: 10, color: colour("bad") } };
  });
  return [...bars, ...marks].filter((trace) => trace.y.length);
}

function turnTo(number) {
  page = number;
  const setup = setups[byId("setup").selectedIndex];
  const all = chosenJobs(setup);
  const jobs = all.slice(page * PAGE, (page + 1) * PAGE);
  const [first, last, count] = [page * PAGE + 1, page * PAGE + jobs.length, all.length].map((n) => n.toLocaleString("en"));
  byId("position").textContent = all.length ? `${first} to ${last} of ${count} jobs` : "No job matches";
  byId("previous").disabled = page === 0;
  byId("next").disabled = (page + 1) * PAGE >= all.length;
  byId("timeline").hidden = !all.length;
  if (!all.length) return;
  draw(byId("timeline"), timelineTraces(jobs, setup.end), {
    height: 90 + 19 * jobs.length,
    barmode: "overlay",
    showlegend: true,
    hovermode: "closest",
    xaxis: { title: { text: unit.name } },
    yaxis: {
      range: [jobs.length - 0.5, -0.5],
      fixedrange: true,
      showgrid: false,
      ticklabelstandoff: 6,
      tickvals: jobs.map((_, row) => row),
      ticktext: jobs.map(({ name }) => asText(name.length > 36 ? `${name.slice(0, 20)}…${name.slice(-15)}` : name)),
    },
  });
}

function drawAll() {
  drawUse();
  drawWaits();
  turnTo(0);
}

function offer(id, labels, onchange) {
  labels.forEach((label) => byId(id).add(new Option(label, label)));
  byId(id).onchange = onchange;
}

const resources = new Set(setups.flatMap((setup) => setup.queues.flatMap((queue) => queue.use.map((use) => use.resource))));
const acceleratorsFirst = (one, other) => other.includes("/") - one.includes("/");
byId("queue").add(new Option("all", ""));
offer("queue", queueNames, drawAll);
offer("resource", [...resources].sort(acceleratorsFirst), drawUse);
offer("setup", setups.map((setup) => setup.label), () => turnTo(0));
offer("show", Object.keys(VIEWS), () => turnTo(0));
byId("setup").selectedIndex = setups.length - 1;
byId("setup-label").hidden = setups.length === 1;
byId("search").oninput = () => turnTo(0);
byId("previous").onclick = () => turnTo(page - 1);
byId("next").onclick = () => turnTo(page + 1);
matchMedia("(prefers-color-scheme: dark)").onchange = drawAll;
drawAll();
