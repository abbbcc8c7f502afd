// One sentence of a text or a document, with its translation and what is known about it.
const REASONS = {
  span: "a number, link, tag or bracket may be out of place",
  repetition: "it repeats itself",
  length: "it was cut short",
  empty: "nothing was written for it",
  split: "the sentence is so long that it was translated in parts",
  unfamiliar: "the text is unlike what the model knows",
};

// A warning is "kind: message".
function reasons({ warnings }) {
  const each = warnings.map((warning) => REASONS[warning.split(":")[0]] ?? warning.replace(/^\w+: |\.$/g, ""));
  return [...new Set(each)].join("; ") || "the model is unsure of it";
}

function sentenceRow(sentence) {
  const row = element("li");
  if (sentence.place) row.append(element("p", { className: "place" }, sentence.place));
  row.append(passage(sentence.source, "note"), passage(sentence.translation));
  if (sentence.doubtful) row.append(element("p", { className: "reason" }, `Check this: ${reasons(sentence)}.`));
  return row;
}

// The translation, with its doubtful sentences marked. It may be wrapped anew, so spaces are not compared.
function marked(translation, sentences) {
  const places = [...translation.matchAll(/\S/g)].map((found) => found.index);
  const squeezed = translation.replace(/\s/g, ""), parts = [];
  let shown = 0, searched = 0;
  for (const sentence of sentences) {
    const wanted = sentence.translation.replace(/\s/g, ""), at = squeezed.indexOf(wanted, searched);
    if (!wanted || at < 0) continue;
    searched = at + wanted.length;
    if (!sentence.doubtful) continue;
    const [start, end] = [places[at], places[searched - 1] + 1];
    parts.push(translation.slice(shown, start), element("mark", { title: reasons(sentence) }, translation.slice(start, end)));
    shown = end;
  }
  return [...parts, translation.slice(shown)];
}
