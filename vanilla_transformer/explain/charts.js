// Ways to draw. Text only ever enters the document as text nodes, never as markup.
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
const number = (value, decimals) => (value === -Infinity ? "−∞" : value.toFixed(decimals).replace("-", "−"));

function token(text) {
  const starts = text.startsWith(" ");
  return html("bdi", { class: starts ? "token starts" : "token" }, text.slice(starts ? 1 : 0));
}

// Show what `describe(event)` returns beside the pointer.
function hover(node, describe) {
  const tip = document.getElementById("tip");
  node.onpointerleave = () => (tip.hidden = true);
  node.onpointermove = (event) => {
    tip.replaceChildren(...describe(event));
    tip.hidden = false;
    tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20)}px`;
    tip.style.top = `${Math.min(event.clientY + 16, innerHeight - tip.offsetHeight)}px`;
  };
  return node;
}

// The inverse of `pack` in page.py.
async function unpack({ shape, decimals, base, codes }) {
  const packed = new Blob([Uint8Array.from(atob(codes), (character) => character.charCodeAt(0))]);
  const stream = packed.stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const size = shape.reduce((a, b) => a * b);
  const values = new Float32Array(size).map((_, i) => {
    let code = 0;
    for (let at = bytes.length - size + i; at >= 0; at -= size) code = code * 256 + bytes[at];
    return code ? (base + code) / 10 ** decimals : -Infinity;
  });
  return { values, decimals, height: shape.at(-2), width: shape.at(-1) };
}

// Where the colours end: outliers should not wash out the rest, but attention's peaks are the point.
function extent({ values }, palette) {
  const sizes = values.filter((value) => value && isFinite(value)).map(Math.abs).sort();
  const share = { weight: 1, active: 0.6 }[palette] ?? 0.99;
  return sizes[Math.ceil(sizes.length * share) - 1] || 1;
}

function paint({ values, width, height }, palette, limit) {
  const colours = data.palettes[palette], image = new ImageData(width, height);
  values.forEach((value, i) => {
    const share = palette === "signed" ? (value / limit + 1) / 2 : value / limit;
    const colour = colours[Math.round(Math.max(0, Math.min(1, share)) * (colours.length - 1))];
    image.data.set(value === -Infinity ? [176, 178, 188, 255] : colour, 4 * i);
  });
  const canvas = html("canvas", { width, height });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

function legend(palette, limit, masks) {
  const stops = data.palettes[palette].filter((_, i) => i % 14 === 1).map((c) => `rgb(${c.slice(0, 3)})`);
  const ramp = html("i", { style: `background: linear-gradient(to right, ${stops})` });
  const end = number(limit, limit <= 1 ? 2 : 1), grey = masks ? [html("i", { class: "masked" }), "−∞"] : [];
  return html("div", { class: "legend" }, palette === "signed" ? `−${end}` : "0", ramp, end, grey);
}

// `rows` and `columns` are labels. With `columns`, cells are square and the plot is at most `size` wide.
// `band` is the share of the width, [from, to], to outline.
function heatmap(title, matrix, options) {
  const { rows, columns, y = "token", x = "dimension", palette = "signed", size = 400, band } = options;
  const { values, width, height, decimals } = matrix;
  const limit = options.limit ?? extent(matrix, palette);
  const cell = columns ? Math.max(11, Math.min(44, Math.floor(size / Math.max(width, height))))
    : Math.max(13, Math.min(24, Math.floor(220 / height)));
  const plot = html("div", { class: "plot", role: "img", "aria-label": title }, paint(matrix, palette, limit));
  if (columns && cell >= 32) {
    const ink = (value) => (isFinite(value) && Math.abs(value) > 0.6 * limit ? "white" : "inherit");
    const cells = [...values].map((v) => html("span", { style: `color: ${ink(v)}` }, number(v, decimals - 1)));
    plot.append(html("div", { class: "numbers", style: `grid-template-columns: repeat(${width}, 1fr)` }, cells));
  }
  if (band) plot.append(html("div", { class: "band", style: `left: ${100 * band[0]}%; right: ${100 - 100 * band[1]}%` }));
  hover(plot, ({ clientX, clientY }) => {
    const box = plot.getBoundingClientRect();
    const index = (share, count) => Math.max(0, Math.min(count - 1, Math.floor(share * count)));
    const i = index((clientY - box.top) / box.height, height), j = index((clientX - box.left) / box.width, width);
    const value = html("b", {}, number(values[i * width + j], decimals));
    return [token(rows[i]), ...(columns ? [" → ", token(columns[j])] : [`, ${x} ${j}`]), ": ", value];
  });
  const ends = [0, width - 1].map((end) => html("span", {}, end));
  return html("figure", { class: columns ? "map square" : "map", style: `--cell: ${cell}px; --width: ${cell * width}px` },
    html("figcaption", {}, title, " ", html("small", {}, `${height} × ${width}`)),
    html("div", { class: "axis y" }, y), html("div", { class: "rows" }, rows.map(token)), plot,
    html("div", { class: columns ? "columns" : "columns ends" }, columns ? columns.map(token) : ends),
    html("div", { class: "axis" }, x), legend(palette, limit, values.includes(-Infinity)));
}

// Dimensions 2i (up) and 2i + 1 (across) of each position.
function circle({ values, width, height, decimals }, i) {
  const points = range(height).map((p) => [values[p * width + 2 * i + 1], values[p * width + 2 * i]]);
  const scale = 95 / (Math.max(...points.map((point) => Math.hypot(...point))) || 1);
  const marks = points.map(([x, y], p) => hover(
    svg("g", { fill: `hsl(255 45% ${25 + (45 * p) / height}%)` },
      svg("circle", { cx: x * scale, cy: -y * scale, r: 5 }),
      svg("text", { x: x * scale * 1.16, y: 4 - y * scale * 1.16, "text-anchor": "middle" }, p)),
    () => [`position ${p}: ${number(y, decimals)}, ${number(x, decimals)}`]));
  return svg("svg", { width: 300, height: 270, viewBox: "-160 -125 300 270" },
    svg("path", { d: "M-95 0H95M0 -95V95M95 0A95 95 0 1 0 95 0.1", fill: "none", stroke: "#ccc" }), marks,
    svg("text", { y: 140, "text-anchor": "middle", fill: "#666975" }, `dimension ${2 * i + 1}`),
    svg("text", { y: -135, transform: "rotate(-90)", "text-anchor": "middle", fill: "#666975" }, `dimension ${2 * i}`));
}

const link = (x1, y1, x2, y2, attributes) =>
  svg("path", { d: `M${x1} ${y1}C${(x1 + x2) / 2} ${y1} ${(x1 + x2) / 2} ${y2} ${x2} ${y2}`, fill: "none", ...attributes });

// A line from each source token to each written token, as strong as the weight between them.
function alignment(title, { values, width, height }, source, written) {
  const tall = Math.max(width, height) * Math.max(16, Math.min(44, 400 / Math.max(width, height)));
  const y = (index, count) => ((index + 0.5) * tall) / count;
  const lines = [...values].flatMap((weight, at) => {
    const i = Math.floor(at / width), j = at % width;
    const style = { stroke: "#54419b", "stroke-width": 1 + 5 * weight, opacity: Math.min(1, 1.3 * weight) };
    const describe = () => [token(written[i]), " → ", token(source[j]), `: ${number(weight, 2)}`];
    return weight < 0.03 ? [] : [hover(link(116, y(j, width), 334, y(i, height), style), describe)];
  });
  const side = (labels, place) => labels.map((text, i) =>
    html("div", { style: `${place}; top: ${y(i, labels.length) - 10}px; font-size: 13px` }, token(text)));
  return html("figure", {}, html("figcaption", { style: "text-align: center" }, title),
    html("div", { class: "diagram" }, svg("svg", { width: 450, height: tall }, lines),
      side(source, "right: 340px"), side(written, "left: 340px")));
}

// One column of candidates for each step, each joined to the beam that it continues.
function beamTree(steps, isWinner) {
  const [column, box, row] = [150, 118, 28], lines = [];
  const nodes = steps.flatMap((step, t) => step.map((candidate, rank) => {
    const { ids, text, kept, log_probability: total } = candidate;
    const fate = isWinner(ids) ? "winner" : kept ? "kept" : "dropped";
    if (t) {
      const parent = steps[t - 1].findIndex((other) => `${other.ids}` === `${ids.slice(0, -1)}`);
      const style = { stroke: kept ? "#54419b" : "#ccc", "stroke-width": fate === "winner" ? 3 : 1 };
      lines.push(link((t - 1) * column + box, parent * row + 12, t * column, rank * row + 12, style));
    }
    const style = `left: ${t * column}px; top: ${rank * row}px; width: ${box}px`;
    const node = html("div", { class: `beam ${fate}`, style }, token(data.labels[ids.at(-1)]), html("span", {}, number(total, 1)));
    return hover(node, () => [`step ${t + 1}: `, html("bdi", {}, text), `, log P = ${number(total, 3)}`]);
  }));
  const size = { width: steps.length * column, height: Math.max(...steps.map((step) => step.length)) * row };
  return html("div", { class: "diagram" }, svg("svg", size, lines), nodes);
}

const table = (rows) => html("table", {}, rows.map(([heading, cells]) =>
  html("tr", {}, html("th", {}, heading), cells.map((cell) => html("td", {}, cell)))));
