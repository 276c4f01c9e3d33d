// The page of charts: use against quota, and waits, over time.

const CHART_MILLISECONDS = 15_000;
const PERIODS = { "1h": "Last hour", "6h": "Last 6 hours", "24h": "Last 24 hours", "7d": "Last 7 days", "30d": "Last 30 days", "90d": "Last 90 days", "1y": "Last year" };
const GROUPINGS = { queue: "ClusterQueue", cohort: "Cohort", flavor: "Flavor", namespace: "Namespace", user: "User" };
const STEPS = { 300: "5 minutes", 900: "15 minutes", 3600: "an hour", 86400: "a day in UTC", 604800: "a week in UTC" };
const GAPS = {
  NotBegun: "recording had not begun",
  Outage: "the server was not recording",
  Unreadable: "an object could not be read",
  Expired: "the records have expired",
};
const MOST_COLOURS = 7;
const MOST_GAPS_LISTED = 5;
const SUMMED = ["usedHours", "borrowedHours", "queuedHours", "starts", "waitedSeconds"];

const decimal = (value) => value?.toLocaleString("en", { maximumFractionDigits: 2 }) ?? "";
const dayAndTime = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

function groupName({ name, unverified }, by) {
  if (unverified) return `${name} (unverified)`;
  return name || (by === "user" ? "(unknown)" : "(none)");
}

// The last bucket is drawn at its full width, though it is not over.
function slotsOf({ buckets, stepSeconds }) {
  const isDaily = stepSeconds >= 86400;
  const short = isDaily ? { day: "numeric", month: "short", timeZone: "UTC" } : { hour: "2-digit", minute: "2-digit" };
  return buckets.map((bucket) => {
    const start = Date.parse(bucket.start);
    const title = isDaily ? new Date(start).toLocaleDateString([], { dateStyle: "medium", timeZone: "UTC" }) : dayAndTime(start);
    return { ...bucket, start, end: start + 1000 * stepSeconds, title, label: new Date(start).toLocaleString([], short) };
  });
}

function gapsOf({ gaps }) {
  return gaps.map(({ start, end, reason }) => {
    const when = start ? `from ${dayAndTime(start)} to ${dayAndTime(end)}` : `before ${dayAndTime(end)}`;
    return { start: start ? Date.parse(start) : 0, end: Date.parse(end), words: `${when} ${GAPS[reason] ?? reason}.` };
  });
}

// One layer of a chart: the sums of some groups, for each bucket.
function layerOf(name, groups, buckets, colour) {
  const sums = buckets.map(() => ({ ...Object.fromEntries(SUMMED.map((field) => [field, 0])), longestWaitSeconds: 0, quotaHours: null }));
  for (const point of groups.flatMap((group) => group.points)) {
    const sum = sums[point.bucket];
    for (const field of SUMMED) sum[field] += point[field] ?? 0;
    sum.longestWaitSeconds = Math.max(sum.longestWaitSeconds, point.longestWaitSeconds ?? 0);
    if (point.quotaHours !== undefined) sum.quotaHours += point.quotaHours;
  }
  return { name, className: `colour-${colour}`, sums };
}

// The groups that have used the most get a colour each, and the rest share one.
function layersOf({ groups, buckets, by }) {
  const total = (group, field) => group.points.reduce((sum, point) => sum + (point[field] ?? 0), 0);
  const ranked = groups
    .filter((group) => ["", groupName(group, by)].includes(chosen("only")))
    .map((group) => ({ group, used: total(group, "usedHours"), queued: total(group, "queuedHours") }))
    .sort((a, b) => b.used - a.used || b.queued - a.queued)
    .map(({ group }) => group);
  const rest = ranked.length > MOST_COLOURS + 1 ? ranked.splice(MOST_COLOURS) : [];
  const layers = ranked.map((group, at) => layerOf(groupName(group, by), [group], buckets, at));
  return rest.length ? [...layers, layerOf(`${figure(rest.length)} others`, rest, buckets, MOST_COLOURS)] : layers;
}

function marks(layers, slots, valueOf, spell) {
  return layers.map(({ name, className, sums }) => {
    const values = sums.map((sum, at) => valueOf(sum, slots[at]));
    return { className, values, tips: values.map((value, at) => `${name}, ${slots[at].title}: ${value === null ? "" : spell(value)}`) };
  });
}

// Newest first. A folded table stays empty, since it may have many hundreds of rows.
function fillFigures(id, { slots, gaps }, layers, cellsOf) {
  const rows = (byId(id).closest("details").open ? slots : []).flatMap((slot, at) => {
    const isPartial = gaps.some((gap) => gap.start < slot.end && slot.start < gap.end);
    return layers.toReversed().flatMap(({ name, sums }) => {
      const cells = cellsOf(sums[at], slot);
      const when = text(slot.title, isPartial ? made("span", "tag", "has a gap") : "");
      return cells ? [keyed(`${slot.start} ${name}`, made("tr", "", when, text(name), ...cells.map(number)))] : [];
    });
  });
  fillTable(id, rows.reverse(), "Nothing in this period.");
}

const mean = (hours, slot) => (hours === null || !slot.hours ? null : hours / slot.hours);

function drawUse(series, layers, frame) {
  const { slots } = frame;
  const unit = series.unit ? `${series.unit} of ${series.resource}` : series.resource;
  const quotas = slots.map((slot, at) => (chosen("only") ? (layers[0]?.sums[at].quotaHours ?? null) : slot.quotaHours));
  const line = quotas.map((hours, at) => mean(hours, slots[at]));
  const hasQuota = line.some((value) => value !== null);
  const name = `Mean use, in ${unit}`;
  say("use-unit", `${name}.${hasQuota ? " The dashed line is the nominal quota." : ""}`);
  const bars = marks(layers, slots, (sum, slot) => mean(sum.usedHours, slot), (value) => `${decimal(value)} ${unit}`);
  drawPlot("use-plot", { ...frame, name, bars, line });
  const all = layerOf("All", series.groups, slots, 0);
  all.sums.forEach((sum, at) => (sum.quotaHours = quotas[at]));
  const listed = chosen("only") || (layers.length === 1 && layers[0].sums.some((sum) => sum.quotaHours)) ? layers : [all, ...layers];
  fillFigures("use-rows", frame, listed, (sum, slot) => {
    const figures = [mean(sum.usedHours, slot), mean(sum.quotaHours, slot), sum.usedHours, sum.borrowedHours];
    return (sum.usedHours || sum.quotaHours) && figures.map(decimal);
  });
}

function drawWaits(series, layers, frame) {
  const meanWait = (sum) => (sum.starts ? sum.waitedSeconds / sum.starts : null);
  const unit = timeUnit(Math.max(0, ...layers.flatMap((layer) => layer.sums.map(meanWait))));
  const name = `Mean wait of the jobs that started, in ${unit.name}`;
  const all = layers.length > 1 ? [layerOf("All", series.groups, frame.slots, "all")] : [];
  say("wait-unit", `${name}.${all.length ? " The line is that of all." : ""}`);
  const dots = marks([...layers, ...all], frame.slots, (sum) => (sum.starts ? meanWait(sum) / unit.size : null), (value) => span(value * unit.size));
  if (dots.length) dots.at(-1).isJoined = true; // a line for each would be a tangle
  drawPlot("wait-plot", { ...frame, name, dots });
  const bars = marks(layers, frame.slots, (sum, slot) => mean(sum.queuedHours, slot), (value) => `${decimal(value)} in line`);
  drawPlot("line-plot", { ...frame, name: "Jobs in line", bars });
  fillFigures("wait-rows", frame, [...all, ...layers], (sum, slot) => {
    const waits = sum.starts ? [span(meanWait(sum)), span(sum.longestWaitSeconds)] : ["", ""];
    return (sum.starts || sum.queuedHours) && [figure(sum.starts), ...waits, decimal(mean(sum.queuedHours, slot))];
  });
}

function drawChoices(series) {
  const pairs = (names, choice) => [...new Set([...names, choice].filter(Boolean))].map((name) => [name, name]);
  const resource = chosen("resource") || (series?.resource ?? "");
  fillChoice("period", Object.entries(PERIODS), chosen("period") || "7d");
  fillChoice("by", Object.entries(GROUPINGS), chosen("by") || "queue");
  fillChoice("resource", pairs(series?.resources ?? [], resource), resource);
  fillChoice("only", [["", "All"], ...pairs(series?.groups.map((group) => groupName(group, series.by)) ?? [], chosen("only"))], chosen("only"));
}

let lastPage;

function drawCharts() {
  if (!lastPage || !byId("use")) return; // the sections are gone once the sign-in has expired
  const { series, noHistory, namespaces } = lastPage;
  const hasFigures = Boolean(series?.buckets.length && series.resources.length);
  drawFrame(lastPage, "Usage");
  drawChoices(series);
  say("lack", noHistory || (!hasFigures && "Nothing is recorded for this period."));
  byId("use").hidden = byId("waits").hidden = !hasFigures;
  const [layers, gaps] = series ? [layersOf(series), gapsOf(series)] : [[], []];
  const listed = gaps.slice(-MOST_GAPS_LISTED).map((gap) => `Hatched, and perhaps incomplete: ${gap.words}`);
  fillList("gaps", gaps.length > MOST_GAPS_LISTED ? [...listed, `There are ${figure(gaps.length)} gaps in all.`] : listed);
  fill("legend", layers.map(({ name, className }) => keyed(name, made("li", className, name))));
  byId("legend").hidden = !layers.length;
  const whose = namespaces ? " Only the jobs of your namespaces count, and others may share their queues' quota." : "";
  say("reach", hasFigures && `Each bar is ${STEPS[series.stepSeconds]}.${whose}`);
  if (!hasFigures) return;
  const frame = { slots: slotsOf(series), gaps };
  drawUse(series, layers, frame);
  byId("no-waits").hidden = series.by !== "flavor";
  byId("wait-charts").hidden = series.by === "flavor";
  if (series.by !== "flavor") drawWaits(series, layers, frame);
}

const follower = new Follower(
  () => `usage.json?${queryOf(["period", "by", "resource"])}`,
  (page) => {
    lastPage = page;
    drawCharts();
  },
  CHART_MILLISECONDS,
);

for (const id of ["period", "resource", "by", "only"]) {
  byId(id).onchange = ({ target }) => {
    if (id === "by") setInAddress("only");
    setInAddress(id, target.value);
    if (id === "only") drawCharts();
    else follower.askIn(0);
  };
}
for (const details of document.querySelectorAll("details")) {
  details.open = isUnfolded(details.dataset.key);
  details.ontoggle = drawCharts;
}
addEventListener("resize", drawCharts);
drawChoices();
