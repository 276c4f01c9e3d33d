// Brings the page up to date in place. A node that stays keeps the reader's focus and selection.

// Says which node of an earlier drawing this one stands for. Nodes without a key are matched in order.
function keyed(key, node) {
  node.dataset.key = key;
  return node;
}

const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;
const isInUse = (node) => node.contains(document.activeElement) || getSelection().containsNode(node, true);

function patchChildren(parent, wanted) {
  const spare = new Map();
  for (const node of parent.childNodes) spare.set(identity(node), [...(spare.get(identity(node)) ?? []), node]);
  const children = wanted.map((fresh) => {
    const old = spare.get(identity(fresh))?.shift();
    return old ? patch(old, fresh) : fresh;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const child of children) {
    // To move a node is to lose its focus, so the others move around one that is in use.
    const isLater = child.parentNode === parent && next?.compareDocumentPosition(child) & Node.DOCUMENT_POSITION_FOLLOWING;
    if (child === next || (isLater && isInUse(child))) next = child.nextSibling;
    else parent.insertBefore(child, next);
  }
}

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return old;
  if (old instanceof Text) return patchText(old, fresh.data);
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open") continue; // that is the reader's to change
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  patchChildren(old, [...fresh.childNodes]);
  return old;
}

// Figures change within a sentence. Setting its text would drop a selection in it, so that is put back.
function patchText(node, text) {
  const selection = getSelection();
  const ends = [[selection.anchorNode, selection.anchorOffset], [selection.focusNode, selection.focusOffset]];
  const moved = ends.map(([end, offset]) => [end, end === node ? placeIn(text, node.data, offset) : offset]);
  node.data = text;
  if (ends.some(([end]) => end === node)) selection.setBaseAndExtent(...moved.flat());
  return node;
}

// The place in `text` that stands for `offset` in its earlier wording.
function placeIn(text, earlier, offset) {
  const rest = earlier.slice(offset);
  return offset && text.endsWith(rest) ? text.length - rest.length : Math.min(offset, text.length);
}
