// Joins the controls, the address and the tables.

const TYPING_MILLISECONDS = 250;

const follower = new Follower((overview) => {
  const scope = overview.namespace ? `Namespace ${overview.namespace}` : "All namespaces";
  const subtitle = `${scope}. Read-only. As of ${new Date(overview.now).toLocaleTimeString()}.`;
  document.title = `${scope} - Kwota dashboard`;
  patchChildren(document.querySelector("header p"), [new Text(subtitle)]);
  fillList("notes", overview.notes);
  drawQueues(overview);
  drawJobs(overview);
});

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

function rememberUnfolded() {
  setInAddress("open", ...[...byId("waiting").querySelectorAll("details[open]")].map((each) => each.dataset.key));
}
byId("waiting").addEventListener("toggle", rememberUnfolded, { capture: true }); // the event does not bubble

byId("search").value = chosen("search");
byId("stuck").checked = Boolean(chosen("stuck"));
follower.askIn(0);
