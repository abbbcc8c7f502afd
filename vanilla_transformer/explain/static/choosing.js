// The last section's pictures, from the data that trace.py prepares.

// `cells` are the elements of `steps`: a list for each step, likeliest first.
function readableSteps(node, title, steps, cells, describe) {
  cells.forEach((column, t) => column.forEach((cell, rank) => (cell.dataset.place = [t, rank])));
  return readable(node, title, {
    columns: steps.length,
    rows: (t) => steps[t].length,
    read: (t, rank) => ({ mark: cells[t][rank], text: [`step ${t + 1}: `, ...describe(steps[t][rank])] }),
  });
}

function choiceLists(steps, previous) {
  const cells = steps.map((step) => step.map(({ label, probability, chosen }) =>
    html("div", { class: chosen ? "choice chosen" : "choice", style: `--share: ${100 * probability}%` },
      token(label), html("span", {}, `${number(100 * probability, 1)}%`))));
  const lists = cells.map((column, t) =>
    html("figure", {}, html("figcaption", {}, `step ${t + 1}, after `, token(previous[t])), column));
  return readableSteps(html("div", { class: "lists" }, lists), "The likeliest tokens", steps, cells,
    ({ label, id, probability }) =>
      [token(label), `, id ${id}: `, html("b", {}, probability.toPrecision(3))]);
}

// A column of candidates for each step, as wide as its longest token. Lines join each to its beam.
function beamTree(steps) {
  const [gap, row] = [32, 28], height = row * Math.max(...steps.map((step) => step.length));
  const cells = steps.map((step) => step.map(({ label, total, fate, finished }) =>
    html("div", { class: `beam ${fate}` }, token(label),
      html("span", {}, finished ? "✓ " : "", number(total, 2)))));
  const links = (step) => svg("svg", { width: gap, height }, step.map(({ parent, fate }, rank) =>
    svg("path", { class: fate, d: curve(gap, parent * row + 12, rank * row + 12) })));
  const columns = steps.flatMap((step, t) => [...(t ? [links(step)] : []),
    html("div", {}, html("div", { class: "step" }, `step ${t + 1}`), cells[t])]);
  return readableSteps(html("div", { class: "tree" }, columns), "The beams", steps, cells,
    ({ text, total, finished }) =>
      [html("bdi", {}, text), ", log\u00a0P\u00a0=\u00a0", html("b", {}, number(total, 3)),
        finished ? ", finished" : ""]);
}

function finalistTable(beams, cutOff) {
  const most = 8, [first, other] = cutOff ? ["cut off, used", "cut off"] : ["best", "also finished"];
  const rows = beams.slice(0, most).map(({ text, total, length, penalty, score }, rank) => {
    const terms = [`log P ${number(total, 3)}`, `/ penalty ${number(penalty, 3)}`, `for length ${length}`,
      `= score ${number(score, 3)}`];
    return html("tr", {}, html("th", {}, rank ? other : first), html("td", {}, html("bdi", {}, text),
      html("div", { class: "sum" }, terms.flatMap((term) => [html("span", {}, term), " "]))));
  });
  const caption = beams.length > most ? [html("caption", {}, `The best ${most} of ${beams.length}`)] : [];
  return html("table", {}, caption, rows);
}
