// The two panes. What was typed is never lost: when something replaces it, it moves to a list below.
let textRequest = new AbortController();
let typingPause;
let earlier = recall("earlier", []); // each is { text, source, target }, the latest first
let swappedIn = recall("swappedIn", null); // the translation that Swap last put in the input

const FEW = 3; // so many rows are not worth folding

// Doubtful sentences come first, and the rest are folded. The row that has the focus keeps it, and is not folded away.
function listSentences(sentences, asked) {
  const active = document.activeElement, focused = Number(active?.closest("#review li")?.dataset.index);
  const pinned = $("sentences").contains(active) ? focused : null;
  const rows = sentences.flatMap((sentence, index) => {
    if (!(sentence.doubtful || sentence.match || settings.suggestions)) return [];
    const row = sentenceRow(sentence, asked, translateText);
    row.dataset.index = index;
    return { row, isFirst: sentence.doubtful || index === pinned };
  });
  const [first, others] = [true, false].map((wanted) => rows.filter((x) => x.isFirst === wanted).map((x) => x.row));
  if (others.length <= FEW) first.push(...others.splice(0));
  fill($("sentences"), first);
  fill($("other-sentences"), others);
  $("folded").hidden = !others.length;
  $("folded").firstElementChild.textContent = `${others.length} ${first.length ? "more " : ""}sentences`;
  const doubts = sentences.filter((sentence) => sentence.doubtful).length;
  $("review-title").textContent = doubts && doubts === first.length ? "Sentences to check" : "Sentences";
  $("review").hidden = !rows.length;
  $("review").querySelector(`[data-index="${focused}"]`)?.querySelector(active.matches("textarea") ? "textarea, button" : "button")?.focus();
}

function showTranslation({ translatedText = "", sentences = [] }, asked) {
  fill($("output"), marked(translatedText, sentences));
  listSentences(sentences, asked);
  $("output").ariaBusy = "false";
  $("copy").disabled = !translatedText;
  $("copy").textContent = "Copy";
}

// Only the answer to the latest question is shown.
function forgetQuestion() {
  clearTimeout(typingPause);
  textRequest.abort();
  textRequest = new AbortController();
  $("output").ariaBusy = "true";
  $("copy").disabled = true;
  return textRequest.signal;
}

async function translateText() {
  const signal = forgetQuestion(), q = $("input").value, asked = direction();
  const endProgress = showProgress($("progress"), "Translating…");
  let answer = {}, detected = null, problem = [];
  $("error").replaceChildren();
  try {
    if ([...q].length > settings.charLimit) {
      throw new Error(`The text is longer than ${settings.charLimit.toLocaleString("en")} characters. Send it as a document.`);
    }
    if (q.trim()) {
      const seconds = USUAL_SECONDS + Math.floor(q.length / 200);
      const hasChoice = $("source").length > 1;
      [answer, detected] = await Promise.all([
        ask("translate", { body: { q, ...asked, details: true }, signal, seconds }),
        hasChoice ? ask("detect", { body: { q }, signal }).then(([likeliest]) => likeliest, () => null) : null,
      ]);
    }
  } catch (error) {
    problem = failure(error, () => {
      $("input").focus();
      translateText();
    });
  }
  endProgress();
  if (signal.aborted) return;
  showTranslation(answer, asked);
  fill($("error"), problem);
  fill($("offer"), offer(detected, asked, () => {
    $("input").focus();
    translateText();
  }));
}

function translateSoon() {
  forgetQuestion();
  typingPause = setTimeout(translateText, settings.frontendTimeout);
}

function replaceInput(text, newDirection) {
  const old = $("input").value, isWorthKeeping = old.trim() && old !== swappedIn;
  earlier = [...(isWorthKeeping ? [{ text: old, ...direction() }] : []), ...earlier.filter((x) => x.text !== old)];
  earlier = earlier.filter((each) => each.text !== text);
  $("input").value = text;
  remember("input", text);
  setDirection(newDirection);
  showEarlier();
  translateText();
}

function showEarlier() {
  const row = (entry) => element("li", {}, passage(entry.text, "clipped"), element("div", { className: "line" },
    button("Bring back", () => {
      replaceInput(entry.text, entry);
      $("input").focus();
    }),
    button("Forget", () => {
      earlier = earlier.filter((other) => other !== entry);
      showEarlier();
      $("input").focus();
    })));
  fill($("earlier-texts"), earlier.map(row));
  $("earlier").hidden = !earlier.length;
  remember("earlier", earlier);
}

// The translation becomes the text. A second Swap brings the original back, not the translation's translation.
async function swap() {
  const isSwappedBack = () => $("input").value === swappedIn && earlier[0]?.target === $("source").value;
  if ($("output").ariaBusy === "true" && !isSwappedBack()) await translateText();
  const reverse = { source: $("target").value, target: $("source").value };
  if (isSwappedBack()) return replaceInput(earlier[0].text, reverse);
  // The text stays if it has no translation, or if it was the languages that were the wrong way round.
  if ($("copy").disabled || $("offer").hasChildNodes()) return replaceInput($("input").value, reverse);
  replaceInput($("output").textContent, reverse);
  remember("swappedIn", (swappedIn = $("input").value));
}

async function copy() {
  try {
    await navigator.clipboard.writeText($("output").textContent);
    $("copy").textContent = "Copied";
  } catch {
    // Over plain HTTP from another computer, a page has no `clipboard`.
    getSelection().selectAllChildren($("output"));
    $("copy").textContent = document.execCommand("copy") ? "Copied" : "Selected: now copy it";
  }
}
