// What the reader has chosen lives in the address, so that a reload or a link gives the same view.

const CHOICES = ["queue", "search", "stuck"]; // the server picks the jobs by these; `open` names the unfolded ones

const view = () => new URLSearchParams(location.search);
const chosen = (name) => view().get(name) ?? "";
const choiceQuery = () => String(new URLSearchParams(CHOICES.filter(chosen).map((name) => [name, chosen(name)])));

function setInAddress(name, ...values) {
  const address = new URL(location);
  address.searchParams.delete(name);
  for (const value of values.filter(Boolean)) address.searchParams.append(name, value);
  history.replaceState(null, "", address);
}
