// A row for each job: when it waited, ran, lost work or failed.
"use strict";

const PAGE = 30;
let page = 0;

for (const setup of setups) {
  setup.jobs = setup.jobs.map(([name, queue, submitted, state, reason, runs, ended, delay]) => ({
    name,
    queue,
    submitted,
    state,
    reason,
    runs,
    until: ended ?? setup.end,
    delay: delay ?? Number.MAX_VALUE,
  }));
}

const VIEWS = {
  "in order of arrival": (jobs) => jobs,
  "longest delays first": (jobs) => jobs.toSorted((one, other) => other.delay - one.delay),
  "preempted or evicted": (jobs) => jobs.filter((job) => job.runs.some(([, , evicted]) => evicted)),
  "never finished": (jobs) => jobs.filter((job) => job.state !== "finished"),
};

function chosenJobs(setup, times) {
  const [queue, text] = [byId("queue").value, byId("search").value.toLowerCase()];
  const matches = (job) =>
    (!queue || job.queue === queue) &&
    (!times || (job.submitted <= times[1] && job.until >= times[0])) &&
    job.name.toLowerCase().includes(text);
  return VIEWS[byId("show").value](setup.jobs.filter(matches));
}

function* stretches(job, lastInstant) {
  const hasFailed = job.state === "failed" || job.state === "deactivated";
  let since = job.submitted;
  for (const run of job.runs) {
    const [from, to, evicted, saved] = run;
    if (from > since) yield { kind: "waiting", from: since, to: from };
    since = to ?? lastInstant;
    if (hasFailed && run === job.runs.at(-1) && since >= job.until) return yield { kind: "failed", from, to: since };
    if (saved) yield { kind: "running", from, to: from + saved };
    yield { kind: evicted ? "lost work" : "running", from: from + saved, to: since, evicted };
  }
  if (job.until > since || !job.runs.length) yield { kind: "waiting", from: since, to: job.until };
  if (hasFailed) yield { kind: "failed", from: job.until, to: job.until };
}

function describe({ job, kind, from, to, evicted }) {
  const reason = job.reason?.match(/.{1,80}(\s|$)|.{1,80}/g) ?? [];
  const what = `${kind === "failed" ? `${job.state} after running` : kind} for ${span(to - from)}, from ${moment(from)}`;
  const lines = [`${job.name.slice(0, 120)} in ${job.queue ?? "no queue"}`, evicted ? `${what}: ${evicted}` : what];
  return [...lines, ...reason].map(asText).join("<br>");
}

function shortened(name) {
  const [head, tail] = byId("timeline").clientWidth < 500 ? [9, 8] : [20, 15];
  return name.length > head + tail + 1 ? `${name.slice(0, head)}…${name.slice(-tail)}` : name;
}

function timelineTraces(jobs, lastInstant) {
  const parts = jobs.flatMap((job, row) => [...stretches(job, lastInstant)].map((part) => ({ ...part, job, row })));
  const shared = (name, chosen) => ({ name, y: chosen.map((part) => part.row), hovertext: chosen.map(describe), hoverinfo: "text" });
  const bars = Object.entries({ waiting: "idle", running: "main", "lost work": "other", failed: "bad" }).map(([kind, shade]) => {
    const chosen = parts.filter((part) => part.kind === kind);
    return {
      ...shared(kind, chosen),
      type: "bar",
      orientation: "h",
      width: kind === "waiting" ? 0.3 : 0.7,
      base: chosen.map((part) => onAxis(part.from)),
      x: chosen.map((part) => lengthOnAxis(part.to - part.from)),
      marker: { color: colour(shade), line: { color: colour(shade), width: 1 } }, // the outline keeps a short job visible
    };
  });
  const marks = [["preempted", "x"], ["evicted otherwise", "diamond"]].map(([name, symbol], position) => {
    const chosen = parts.filter((part) => part.evicted && (part.evicted === "Preempted") === !position);
    const x = chosen.map((part) => onAxis(part.to));
    return { ...shared(name, chosen), x, mode: "markers", marker: { symbol, size: 10, color: colour("bad") } };
  });
  return [...bars, ...marks].filter((trace) => trace.y.length);
}

function turnTo(wanted) {
  page = wanted;
  const setup = setups[byId("setup").selectedIndex];
  const all = chosenJobs(setup, period);
  const jobs = all.slice(page * PAGE, (page + 1) * PAGE);
  const [first, last, count] = [page * PAGE + 1, page * PAGE + jobs.length, all.length].map(number);
  const elsewhere = all.length ? 0 : chosenJobs(setup, null).length;
  const none = `No job matches${elsewhere ? ` in this time, but ${number(elsewhere)} at another` : ""}`;
  byId("position").textContent = all.length ? `${first} to ${last} of ${count} jobs` : none;
  byId("period").hidden = !period;
  byId("period-text").textContent = period ? `Only ${moment(period[0])} to ${moment(period[1])}` : "";
  byId("previous").disabled = page === 0;
  byId("next").disabled = (page + 1) * PAGE >= all.length;
  byId("timeline").hidden = !all.length;
  if (!all.length) return;
  draw(byId("timeline"), timelineTraces(jobs, setup.end), {
    height: 90 + 19 * jobs.length,
    barmode: "overlay",
    showlegend: true,
    hovermode: "closest",
    xaxis: timeAxis(),
    yaxis: {
      range: [jobs.length - 0.5, -0.5],
      fixedrange: true,
      showgrid: false,
      ticklabelstandoff: 6,
      tickvals: jobs.map((_, row) => row),
      ticktext: jobs.map(({ name }) => asText(shortened(name))),
    },
  });
}
