// The page of the reader's own jobs, limits and budgets.

const spanCell = (seconds) => number(seconds === null ? "" : span(seconds));
const queueCell = ({ clusterQueue, worker }) => text(clusterQueue, worker ? made("span", "tag", `on ${worker}`) : "");

function runningRow(job, now) {
  const left = job.endsBy ? number(since(now, job.endsBy)) : made("td", "number unknown", "no limit");
  const cells = [text(jobLink(job)), queueCell(job), text(job.holds), number(since(job.since, now)), left];
  return keyed(job.jobId, made("tr", "", ...cells));
}

function endedRow(job, now) {
  const outcome = made("td", job.outcome === "Failed" ? "text never" : "text", job.outcome);
  const times = [spanCell(job.queuedSeconds), spanCell(job.runSeconds), number(`${since(job.ended, now)} ago`)];
  return keyed(job.jobId, made("tr", "", text(jobLink(job)), queueCell(job), outcome, ...times));
}

function drawMine(page) {
  const { knowsUsers, namespaces, waiting, waitingCount, running, runningCount, standings, ended, noHistory, now } = page;
  drawFrame(page, "My jobs");
  const shown = namespaces ? "your namespaces" : "all namespaces";
  const why = page.user ? "This cluster does not record whose a job is" : "Nobody is signed in";
  say("whose", !knowsUsers && `${why}, so these are everybody's jobs in ${shown}.`);
  say("waiting-count", waitingCount > waiting.length && `Of ${figure(waitingCount)}, the ${waiting.length} nearest their turn.`);
  say("running-count", runningCount > running.length && `Of ${figure(runningCount)}, the last ${running.length} to start.`);
  const recorded = `Up to 50, of the last 7 days.${page.hasGaps ? " The history has a gap in that time, so some may be missing." : ""}`;
  say("ended-source", noHistory ? `${noHistory} These are the jobs whose Workloads are still there.` : recorded);
  fillTable("waiting", waiting.map((job) => jobRow(job, now)), "None is waiting.");
  fillTable("running", running.map((job) => runningRow(job, now)), "None is running.");
  fillTable("standings", standings.map(standingRow), "No limit or budget applies to you.");
  fillTable("ended", ended.map((job) => endedRow(job, now)), "None has ended.");
}

new Follower(() => "mine.json", drawMine);
