"use strict";
// Text from the user or the server goes into the page as text nodes only.

const $ = (id) => document.getElementById(id);
const REASONS = {
  span: "a number, link, tag or bracket may be out of place",
  repetition: "it repeats itself",
  length: "it was cut short",
  empty: "nothing was written for it",
  split: "the sentence is so long that it was translated in parts",
  unfamiliar: "the text is unlike what the model knows",
};
let languages = [];
let settings = {};
let timer;
let latestText = 0; // only the answer to the latest question is shown
let latestFile = 0;
let asking = new AbortController();

function element(tag, text, properties = {}) {
  return Object.assign(document.createElement(tag), { textContent: text }, properties);
}

async function ask(path, options) {
  const response = await fetch(path, options).catch(() => null);
  if (!response) throw new Error("The server does not answer. Check the connection, and that it is running.");
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  throw new Error(answer?.error ?? `The server could not answer (status ${response.status}).`);
}

const choices = () => ({ source: $("source").value, target: $("target").value, api_key: $("key").value, details: true });
const targetsOf = (code) => languages.find((language) => language.code === code)?.targets ?? [];

function setDirection(source, target) {
  const fill = (select, wanted, chosen) =>
    select.replaceChildren(...languages.filter(wanted).map((x) => new Option(x.name, x.code, false, x.code === chosen)));
  fill($("source"), (language) => language.targets.length, source);
  fill($("target"), (language) => targetsOf(source).includes(language.code), target);
  $("swap").disabled = !targetsOf($("target").value).includes(source);
  $("input").lang = source;
  $("output").lang = $("target").value;
}

function show(translation, sentences = []) {
  const parts = [];
  const reasons = [];
  let shown = 0;
  let searched = 0;
  for (const sentence of sentences) {
    const start = translation.indexOf(sentence.translation, searched);
    if (start < 0) continue;
    searched = start + sentence.translation.length;
    if (!sentence.doubtful) continue;
    const kinds = new Set(sentence.warnings.map((warning) => REASONS[warning.split(":")[0]] ?? warning));
    const reason = [...kinds].join("; ") || "the model is unsure of it";
    parts.push(translation.slice(shown, start), element("mark", sentence.translation, { title: reason }));
    shown = searched;
    const letters = [...sentence.translation];
    const item = element("li", "");
    item.append(element("bdi", letters.slice(0, 40).join("") + (letters.length > 40 ? "…" : "")), ` (${reason})`);
    reasons.push(item);
  }
  $("output").replaceChildren(...parts, translation.slice(shown));
  $("output").ariaBusy = "false";
  $("reasons").replaceChildren(...reasons);
  $("doubts").hidden = !reasons.length;
  $("copy").disabled = !translation;
  $("copy").textContent = "Copy";
}

async function translate(question) {
  const q = $("input").value;
  let answer = { translatedText: "" };
  let problem = "";
  try {
    if ([...q].length > settings.charLimit) {
      throw new Error(`The text is longer than ${settings.charLimit.toLocaleString("en")} characters. Send it as a document.`);
    }
    const request = { method: "POST", signal: asking.signal, headers: { "Content-Type": "application/json" } };
    if (q.trim()) answer = await ask("translate", { ...request, body: JSON.stringify({ q, ...choices() }) });
  } catch (error) {
    problem = error.message;
  }
  if (question !== latestText) return;
  show(answer.translatedText, answer.sentences);
  $("error").textContent = problem;
}

function translateSoon() {
  clearTimeout(timer);
  asking.abort();
  asking = new AbortController();
  $("output").ariaBusy = "true";
  $("copy").disabled = true;
  timer = setTimeout(translate, settings.frontendTimeout, ++latestText);
}

async function translateFile(file) {
  const question = ++latestFile;
  const form = new FormData();
  Object.entries({ file, ...choices() }).forEach(([name, value]) => form.append(name, value));
  $("document").replaceChildren(element("p", `Translating ${file.name}…`));
  let parts;
  try {
    if (file.size > settings.byteLimit) throw new Error(`${file.name} is larger than ${settings.byteLimit / 1e6} MB, the limit.`);
    const answer = await ask("translate_file", { method: "POST", body: form });
    const key = answer.translatedFileUrl.split("/").pop();
    const lines = answer.doubtfulLines;
    const listed = lines.slice(0, 20).join(", ") + (lines.length > 20 ? ` and ${lines.length - 20} more` : "");
    const notes = [...(lines.length ? [`Check the translation of these lines of your file: ${listed}.`] : []), ...answer.warnings];
    const link = element("a", `Download the translation of ${file.name}`, { href: `download_file/${key}`, download: "" });
    parts = [link, ...notes.map((note) => element("p", note))];
  } catch (error) {
    parts = [element("p", error.message, { className: "error" })];
  }
  if (question === latestFile) $("document").replaceChildren(...parts);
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

async function start() {
  [languages, settings] = await Promise.all([ask("languages"), ask("frontend/settings")]);
  setDirection(settings.language.source.code, settings.language.target.code);
  $("key-row").hidden = !settings.keyRequired;
  $("trained").textContent = settings.trainedOn ? `: ${settings.trainedOn}` : ", which its files do not record";
  $("formats").textContent = `${settings.supportedFilesFormat.join(" ")}, up to ${settings.byteLimit / 1e6} MB`;

  $("input").oninput = $("key").oninput = translateSoon;
  $("source").onchange = $("target").onchange = () => {
    setDirection($("source").value, $("target").value);
    translateSoon();
  };
  $("swap").onclick = async () => {
    if ($("output").ariaBusy === "true") {
      clearTimeout(timer);
      await translate(++latestText);
    }
    if (!$("copy").disabled) $("input").value = $("output").textContent;
    setDirection($("target").value, $("source").value);
    translateSoon();
  };
  $("copy").onclick = copy;
  $("file").onchange = () => {
    if ($("file").files.length) translateFile($("file").files[0]);
    $("file").value = ""; // so that the same file can be chosen again
  };
  document.ondragover = document.ondragleave = document.ondrop = (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", event.type === "dragover");
    const files = event.dataTransfer.files;
    if (event.type !== "drop") return;
    if (files.length === 1) translateFile(files[0]);
    else $("document").replaceChildren(element("p", "Drop one document at a time.", { className: "error" }));
  };
  if ($("input").value) translateSoon();
}

start().catch((error) => ($("error").textContent = error.message));
