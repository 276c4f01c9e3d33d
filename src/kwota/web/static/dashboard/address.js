// What the reader has chosen lives in the address, so that a reload or a link gives the same view.

const view = () => new URLSearchParams(location.search);
const chosen = (name) => view().get(name) ?? "";
const queryOf = (names) => String(new URLSearchParams(names.filter(chosen).map((name) => [name, chosen(name)])));

function setInAddress(name, ...values) {
  const address = new URL(location);
  address.searchParams.delete(name);
  for (const value of values.filter(Boolean)) address.searchParams.append(name, value);
  history.replaceState(null, "", address);
}

const isUnfolded = (key) => view().getAll("open").includes(key);

function rememberUnfolded() {
  setInAddress("open", ...[...document.querySelectorAll("details[open]")].map((each) => each.dataset.key));
}
document.addEventListener("toggle", rememberUnfolded, { capture: true }); // the event does not bubble

function jobLink({ job, jobId }, label = job) {
  const slash = job.indexOf("/");
  const query = new URLSearchParams({ namespace: job.slice(0, slash), name: job.slice(slash + 1), ...(jobId && { id: jobId }) });
  return Object.assign(element("a", label), { href: `job?${query}` });
}
