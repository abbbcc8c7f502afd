// What each section of page.html shows, drawn with charts.js.
const tensors = Object.fromEntries(
  await Promise.all(Object.entries(data.tensors).map(async ([name, packed]) => [name, await unpack(packed)])));
const [source, read, written] = ["encoder", "decoder", "output"].map((side) => data.ids[side].map((id) => data.labels[id]));
const element = (id) => document.getElementById(id);
const show = (id, ...nodes) => element(id).replaceChildren(...nodes.flat());
const vectors = (title, name, options) => heatmap(title, tensors[name], { rows: source, ...options });
const looking = { y: "query: who looks", x: "key: who is looked at" };

// One matrix of a stack, such as one head's.
function slice(name, index) {
  const { values, width, height } = tensors[name];
  return { ...tensors[name], values: values.subarray(index * width * height, (index + 1) * width * height) };
}

function drawInput() {
  const limit = extent(tensors["encoder.input"]), positions = tensors["encoder.positions"];
  show("text", data.text);
  show("translation", data.translation);
  show("tokens", table([["token", source.map(token)], ["id", data.ids.encoder]]));
  show("embeddings", vectors("Embeddings, scaled", "encoder.scaled_embeddings", { limit }));
  show("positions", heatmap("Positional encoding", positions, { rows: range(source.length).map(String), y: "position" }));
  show("sum", vectors("x", "encoder.input", { limit }));
  const pair = element("pair");
  pair.max = Math.floor(positions.width / 2) - 1;
  pair.value = Math.ceil(Math.log(source.length / 5 + 1) / Math.log(10000) * pair.max); // the positions span less than a turn
  pair.oninput = () => show("circle", circle(positions, Number(pair.value)));
  pair.oninput();
}

function drawHeads(side, name, chosen) {
  show(`${side}-heads`, range(data.sizes.heads).map((head) => {
    const weights = slice(name, head), picture = paint(weights, "weight", extent(weights, "weight"));
    const button = html("button", { "aria-pressed": head === chosen }, picture, `head ${head + 1}`);
    button.onclick = () => Object.assign(element(`${side}-head`), { selectedIndex: head }).onchange();
    return button;
  }));
}

// The input, what the sub-layer adds and the result, on one colour scale.
function addAndNorm(titles, input, part) {
  const limit = extent(tensors[input]);
  return [input, `${part}.output`, `${part}.norm`].map((name, i) => vectors(titles[i], name, { limit }));
}

function drawEncoder(layer, head) {
  const attention = `encoder.${layer}.self_attention`, feedForward = `encoder.${layer}.feed_forward`;
  const input = layer ? `encoder.${layer - 1}.feed_forward.norm` : "encoder.input";
  const ofHead = (title, name, options) => heatmap(title, slice(`${attention}.${name}`, head), { rows: source, ...options });
  const square = { columns: source, ...looking }, band = [head / data.sizes.heads, (head + 1) / data.sizes.heads];
  show("qkv", ofHead("Queries Q", "q"), ofHead("Keys K", "k"), ofHead("Values V", "v"));
  show("attention", ofHead("Scaled scores", "scores", square), ofHead("After softmax", "weights", { ...square, palette: "weight" }));
  drawHeads("encoder", `${attention}.weights`, head);
  show("concat", vectors(`Concatenated, with head ${head + 1} outlined`, `${attention}.concat`, { band }));
  show("attention-norm", addAndNorm(["x", "+ MultiHead(x)", "→ y"], input, attention));
  show("active", `${number(100 * data.active[layer], 1)}%`);
  show("relu", vectors("Units left on", `${feedForward}.relu`, { palette: "active", x: "unit" }));
  show("feed-forward-norm", addAndNorm(["y", "+ FFN(y)", "→ the layer's output"], `${attention}.norm`, feedForward));
}

function drawResidual(layer) {
  const options = { rows: source, columns: source, x: "token", size: 200, limit: 1 };
  show("cosines", heatmap("With residuals", slice("similarity.with", layer + 1), options),
    heatmap("Without", slice("similarity.without", layer + 1), options));
}

function drawDecoder(layer, head) {
  const self = `decoder.${layer}.self_attention`, cross = `decoder.${layer}.cross_attention.weights`;
  const scores = slice(`${self}.scores`, head);
  const square = { rows: read, columns: read, ...looking, size: read.length > 10 ? 400 : 180 };
  const signed = { ...square, limit: extent(scores) };
  show("shifted", table([["reads", read.map(token)], ["predicts", written.map(token)]]));
  show("masking", heatmap("Scaled scores", scores, signed), heatmap("+ mask", tensors[`${self}.mask`], signed),
    heatmap("= masked scores", slice(`${self}.masked_scores`, head), signed),
    heatmap("→ softmax", slice(`${self}.weights`, head), { ...square, palette: "weight" }));
  const weights = slice(cross, head), heads = range(data.sizes.heads).map((other) => slice(cross, other).values);
  const mean = weights.values.map((_, i) => heads.reduce((sum, values) => sum + values[i], 0) / heads.length);
  const axes = { rows: written, columns: source, y: "token being written", x: "source token", palette: "weight" };
  show("alignment", heatmap(`Layer ${layer + 1}, head ${head + 1}`, weights, axes),
    alignment(`Mean of layer ${layer + 1}'s heads`, { ...weights, values: mean }, source, written));
  drawHeads("decoder", cross, head);
}

function drawOutput() {
  const output = data.ids.output, isWinner = (ids) => ids.every((id, t) => id === output[t]);
  show("choices", data.choices.map((choices, t) => html("figure", {},
    html("figcaption", {}, `step ${t + 1}, after `, token(read[t])),
    choices.map(([id, p]) => hover(
      html("div", { class: id === output[t] ? "choice chosen" : "choice", style: `--share: ${100 * p}%` },
        token(data.labels[id]), html("span", {}, `${number(100 * p, 1)}%`)),
      () => [token(data.labels[id]), `, id ${id}: ${p.toPrecision(3)}`])))));
  show("beams", beamTree(data.search, isWinner));
  const finished = data.search.flat()
    .filter(({ ids, kept }) => kept && (ids.at(-1) === data.end || `${ids}` === `${output}`))
    .sort((a, b) => b.score - a.score).slice(0, 8);
  show("finished", table(finished.map(({ text, score }, rank) =>
    [rank ? "also finished" : "best", [`score ${number(score, 3)}`, html("bdi", {}, text)]])));
}

// Each picker is [id, count, initial index]. `draw` gets their indices, now and at every change.
function control(draw, ...pickers) {
  const redraw = () => draw(...pickers.map(([id]) => element(id).selectedIndex));
  for (const [id, count, selectedIndex] of pickers) {
    show(id, range(count).map((i) => html("option", {}, i + 1)));
    Object.assign(element(id), { selectedIndex, onchange: redraw });
  }
  redraw();
}

const { encoder, decoder, heads } = data.sizes;
drawInput();
control(drawEncoder, ["encoder-layer", encoder, 0], ["encoder-head", heads, 0]);
control(drawResidual, ["residual-layer", encoder, encoder - 1]);
control(drawDecoder, ["decoder-layer", decoder, decoder - 1], ["decoder-head", heads, 0]);
drawOutput();
document.body.removeAttribute("aria-busy");
