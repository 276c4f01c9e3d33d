// The page of one job.

const TO_THE_SECOND = { day: "numeric", month: "short", hour: "2-digit", minute: "2-digit", second: "2-digit" };
const LASTING = ["wait", "hold", "run"];
const LIVE_STATES = { unqueued: "Not queued", pending: "Waiting", reserved: "Has quota", starting: "Starting", running: "Running", stopping: "Stopping" };

const moment = (time) => new Date(time).toLocaleString([], TO_THE_SECOND);
const length = ({ start, end }, now) => Math.max(0, secondsBetween(start, end ?? now));

function stateTag({ answers, timeline }) {
  if (answers.some((each) => each.stuck)) return made("span", "state bad", "Stuck");
  const state = LIVE_STATES[answers[0]?.state] ?? timeline?.state ?? "Ended";
  return made("span", state === "Failed" ? "state bad" : "state", state);
}

function factsOf(job) {
  const facts = {
    Kind: job.kind,
    User: job.user,
    LocalQueue: job.localQueue,
    ClusterQueue: job.clusterQueue,
    Worker: job.worker,
    Priority: job.priority,
    "Place in line": job.answers.at(-1)?.position,
    Submitted: job.submitted && moment(job.submitted),
  };
  return Object.entries(facts)
    .filter(([, value]) => (value ?? "") !== "")
    .map(([name, value]) => keyed(name, made("div", "", element("dt", name), element("dd", value))));
}

function answersOf({ answers, timeline }, now) {
  const hasEnded = timeline?.steps.at(-1).kind === "outcome";
  if (!answers.length) return [element("p", hasEnded ? "It is no longer in the cluster." : "The cluster does not show it now.")];
  return answers.map((each) => keyed(each.id, made("div", "answer", made("p", "summary", each.cause.summary), ...causeParts(each, now))));
}

function stepItem(step, now) {
  const lasts = LASTING.includes(step.kind) ? made("span", "tag", `${span(length(step, now))}${step.end ? "" : " so far"}`) : "";
  const lines = step.lines.length ? made("ul", "", ...items(step.lines)) : "";
  const time = Object.assign(element("time", moment(step.start)), { dateTime: step.start });
  const what = made("div", "", element("strong", step.title), lasts, lines);
  return keyed(`${step.kind} ${step.start}`, made("li", step.kind, time, what));
}

function stripPart(step, now) {
  const part = made("div", step.kind);
  part.style.flexGrow = length(step, now);
  return part;
}

function drawTimeline({ found, isRecorded, noHistory, now }) {
  const { steps, notes } = found.timeline;
  const source = isRecorded ? [] : [noHistory || "The history does not have it yet.", "This is what its Workload still shows."];
  say("source", [...source, ...notes].join(" "));
  fill("strip", steps.filter(({ kind }) => LASTING.includes(kind)).map((step) => stripPart(step, now)));
  byId("strip").hidden = !byId("strip").children.length;
  fill("timeline", steps.map((step) => stepItem(step, now)));
}

function namesake(job) {
  return keyed(job.jobId, made("li", "", jobLink(job, `${job.kind}, submitted ${moment(job.submitted)}`)));
}

function drawJob(page) {
  const { found, namesakes, noHistory, now } = page;
  drawFrame(page, found?.job ?? "No such job");
  byId("absent").hidden = Boolean(found);
  say("absent-history", noHistory && `${noHistory} So a job that has been deleted is not known.`);
  byId("present").hidden = !found;
  byId("life").hidden = !found?.timeline;
  byId("others").hidden = !namesakes.length;
  fill("namesakes", namesakes.map(namesake));
  if (!found) return;
  fill("name", [new Text(`${found.job} `), stateTag(found)]);
  fill("facts", factsOf(found));
  fill("answers", answersOf(found, now));
  if (found.timeline) drawTimeline(page);
}

new Follower(() => `job.json?${queryOf(["namespace", "name", "id"])}`, drawJob);
