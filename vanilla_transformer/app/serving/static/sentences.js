// One sentence of a text or a document, with its translation and what is known about it.
const REASONS = {
  span: "a name, number, link, tag or bracket may be lost or out of place",
  number: "it has a number that the original does not",
  omission: "something may have been left out",
  repetition: "it repeats itself",
  length: "it was cut short",
  empty: "nothing was written for it",
  split: "the sentence is so long that it was translated in parts",
  unfamiliar: "the text is unlike what the model knows",
  untranslated: "the translation is the same as the original",
  ending: "an English ending, such as the “st” of “21st”, was kept",
};

// A warning is "kind: message". The message is shown if its kind is not above, or if there is no sentence to show.
function reasons({ warnings, source }) {
  const each = warnings.map((warning) => (source ? REASONS[warning.split(":")[0]] : null) ?? warning.replace(/^\w+: |\.$/g, ""));
  return [...new Set(each)].join("; ") || "the model is unsure of it";
}

// The memory's entry, unless it is just what the row shows already.
function matchOf({ match, source, translation }) {
  const title = match.score === 1 ? "100% match: an approved translation" : `${Math.min(99, Math.round(100 * match.score))}% match in the memory`;
  const isShown = match.source === source && match.target === translation;
  return element("div", { className: "match" }, element("p", {}, title), ...(isShown ? [] : [passage(match.source, "note"), passage(match.target)]));
}

// `asked` is its direction. Once it is corrected, the row shows the correction and calls `onSaved`.
function sentenceRow(sentence, asked, onSaved = () => {}) {
  const row = element("li");
  if (sentence.place) row.append(element("p", { className: "place" }, sentence.place));
  const shown = (settings.suggestions && sentence.editable) || sentence; // with the tags that a correction needs
  if (sentence.source) row.append(passage(shown.source, "note"), passage(shown.translation));
  if (sentence.doubtful) row.append(element("p", { className: "reason" }, `Check this: ${reasons(sentence)}.`));
  if (sentence.saved) {
    const use = !sentence.editable ? "This sentence has formatting in the document, so there the correction only guides the model."
      : `It is used from the next ${sentence.place ? "download" : "translation"}.`;
    row.append(element("p", { className: "match", role: "status" }, `Saved. ${use}`));
  }
  if (sentence.match) row.append(matchOf(sentence));
  if (settings.suggestions && sentence.source) {
    row.append(corrector(sentence, asked, (translation) => {
      const editable = sentence.editable && { ...sentence.editable, translation };
      const saved = sentenceRow({ ...sentence, translation, editable, doubtful: false, match: null, saved: true }, asked, onSaved);
      Object.assign(saved.dataset, row.dataset);
      row.replaceWith(saved);
      saved.querySelector("button").focus();
      onSaved();
    }));
  }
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
