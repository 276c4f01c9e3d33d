// The tables about queues: use against quota, standings and preemptions.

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
  const cell = text(element(kind === "ClusterQueue" ? "button" : "span", name));
  if (kind !== "ClusterQueue") cell.append(made("span", "tag", kind));
  if (trouble) cell.append(made("span", "tag bad", trouble));
  cell.style.setProperty("--depth", depth);
  return cell;
}

function treeRows(branch) {
  const uses = branch.resources.length ? branch.resources : [{ flavor: "", resource: "", quota: null }];
  return uses.map((use, position) => {
    const lead = position ? [text(), text(), text()] : [nameCell(branch), number(branch.listed), number(branch.admitted)];
    const amounts = [use.used, use.quota, use.borrowed].map(number);
    const what = [made("td", "text flavor", use.flavor), text(use.resource), made("td", "text gauge", bar(use))];
    const row = made("tr", position < uses.length - 1 ? "continues" : "", ...lead, ...what, ...amounts);
    return keyed(`${branch.kind} ${branch.name} ${position}`, row);
  });
}

function workerRow({ clusterQueue, worker, admitted, offered, unreachable }) {
  const name = unreachable ? `${worker} (unreachable)` : worker;
  return keyed(`${clusterQueue} ${worker}`, made("tr", "", text(clusterQueue), text(name), number(admitted), number(offered)));
}

function standingRow({ queue, rule, account, share, summary }) {
  const use = share === null ? "" : bar(share < 1 ? { own: share, over: 0 } : { own: 0, over: 1 });
  const cells = [text(queue), text(rule), text(account), made("td", "text gauge", use), text(summary)];
  return keyed(`${queue} ${rule} ${account}`, made("tr", "", ...cells));
}

function preemptionRow({ job, jobId, by, grounds, time, exact }, now) {
  const when = number(`${exact ? "" : "over "}${since(time, now)} ago`);
  return keyed(`${job} ${time}`, made("tr", "", text(jobLink({ job, jobId })), text(by ?? "a job that is gone or hidden"), text(grounds), when));
}
