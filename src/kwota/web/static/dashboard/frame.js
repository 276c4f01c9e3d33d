// What every page has: the links to the others, who reads it, and which namespaces it covers.

const MOST_NAMESPACES_NAMED = 5;

function scopeText(namespaces) {
  if (!namespaces) return "All namespaces";
  if (!namespaces.length) return "No namespace";
  const more = namespaces.length - MOST_NAMESPACES_NAMED;
  const named = namespaces.slice(0, MOST_NAMESPACES_NAMED).join(", ");
  return `Namespace${namespaces.length > 1 ? "s" : ""} ${named}${more > 0 ? ` and ${figure(more)} more` : ""}`;
}

function drawFrame({ namespaces, user, notes, now }, title = scopeText(namespaces)) {
  document.title = `${title} - Kwota dashboard`;
  const subtitle = `${scopeText(namespaces)}. Read-only. As of ${new Date(now).toLocaleTimeString()}.`;
  patchChildren(document.querySelector("header p"), [new Text(subtitle)]);
  say("who", user && `${SIGN_IN_URL === null ? "Reading as" : "Signed in as"} ${user}`);
  const noRights = "You may not list Workloads in any namespace, so you see no jobs. Ask an administrator for that right.";
  fillList("notes", namespaces?.length === 0 ? [noRights, ...notes] : notes);
}

for (const link of document.querySelectorAll("nav a")) {
  if (link.pathname === location.pathname) link.setAttribute("aria-current", "page");
}
