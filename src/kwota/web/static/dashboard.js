"use strict";

const REFRESH_MILLISECONDS = 2000;
const opened = new Set(); // the Workloads whose details the reader has unfolded
const drawn = new Map(); // by element: what it shows, so that an unchanged one keeps its focus and selection
let overview = null;

const secondsTo = (time) => Math.round((Date.parse(time) - Date.parse(overview.now)) / 1000);
const since = (time) => span(Math.max(0, -secondsTo(time)));

function made(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

const text = (...children) => made("td", "text", ...children);
const number = (value) => made("td", "number", value ?? "");

function fill(id, children) {
  const look = children.map((child) => child.outerHTML).join("");
  if (drawn.get(id) !== look) byId(id).replaceChildren(...children);
  drawn.set(id, look);
}

function fillTable(id, rows, otherwise) {
  const nothing = Object.assign(made("td", "text nothing", otherwise), { colSpan: 9 });
  fill(id, rows.length ? rows : [made("tr", "", nothing)]);
}

function fillList(id, lines) {
  fill(id, lines.map((line) => element("li", line)));
  byId(id).hidden = !lines.length;
}

function bar({ own, over, quota }) {
  if (quota === null) return "";
  const parts = Object.entries({ own, over }).map(([name, share]) => {
    const part = made("div", name);
    part.style.width = `${100 * share}%`;
    return part;
  });
  return made("div", "bar", ...parts);
}

function nameCell({ name, kind, depth, trouble }) {
  const label = element(kind === "ClusterQueue" ? "button" : "span", name);
  if (kind === "ClusterQueue") label.onclick = () => choose(name);
  const cell = text(label);
  if (kind !== "ClusterQueue") cell.append(made("span", "tag", kind));
  if (trouble) cell.append(made("span", "tag bad", trouble));
  cell.style.paddingLeft = `${10 + 18 * depth}px`;
  return cell;
}

function treeRows(branch) {
  const uses = branch.resources.length ? branch.resources : [{ flavor: "", resource: "", quota: null }];
  return uses.map((use, position) => {
    const lead = position ? [text(), text(), text()] : [nameCell(branch), number(branch.waiting), number(branch.admitted)];
    const amounts = [use.used, use.quota, use.borrowed].map(number);
    const cells = [...lead, made("td", "text flavor", use.flavor), text(use.resource), text(bar(use)), ...amounts];
    return made("tr", position < uses.length - 1 ? "continues" : "", ...cells);
  });
}

function standingRow({ queue, rule, account, share, summary }) {
  const use = share === null ? "" : bar(share < 1 ? { own: share, over: 0 } : { own: 0, over: 1 });
  return made("tr", "", text(queue), text(rule), text(account), text(use), text(summary));
}

function why({ workload, cause, estimate }) {
  const victims = estimate?.preempts.length ? [`It preempts ${estimate.preempts.map((each) => each.job).join(", ")}.`] : [];
  const parts = { "": cause.details, Remedy: cause.remedies, Start: estimate ? [estimate.reason, ...victims] : [] };
  const details = made("details", "", element("summary", cause.summary));
  for (const [title, lines] of Object.entries(parts).filter(([, lines]) => lines.length)) {
    if (title) details.append(element("h3", title));
    details.append(made("ul", "", ...lines.map((line) => element("li", line))));
  }
  details.open = opened.has(workload);
  details.ontoggle = () => (details.open ? opened.add(workload) : opened.delete(workload));
  return details;
}

function startCell(estimate) {
  if (!estimate) return number("");
  if (!estimate.start) return Object.assign(made("td", "number unknown", "unknown"), { title: estimate.reason });
  const seconds = secondsTo(estimate.start);
  const title = new Date(estimate.start).toLocaleString();
  return Object.assign(number(seconds > 0 ? `in ${span(seconds)}` : "now"), { title });
}

function jobRow(job) {
  const name = text(job.job, job.state === "pending" ? "" : made("span", "tag", job.state));
  const figures = [job.position, job.priority, job.created && since(job.created)].map(number);
  return made("tr", "", name, text(job.clusterQueue ?? ""), ...figures, text(why(job)), startCell(job.estimate));
}

function drawJobs() {
  const [queue, search] = [byId("queue").value, byId("search").value.trim().toLowerCase()];
  const { waiting, waitingCount } = overview;
  const jobs = waiting.filter((job) => (!queue || job.clusterQueue === queue) && job.job.toLowerCase().includes(search));
  const cut = waitingCount > waiting.length ? `. Only the ${waiting.length} nearest their turn are explained` : "";
  byId("count").textContent = `${jobs.length} of ${waitingCount.toLocaleString("en")}${cut}`;
  fillTable("waiting", jobs.map(jobRow), waitingCount ? "No listed job matches." : "No job is waiting.");
}

function drawQueueChoice() {
  const chosen = byId("queue").value;
  const inTree = overview.tree.filter(({ kind }) => kind === "ClusterQueue").map(({ name }) => name);
  const names = new Set([...inTree, ...overview.waiting.map((job) => job.clusterQueue), chosen].filter(Boolean));
  fill("queue", [new Option("All", ""), ...[...names].sort().map((name) => new Option(name, name))]);
  byId("queue").value = chosen;
}

function choose(queue) {
  byId("queue").value = queue;
  drawJobs();
  byId("queue").scrollIntoView({ block: "nearest" });
}

function preemptionRow({ job, by, grounds, time, exact }) {
  const when = number(`${exact ? "" : "over "}${since(time)} ago`);
  return made("tr", "", text(job), text(by ?? "a job that is gone or hidden"), text(grounds), when);
}

function drawAll() {
  document.querySelector("header p").textContent = `Read-only. As of ${new Date(overview.now).toLocaleTimeString()}.`;
  fillList("notes", overview.notes);
  fillTable("tree", overview.tree.flatMap(treeRows), "There are no queues.");
  fill("standings", overview.standings.map(standingRow));
  byId("allowances").hidden = !overview.standings.length;
  drawQueueChoice();
  drawJobs();
  fillTable("preemptions", overview.preemptions.map(preemptionRow), "None that the Workloads show.");
}

async function refresh() {
  const answer = await fetch("overview").catch(() => null);
  let failure = "kwota dashboard has stopped.";
  if (answer?.ok) {
    [overview, failure] = [await answer.json(), ""];
    drawAll();
  } else if (answer && answer.status !== 404) {
    failure = await answer.text();
  }
  fillList("failure", failure ? [`Not up to date: ${failure}`] : []);
  document.body.classList.toggle("stale", Boolean(failure));
}

async function keepFresh() {
  try {
    if (!document.hidden || !overview) await refresh();
  } finally {
    setTimeout(keepFresh, REFRESH_MILLISECONDS);
  }
}

byId("queue").onchange = byId("search").oninput = () => overview && drawJobs();
keepFresh();
