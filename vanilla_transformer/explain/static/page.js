// What each section of page.html shows.
const tensors = {};
await Promise.all(Object.entries(data.tensors).map(async ([name, packed]) => {
  tensors[name] = await decompress(packed);
}));
const { source, read, written } = data.labels;
const vectors = (title, name, options) => heatmap(title, tensors[name], { rows: source, ...options });
const looking = { y: "query: who looks", x: "key: who is looked at" };

// A picture that is drawn again stays scrolled as it was.
function show(id, ...nodes) {
  const panes = () => [...element(id).querySelectorAll(".pane")];
  const offsets = panes().map((pane) => pane.scrollLeft);
  element(id).replaceChildren(...nodes.flat());
  offsets.forEach((offset, i) => offset && (panes()[i].scrollLeft = offset));
}

// One matrix of a stack, such as one head's.
function slice(name, index) {
  const { values, width, height } = tensors[name];
  return { ...tensors[name], values: values.subarray(index * width * height, (index + 1) * width * height) };
}

function drawSentences() {
  show("text", data.text);
  show("translation", data.translation);
  const hasBytes = (labels) => labels.some((label) => /<0x[0-9A-F]{2}>/.test(label));
  element("source-bytes").hidden = !hasBytes(source);
  const weighed = [...data.choices, ...data.tree].flat().map((c) => c.label);
  element("output-bytes").hidden = !hasBytes(weighed);
  for (const [id, labels] of [["source-placeholders", source], ["output-placeholders", weighed]]) {
    const example = labels.find((label) => data.placeholders.includes(label.trim()));
    element(id).hidden = !example;
    element(id).querySelector(".example").textContent = example?.trim();
  }
  for (const notice of document.querySelectorAll(".cut-off")) notice.hidden = !data.cutOff;
}

function drawInput() {
  const limit = extent(tensors["encoder.input"]), positions = tensors["encoder.positions"];
  const rows = range(source.length).map(String);
  show("tokens", pairs(["token", "id"], source.map(token), data.ids));
  show("embeddings", vectors("Embeddings, scaled", "encoder.scaled_embeddings", { limit }));
  show("positions", heatmap("Positional encoding", positions, { rows, y: "position" }));
  show("sum", vectors("x", "encoder.input", { limit }));
  const pair = element("pair");
  pair.max = Math.floor(positions.width / 2) - 1;
  // Start where the positions span less than a turn.
  pair.value = Math.ceil((Math.log(source.length / 5 + 1) / Math.log(10000)) * pair.max);
  pair.oninput = () => {
    const points = pairOfDimensions(positions, Number(pair.value)), degrees = degreesTurned(points);
    show("pair-value", pair.value);
    show("circle", circle(points, Number(pair.value), positions.decimals));
    show("turn", degrees < 1 ? "less than 1°" : `${number(degrees, 0)}°`);
    updateTip();
  };
  pair.oninput();
}

// The buttons are made once, so that the one that was pressed keeps the focus.
function drawHeads(side, name, chosen) {
  const buttons = element(`${side}-heads`);
  for (const head of range(data.sizes.heads)) {
    const button = buttons.children[head] ?? buttons.appendChild(html("button"));
    const weights = slice(name, head);
    button.replaceChildren(paint(weights, "weight", extent(weights, "weight")), `head ${head + 1}`);
    button.setAttribute("aria-pressed", head === chosen);
    button.onclick = () => Object.assign(element(`${side}-head`), { selectedIndex: head }).onchange();
  }
}

// Says so if the chosen head, or every head of its layer, looks at one token only.
function drawResting(side, layer, head) {
  const { restsOn } = data.idle[side].layers[layer], place = restsOn[head];
  element(`${side}-idle`).hidden = place === null;
  if (place === null) return;
  const who = restsOn.every((other) => other === place) ? `Every head of layer ${layer + 1}` : `Head ${head + 1}`;
  show(`${side}-idle`, html("b", {}, `${who} is nearly idle for this sentence.`), " Most of its weight rests on ",
    token(source[place]), ", so it fetches much the same for every token.");
}

function drawUnitsOff(layer) {
  const { tokensOff } = data.idle.encoder.layers[layer];
  element("units-idle").hidden = !tokensOff;
  show("units-idle", html("b", {}, `In layer ${layer + 1}, no unit is on for ${tokensOff} of the ${source.length} tokens.`),
    " For those, this network is idle.");
}

// The input, what the sub-layer adds and the result, on one colour scale.
function addAndNorm(titles, input, part) {
  const limit = extent(tensors[input]);
  return [input, `${part}.output`, `${part}.norm`].map((name, i) => vectors(titles[i], name, { limit }));
}

function drawEncoder(layer, head) {
  const attention = `encoder.${layer}.self_attention`, feedForward = `encoder.${layer}.feed_forward`;
  const input = layer ? `encoder.${layer - 1}.feed_forward.norm` : "encoder.input";
  const ofHead = (title, name, options) =>
    heatmap(title, slice(`${attention}.${name}`, head), { rows: source, ...options });
  const square = { columns: source, ...looking };
  const band = [head / data.sizes.heads, (head + 1) / data.sizes.heads];
  show("qkv", ofHead("Queries Q", "q"), ofHead("Keys K", "k"), ofHead("Values V", "v"));
  show("attention", ofHead("Scaled scores", "scores", square),
    ofHead("After softmax", "weights", { ...square, palette: "weight" }));
  drawHeads("encoder", `${attention}.weights`, head);
  drawResting("encoder", layer, head);
  drawUnitsOff(layer);
  show("concat", vectors(`Concatenated, with head ${head + 1} outlined`, `${attention}.concat`, { band }));
  show("attention-norm", addAndNorm(["x", "+ MultiHead(x)", "→ y"], input, attention));
  show("active", `${number(100 * data.active[layer], 1)}%`);
  show("relu", vectors("Units left on", `${feedForward}.relu`, { palette: "active", x: "unit" }));
  show("feed-forward-norm", addAndNorm(["y", "+ FFN(y)", "→ output"], `${attention}.norm`, feedForward));
}

function drawResidual(layer) {
  const options = { rows: source, columns: source, x: "token", size: 200, limit: 1 };
  show("cosines", heatmap("With residuals", slice("similarity.with", layer + 1), options),
    heatmap("Without", slice("similarity.without", layer + 1), options));
}

function drawDecoder(layer, head) {
  const self = `decoder.${layer}.self_attention`, cross = `decoder.${layer}.cross_attention.weights`;
  const scores = slice(`${self}.scores`, head);
  const square = { rows: read, columns: read, ...looking, size: read.length > 10 ? 340 : 180 };
  const signed = { ...square, limit: extent(scores) };
  show("shifted", pairs(["reads", "predicts"], read.map(token), written.map(token)));
  show("masking", heatmap("Scaled scores", scores, signed),
    heatmap("+ mask", tensors[`${self}.mask`], signed),
    heatmap("= masked scores", slice(`${self}.masked_scores`, head), signed),
    heatmap("→ softmax", slice(`${self}.weights`, head), { ...square, palette: "weight" }));
  const weights = slice(cross, head);
  const heads = range(data.sizes.heads).map((other) => slice(cross, other).values);
  const mean = weights.values.map((_, i) => heads.reduce((sum, values) => sum + values[i], 0) / heads.length);
  const axes = { rows: written, columns: source, y: "token being written", x: "source token" };
  show("alignment", heatmap(`Layer ${layer + 1}, head ${head + 1}`, weights, { ...axes, palette: "weight" }),
    alignment(`Mean of layer ${layer + 1}'s heads`, { ...weights, values: mean }, source, written));
  drawHeads("decoder", cross, head);
  drawResting("decoder", layer, head);
}

function drawOutput() {
  show("choices", choiceLists(data.choices, read));
  show("beams", beamTree(data.tree));
  show("finished", finalistTable(data.finalists, data.cutOff));
}

// Each picker is [id, count, initial index]. `draw` gets their indices, now and at every change.
function control(draw, ...pickers) {
  const redraw = () => {
    draw(...pickers.map(([id]) => element(id).selectedIndex));
    updateTip();
  };
  for (const [id, count, selectedIndex] of pickers) {
    show(id, range(count).map((i) => html("option", {}, i + 1)));
    Object.assign(element(id), { selectedIndex, onchange: redraw });
  }
  redraw();
}

const { encoder, decoder, heads } = data.sizes;
const [encoderLayer, encoderHead] = data.idle.encoder.first, [decoderLayer, decoderHead] = data.idle.decoder.first;
drawSentences();
drawInput();
control(drawEncoder, ["encoder-layer", encoder, encoderLayer], ["encoder-head", heads, encoderHead]);
show("mean-cosines", cosineChart(data.meanCosines));
control(drawResidual, ["residual-layer", encoder, encoder - 1]);
control(drawDecoder, ["decoder-layer", decoder, decoderLayer], ["decoder-head", heads, decoderHead]);
drawOutput();

// In a notebook's frame, a plain link to #section would load the notebook's own address.
for (const link of document.querySelectorAll("nav a")) {
  link.href = location.href.split("#")[0] + link.getAttribute("href");
}
// The browser went to the address's #section before the pictures above it were drawn.
if (location.hash) element(location.hash.slice(1))?.scrollIntoView();
document.body.removeAttribute("aria-busy");
