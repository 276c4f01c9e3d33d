// Cells, rows and lists. Whatever they are given is text, never markup.

function made(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children.filter((child) => child !== ""));
  return node;
}

const text = (...children) => made("td", "text", ...children);
const number = (value) => made("td", "number", value ?? "");
const figure = (count) => count.toLocaleString("en");
const secondsBetween = (from, to) => Math.round((Date.parse(to) - Date.parse(from)) / 1000);
const since = (time, now) => span(Math.max(0, secondsBetween(time, now)));

// A line stays the same line while only its figures change.
const items = (lines) => lines.map((line) => keyed(line.replace(/\d[\w.:]*/g, ""), element("li", line)));

function fill(id, children) {
  patchChildren(byId(id), children);
}

// Each cell gets its column's heading, which a narrow screen shows beside it.
function fillTable(id, rows, otherwise) {
  const headings = [...byId(id).parentNode.tHead.rows[0].cells].map((cell) => cell.textContent);
  for (const row of rows) headings.forEach((heading, column) => (row.cells[column].dataset.heading = heading));
  const nothing = Object.assign(made("td", "text nothing", otherwise), { colSpan: headings.length });
  fill(id, rows.length ? rows : [made("tr", "", nothing)]);
}

function fillList(id, lines) {
  fill(id, items(lines));
  byId(id).hidden = !lines.length;
}

function say(id, words) {
  fill(id, words ? [new Text(words)] : []);
  byId(id).hidden = !words;
}

function fillChoice(id, options, value) {
  fill(id, options.map(([each, label]) => keyed(each, new Option(label, each))));
  if (byId(id).value !== value) byId(id).value = value;
}
