// The pictures made of points and lines: the positions' circle, the cosines by layer and the word alignment.

// Dimensions 2i + 1 (x) and 2i (y) of each position.
const pairOfDimensions = ({ values, width, height }, i) =>
  range(height).map((p) => ({ x: values[p * width + 2 * i + 1], y: values[p * width + 2 * i] }));

function degreesTurned(points) {
  const between = (a, b) => Math.atan2(a.x * b.y - a.y * b.x, a.x * b.x + a.y * b.y);
  const radians = points.slice(1).reduce((sum, point, p) => sum + between(points[p], point), 0);
  return Math.abs((radians * 180) / Math.PI);
}

// Numbers just outside the dots, wherever there is room. The first and the last position come first.
function dotNumbers(dots) {
  const last = dots.length - 1, placed = [];
  const near = (a, b, across, down) => Math.abs(a.x - b.x) < across && Math.abs(a.y - b.y) < down;
  const outside = ({ x, y }, distance) => {
    const angle = Math.atan2(y, x);
    return { x: x + distance * Math.cos(angle), y: y + distance * Math.sin(angle) };
  };
  if (dots.every((dot) => near(dot, dots[0], 18, 14))) {
    return [{ ...outside(dots[0], 26), text: `0–${last}` }];
  }
  for (const p of new Set([0, last, ...range(last)])) {
    const spot = outside(dots[p], 19);
    const onNumber = placed.some((other) => near(spot, other, 20, 17));
    if (!onNumber && !dots.some((dot) => near(spot, dot, 11, 10))) placed.push({ ...spot, text: p });
  }
  return placed;
}

function circle(points, i, decimals) {
  const scale = 95 / (Math.max(...points.map(({ x, y }) => Math.hypot(x, y))) || 1);
  const dots = points.map(({ x, y }) => ({ x: x * scale, y: -y * scale }));
  const colour = (p) => `hsl(255 45% ${25 + (45 * p) / dots.length}%)`;
  const cursor = svg("circle", { class: "cursor", r: 7 });
  const picture = svg("svg", { class: "chart", width: 310, height: 280, viewBox: "-160 -132 310 280" },
    svg("path", { class: "rule", d: "M-95 0H95M0 -95V95M95 0A95 95 0 1 0 95 0.1" }),
    dots.map(({ x, y }, p) => svg("circle", { cx: x, cy: y, r: 4, fill: colour(p) })),
    dotNumbers(dots).map(({ x, y, text }) => svg("text", { class: "value", x, y }, text)),
    svg("text", { y: 138 }, `dimension ${2 * i + 1}`),
    svg("text", { y: -150, transform: "rotate(-90)" }, `dimension ${2 * i}`), cursor);
  return readable(picture, `The positions in dimensions ${2 * i} and ${2 * i + 1}`, {
    columns: dots.length,
    rows: () => 1,
    locate(point) {
      const { x, y } = DOMPoint.fromPoint(point).matrixTransform(picture.getScreenCTM().inverse());
      const distances = dots.map((dot) => Math.hypot(dot.x - x, dot.y - y)), least = Math.min(...distances);
      return least < 28 ? [distances.indexOf(least), 0] : null;
    },
    read(p) {
      const values = html("b", {}, `${number(points[p].y, decimals)}, ${number(points[p].x, decimals)}`);
      const mark = fill(cursor, { cx: dots[p].x, cy: dots[p].y }, []);
      return { mark, text: [`position ${p}: `, values] };
    },
  });
}

// The mean cosine after each layer. Its numbers stand in rows under the plot, where no line can cross them.
function cosineChart(means) {
  const count = means.with.length, [left, plot] = [60, 170];
  const lowest = Math.min(0, Math.floor(2 * Math.min(...means.with, ...means.without)) / 2);
  const step = Math.max(41, Math.min(64, 294 / count)), width = left + step * count;
  const x = (layer) => left + step * (layer + 0.5), y = (mean) => 10 + (plot * (1 - mean)) / (1 - lowest);
  const row = (line, heading, cells, attributes) => svg("g", attributes,
    svg("text", { class: "heading", x: left - 6, y: plot + 32 + 20 * line }, heading),
    cells.map((cell, layer) => svg("text", { x: x(layer), y: plot + 32 + 20 * line }, cell)));
  const rules = [-1, -0.5, 0, 0.5, 1].filter((mean) => mean >= lowest).flatMap((mean) => [
    svg("path", { class: "rule", d: `M${left} ${y(mean)}H${width}` }),
    svg("text", { class: "heading", x: left - 6, y: y(mean) }, number(mean, 1))]);
  const series = ["without", "with"].flatMap((name, line) => [
    svg("g", { class: name },
      svg("polyline", { points: means[name].map((mean, layer) => `${x(layer)},${y(mean)}`).join(" ") }),
      means[name].map((mean, layer) => svg("circle", { cx: x(layer), cy: y(mean), r: 4 }))),
    row(line + 1, name, means[name].map((mean) => number(mean, 2)), { class: name })]);
  const layers = row(0, "layer", range(count).map((layer) => layer || "input"), {});
  return html("figure", { class: "scroll" },
    html("figcaption", {}, "Mean cosine between tokens, with and without residuals"),
    svg("svg", { class: "chart", width, height: plot + 84 }, rules, layers, series));
}

// A line from each source token to each written token, as strong as the weight between them.
function alignment(title, { values, width, height }, source, written) {
  const most = Math.max(width, height), tall = most * Math.max(16, Math.min(44, 400 / most));
  const y = (index, count) => ((index + 0.5) * tall) / count;
  const path = (j, i) => curve(100, y(j, width), y(i, height));
  // The strongest line is drawn last, so it is the one that is seen and pointed at where lines cross.
  const links = [...values].map((weight, at) => ({ weight, place: [at % width, Math.floor(at / width)] }))
    .filter(({ weight }) => weight >= 0.03).sort((a, b) => a.weight - b.weight);
  const line = ({ place }, style) => svg("path", { d: path(...place), "data-place": place, ...style });
  // A wider, invisible copy of each line makes it easier to point at. Those of thick lines cover the faint ones.
  const layer = (group) => [
    ...group.map((link) => line(link, { stroke: "transparent", "stroke-width": 16 })),
    ...group.map((link) =>
      line(link, { class: "line", "stroke-width": 1 + 5 * link.weight, opacity: 1.3 * link.weight })),
  ];
  const isThick = ({ weight }) => weight >= 0.15;
  const traced = svg("path", { class: "traced" }), cursor = html("div", { class: "cursor" });
  const plot = html("div", { class: "lines" }, cursor,
    svg("svg", { viewBox: `0 0 100 ${tall}`, preserveAspectRatio: "none" },
      layer(links.filter((link) => !isThick(link))), layer(links.filter(isThick)), traced));
  // Pointing at a word reads its strongest link.
  const weight = ([j, i]) => values[i * width + j];
  const strongest = (places) => places.reduce((best, place) => (weight(place) > weight(best) ? place : best));
  const word = (label, places) => html("div", { "data-place": strongest(places) }, token(label));
  const left = source.map((label, j) => word(label, range(height).map((i) => [j, i])));
  const right = written.map((label, i) => word(label, range(width).map((j) => [j, i])));
  const figure = html("figure", { class: "alignment", style: `--height: ${tall}px` },
    html("figcaption", {}, title), html("div", { class: "side" }, left), plot, html("div", { class: "side" }, right));
  return readable(figure, title, {
    columns: width,
    rows: () => height,
    read(j, i) {
      traced.setAttribute("d", path(j, i));
      cursor.style.top = `${(y(j, width) + y(i, height)) / 2}px`;
      for (const node of [...left, ...right]) node.classList.toggle("linked", node === left[j] || node === right[i]);
      const value = html("b", {}, number(weight([j, i]), 2));
      return { mark: cursor, text: [token(written[i]), " → ", token(source[j]), ": ", value] };
    },
  });
}
