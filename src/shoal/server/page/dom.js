// The one way onto the screen. A view is a string, which becomes a text node, or what `element` returns.
// No string is ever parsed as markup.
const $ = (selector) => document.querySelector(selector);

const element = (tag, attributes, children = []) => ({tag, attributes, children});
const div = (name, children) => element("div", {class: name}, children);

// Makes the children of `parent` match `views`, less those that are false or empty. Nodes are kept where they
// can be, and with them the selection, scrolled code and opened folds.
function patch(parent, views) {
  let node = parent.firstChild;
  for (const view of views.filter(Boolean)) {
    if (!node || node.localName !== view.tag) {
      const space = view.tag === "svg" ? "http://www.w3.org/2000/svg" : parent.namespaceURI;
      const made = view.tag ? document.createElementNS(space, view.tag) : new Text();
      if (node) node.replaceWith(made);
      else parent.append(made);
      node = made;
    }
    if (node.view !== view) update(node, view);
    node = node.nextSibling;
  }
  while (node) {
    const extra = node;
    node = node.nextSibling;
    extra.remove();
  }
}

function update(node, view) {
  if (view.tag) {
    const before = node.view?.attributes ?? {};
    for (const name in {...before, ...view.attributes}) {
      const value = view.attributes[name];
      if (value === before[name]) continue;
      if (typeof value === "function") node[name] = value;
      else if (value) node.setAttribute(name, value);
      else node.removeAttribute(name);
    }
    patch(node, view.children);
  } else if (view.startsWith(node.data)) {
    node.appendData(view.slice(node.length));
  } else {
    node.data = view;
  }
  node.view = view;
}

// Browsers offer navigator.clipboard only to https and localhost.
async function copyText(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    const focused = document.activeElement;
    const area = Object.assign(document.createElement("textarea"), {value: text, readOnly: true});
    area.style.cssText = "position: fixed; top: 0; opacity: 0";
    document.body.appendChild(area).select();
    const isCopied = document.execCommand("copy");
    area.remove();
    focused?.focus({preventScroll: true});
    return isCopied;
  }
}

function copyButton(label, text) {
  const onclick = async ({target}) => {
    target.dataset.said = await copyText(text) ? "Copied" : "Could not copy";
    setTimeout(() => delete target.dataset.said, 1500);
  };
  return element("button", {class: "quiet", "aria-label": label, onclick}, ["Copy"]);
}
