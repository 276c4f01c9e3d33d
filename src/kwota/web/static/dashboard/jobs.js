// A waiting job: its row, its cause and its start.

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

function causeParts(job, now) {
  const parts = { "": job.cause.details, Remedy: job.cause.remedies, Start: startLines(job, now) };
  return Object.entries(parts)
    .filter(([, lines]) => lines.length)
    .flatMap(([title, lines]) => [...(title ? [element("h3", title)] : []), made("ul", "", ...items(lines))].map((node) => keyed(title, node)));
}

function why(job, now) {
  const details = made("details", "", element("summary", job.cause.summary), ...causeParts(job, now));
  details.open = isUnfolded(job.id);
  return keyed(job.id, details);
}

function startCell({ estimate, stuck }, now) {
  if (estimate?.start) return number(startsIn(estimate.start, now));
  if (stuck) return made("td", "number never", "never");
  return made("td", "number unknown", "unknown");
}

function jobRow(job, now) {
  const name = text(jobLink(job), job.state === "pending" ? "" : made("span", "tag", job.state));
  if (job.stuck) name.append(made("span", "tag bad", "stuck"));
  const figures = [job.position, job.priority, job.created && since(job.created, now)].map(number);
  const start = job.state === "starting" ? number("") : startCell(job, now);
  const cells = [name, text(job.clusterQueue ?? ""), ...figures, made("td", "text cause", why(job, now)), start];
  return keyed(job.id, made("tr", job.stuck ? "stuck" : "", ...cells));
}
