// The table of waiting jobs.

const STUCK = "It will not start until somebody changes it or its queue.";
const DAY_AND_TIME = { weekday: "short", day: "numeric", month: "short", hour: "2-digit", minute: "2-digit", timeZoneName: "short" };

function startsIn(start, now) {
  const seconds = secondsBetween(now, start);
  return seconds > 0 ? `in ${span(seconds)}` : "now";
}

function startLines({ estimate, stuck }, now) {
  if (!estimate) return stuck ? [STUCK] : [];
  const { start, reason, preempts } = estimate;
  const time = start && `${new Date(start).toLocaleString([], DAY_AND_TIME)} (${startsIn(start, now)})`;
  const victims = preempts.length && `It preempts ${preempts.map((each) => each.job).join(", ")}.`;
  return [time, stuck && !start ? STUCK : reason, victims].filter(Boolean);
}

function why(job, now) {
  const parts = { "": job.cause.details, Remedy: job.cause.remedies, Start: startLines(job, now) };
  const details = made("details", "", element("summary", job.cause.summary));
  for (const [title, lines] of Object.entries(parts).filter(([, lines]) => lines.length)) {
    if (title) details.append(keyed(title, element("h3", title)));
    details.append(keyed(title, made("ul", "", ...items(lines))));
  }
  details.open = view().getAll("open").includes(job.id);
  return keyed(job.id, details);
}

function startCell({ estimate, stuck }, now) {
  if (estimate?.start) return number(startsIn(estimate.start, now));
  if (stuck) return made("td", "number never", "never");
  return made("td", "number unknown", "unknown");
}

function jobRow(job, now) {
  const name = text(job.job, job.state === "pending" ? "" : made("span", "tag", job.state));
  if (job.stuck) name.append(made("span", "tag bad", "stuck"));
  const figures = [job.position, job.priority, job.created && since(job.created, now)].map(number);
  const start = job.state === "starting" ? number("") : startCell(job, now);
  const cells = [name, text(job.clusterQueue ?? ""), ...figures, made("td", "text cause", why(job, now)), start];
  return keyed(job.id, made("tr", job.stuck ? "stuck" : "", ...cells));
}

function countOfJobs({ namespace, waiting, waitingCount, chosenCount, stuckCount, unjudgedCount, outsideQueuesCount }) {
  const isNarrowed = Boolean(choiceQuery());
  const parts = [
    `${isNarrowed ? `${figure(chosenCount)} of ` : ""}${figure(waitingCount)} waiting${namespace && ` in namespace ${namespace}`}`,
    stuckCount && `${figure(stuckCount)} stuck`,
    unjudgedCount && `${figure(unjudgedCount)} not checked for being stuck`,
    !isNarrowed && outsideQueuesCount && `${figure(outsideQueuesCount)} in none of the queues above`,
  ];
  const cut = chosenCount > waiting.length ? ` These are the ${waiting.length} nearest their turn: search for any other.` : "";
  return `${parts.filter(Boolean).join(", ")}.${cut}`;
}

function drawQueueChoice({ tree, waiting }) {
  const inTree = tree.filter(({ kind }) => kind === "ClusterQueue").map(({ name }) => name);
  const names = new Set([...inTree, ...waiting.map((job) => job.clusterQueue), chosen("queue")].filter(Boolean));
  fill("queue", [new Option("All", ""), ...[...names].sort().map((name) => keyed(name, new Option(name, name)))]);
  if (byId("queue").value !== chosen("queue")) byId("queue").value = chosen("queue");
}

function drawJobs(overview) {
  drawQueueChoice(overview);
  fill("count", [new Text(countOfJobs(overview))]);
  const rows = overview.waiting.map((job) => jobRow(job, overview.now));
  fillTable("waiting", rows, overview.waitingCount ? "No waiting job matches." : "No job is waiting.");
}
