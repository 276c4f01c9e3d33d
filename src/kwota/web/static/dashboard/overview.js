// The front page: queues, waiting jobs and preemptions.

const TYPING_MILLISECONDS = 250;
const choiceQuery = () => queryOf(["queue", "search", "stuck"]);

function drawQueues({ namespaces, tree, workers, standings, preemptions, now }) {
  const whose = namespaces?.length === 1 ? `namespace ${namespaces[0]}` : "your namespaces";
  say("scope", namespaces && `Waiting counts only the jobs of ${whose}. A ClusterQueue's other figures count everybody's.`);
  fillTable("tree", tree.flatMap(treeRows), "There are no queues.");
  fillTable("workers", workers.map(workerRow), "");
  byId("fleet").hidden = !workers.length;
  fillTable("standings", standings.map(standingRow), "");
  byId("allowances").hidden = !standings.length;
  fillTable("preemptions", preemptions.map((each) => preemptionRow(each, now)), "None that the Workloads show.");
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
  fillChoice("queue", [["", "All"], ...[...names].sort().map((name) => [name, name])], chosen("queue"));
}

function drawJobs(overview) {
  drawQueueChoice(overview);
  fill("count", [new Text(countOfJobs(overview))]);
  const rows = overview.waiting.map((job) => jobRow(job, overview.now));
  fillTable("waiting", rows, overview.waitingCount ? "No waiting job matches." : "No job is waiting.");
}

const follower = new Follower(
  () => `overview?${choiceQuery()}`,
  (overview) => [drawFrame, drawQueues, drawJobs].forEach((part) => part(overview)),
);

function choose(name, value, delay = 0) {
  setInAddress(name, value);
  follower.askIn(delay);
}

byId("queue").onchange = ({ target }) => choose("queue", target.value);
byId("search").oninput = ({ target }) => choose("search", target.value, TYPING_MILLISECONDS);
byId("stuck").onchange = ({ target }) => choose("stuck", target.checked && "1");

byId("tree").onclick = ({ target }) => {
  if (!target.matches("button")) return;
  byId("queue").value = target.textContent;
  choose("queue", target.textContent);
  byId("queue").focus();
};

byId("search").value = chosen("search");
byId("stuck").checked = Boolean(chosen("stuck"));
