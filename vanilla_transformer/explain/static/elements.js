// The parts that every picture is built from. Text enters the document as text nodes, never as markup.
const data = JSON.parse(document.getElementById("data").textContent);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat());
  return node;
}
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const range = (length) => Array.from({ length }, (_, i) => i);
const element = (id) => document.getElementById(id);

function number(value, decimals) {
  if (value === -Infinity) return "−∞";
  const digits = Math.abs(value).toFixed(decimals);
  return value < 0 && Number(digits) ? `−${digits}` : digits;
}

function token(text) {
  const starts = text.startsWith(" ");
  return html("bdi", { class: starts ? "token starts" : "token" }, text.slice(starts ? 1 : 0));
}

// Two rows of cells, which wrap together.
const pairs = (headings, above, below) => [
  html("div", { class: "pair headings" }, headings.map((heading) => html("div", {}, heading))),
  ...above.map((cell, i) => html("div", { class: "pair" }, html("div", {}, cell), html("div", {}, below[i]))),
];

// An S-shaped line across a picture that is `width` wide.
const curve = (width, from, to) => `M0 ${from}C${width / 2} ${from} ${width / 2} ${to} ${width} ${to}`;
