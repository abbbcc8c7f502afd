// Matrices as coloured cells.

// The inverse of `_compressed` in trace.py.
async function decompress({ shape, decimals, base, codes }) {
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
  const decimals = limit <= 1 ? 2 : 1, grey = masks ? [html("i", { class: "masked" }), "−∞"] : [];
  const start = palette === "signed" ? number(-limit, decimals) : "0";
  return html("div", { class: "legend" }, start, ramp, number(limit, decimals), grey);
}

function cellNumbers({ values, decimals }, limit) {
  const ink = (value) => (isFinite(value) && Math.abs(value) > 0.6 * limit ? "white" : "inherit");
  const cell = (value) => html("span", { style: `color: ${ink(value)}` }, number(value, decimals - 1));
  return html("div", { class: "numbers" }, [...values].map(cell));
}

const ruler = html("canvas").getContext("2d");
ruler.font = `12px ${getComputedStyle(document.body).fontFamily}`;

// The rows' height. Square cells shrink to fit the screen while they stay legible, and then the plot scrolls.
function cellSize({ width, height }, { rows, columns, size = 400 }) {
  if (!columns) return { cell: `${Math.max(13, Math.min(24, Math.floor(220 / height)))}px` };
  const most = Math.max(11, Math.min(44, Math.floor(size / Math.max(width, height)))), numbered = most >= 32;
  const margins = 76 + Math.max(...rows.map((label) => ruler.measureText(label).width)); // all but the plot
  return { cell: `clamp(${numbered ? 24 : 11}px, (100vw - ${margins}px) / ${width}, ${most}px)`, numbered };
}

// `rows` and `columns` are labels. With `columns`, cells are square and the plot aims to be `size` wide.
// `band` is the share of the width, [from, to], to outline.
function heatmap(title, matrix, options) {
  const { rows, columns, y = "token", x = "dimension", palette = "signed", band } = options;
  const { values, width, height, decimals } = matrix;
  const limit = options.limit ?? extent(matrix, palette), { cell, numbered } = cellSize(matrix, options);
  const plot = html("div", { class: "plot" }, paint(matrix, palette, limit));
  const cursor = html("div", { class: "cursor" });
  if (numbered) plot.append(cellNumbers(matrix, limit));
  if (band) plot.append(html("div", { class: "band", style: `--from: ${band[0]}; --to: ${band[1]}` }));
  plot.append(cursor);
  readable(plot, title, {
    columns: width,
    rows: () => height,
    locate(point) {
      const box = plot.getBoundingClientRect();
      return [Math.floor(((point.x - box.left) / box.width) * width),
        Math.floor(((point.y - box.top) / box.height) * height)];
    },
    read(j, i) {
      cursor.style.cssText = `--column: ${j}; --row: ${i}`;
      const column = columns ? [" → ", token(columns[j])] : [`, ${x} ${j}`];
      const value = html("b", {}, number(values[i * width + j], decimals));
      return { mark: cursor, text: [token(rows[i]), ...column, ": ", value] };
    },
  });
  const labels = columns ? columns.map(token) : [0, width - 1].map((end) => html("span", {}, end));
  const style = `--cell: ${cell}; --columns: ${width}; --rows: ${height}`;
  return html("figure", { class: columns ? "map square" : "map", style },
    html("figcaption", {}, title, " ", html("small", {}, `${height} × ${width}`)),
    html("div", { class: "axis y" }, y), html("div", { class: "rows" }, rows.map(token)),
    html("div", { class: "pane" }, plot, html("div", { class: "columns" }, labels)),
    html("div", { class: "axis" }, x), legend(palette, limit, values.includes(-Infinity)));
}
