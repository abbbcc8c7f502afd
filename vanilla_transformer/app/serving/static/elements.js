// What the other scripts share. Text from the user or the server enters the page as text nodes only.
const $ = (id) => document.getElementById(id);

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const button = (text, onclick) => element("button", { type: "button", onclick }, text);
const passage = (text, className = "") => element("p", { dir: "auto", className: `passage ${className}` }, text);

// `replaceChildren(...nodes)` fails for very many.
function fill(parent, nodes) {
  parent.replaceChildren();
  for (const node of nodes) parent.append(node);
}

// Values that survive a reload, and go when the tab is closed. A browser may forbid or limit that.
function remember(name, value) {
  try {
    sessionStorage.setItem(location.pathname + name, JSON.stringify(value));
  } catch {}
}

function recall(name, otherwise) {
  try {
    return JSON.parse(sessionStorage.getItem(location.pathname + name)) ?? otherwise;
  } catch {
    return otherwise;
  }
}
