// Translating a file. Its translation is fetched at once and kept in the page, so the link cannot expire.
let fileRequest = new AbortController();
let lastFile = null;
let refusal = ""; // why the last file has no translation
let isEncodingNew = false; // it was chosen after the last file was sent
let downloadAddress = "";

function showDocument(lines, sentences = []) {
  fill($("document"), lines.filter((parts) => parts.length).map((parts) => element("div", { className: "line" }, ...parts)));
  fill($("document-sentences"), sentences);
}

// The server's answer, with the translation's `name`. `downloadAddress` then holds that file.
async function fetchTranslation(body, signal) {
  const answer = await ask("translate_file", { body, signal, seconds: settings.timeLimit + 2 * USUAL_SECONDS });
  const key = answer.translatedFileUrl.split("/").pop(); // behind a proxy, the rest may be an inner address
  const content = await ask(`download_file/${key}`, { signal, read: (response) => response.blob() });
  URL.revokeObjectURL(downloadAddress);
  downloadAddress = URL.createObjectURL(content);
  return { ...answer, name: decodeURIComponent(key.slice(key.indexOf(".") + 1)) };
}

// If the corrections have changed since `seen`, the link first has the file translated again.
function downloadLink(name, body, seen, signal) {
  const link = element("a", { href: downloadAddress, download: name }, `Download the translation of ${body.file.name}`);
  const status = element("span", { className: "line" });
  let isWaiting = false;
  link.onclick = async (event) => {
    if (seen === lastChange) return;
    event.preventDefault();
    if (isWaiting) return;
    isWaiting = true;
    const latest = lastChange, endProgress = showProgress(status, "Putting the corrections in…");
    try {
      await latest;
      signal.throwIfAborted();
      await fetchTranslation(body, signal);
    } catch (error) {
      return fill(status, failure(error, () => link.click()));
    } finally {
      endProgress();
      isWaiting = false;
    }
    [seen, link.href] = [latest, downloadAddress];
    link.click();
  };
  return [link, status];
}

async function translateFile(file) {
  fileRequest.abort();
  fileRequest = new AbortController();
  if (file !== lastFile) {
    refusal = "";
    if (!isEncodingNew) $("encoding").value = "utf-8"; // another file's encoding would garble this one
  }
  [lastFile, isEncodingNew] = [file, false];
  const { signal } = fileRequest, asked = direction(), encoding = $("encoding").value, progress = element("span");
  const again = () => {
    $("file").focus();
    translateFile(file);
  };
  const endProgress = showProgress(progress, `Translating ${file.name}…`);
  showDocument([[progress, button("Cancel", () => {
    fileRequest.abort();
    refusal = "";
    showDocument([["Cancelled.", button("Try again", again)]]);
    $("file").focus();
  })]]);
  try {
    if (file.size > settings.byteLimit) throw new Error(`${file.name} is larger than ${settings.byteLimit / 1e6} MB, the limit. ${formats()}`);
    const content = await file.arrayBuffer().catch(() => {
      throw new Error(`${file.name} cannot be read. It is a folder, or has changed since it was chosen: choose it again.`);
    });
    const seen = lastChange;
    await seen;
    if (signal.aborted) return;
    const body = { file: new File([content], file.name), ...asked, encoding, details: true };
    const answer = await fetchTranslation(body, signal), doubts = answer.doubtfulSentences;
    refusal = "";
    showDocument([
      offer(answer.detectedLanguage, asked, again),
      [...downloadLink(answer.name, body, seen, signal),
        element("span", { className: "note" }, describe(asked)), button("Translate again", again)],
      ...answer.warnings.map((warning) => [warning]),
      answer.approvedSentences ? [`Sentences with an approved translation: ${answer.approvedSentences.toLocaleString("en")}`] : [],
      doubts.length ? [`${doubts.length.toLocaleString("en")} to check:`] : [],
    ], doubts.map((sentence) => sentenceRow(sentence, asked)));
  } catch (error) {
    if (signal.aborted) return;
    refusal = error.message;
    showDocument([failure(error, again)]);
  } finally {
    endProgress();
  }
}

function retryFileRefusedFor(cause) {
  if (cause.test(refusal)) translateFile(lastFile);
}

const formats = () => `Documents with these endings work: ${settings.supportedFilesFormat.join(" ")}`;

function acceptFiles() {
  $("formats").textContent = `${settings.supportedFilesFormat.join(" ")}, up to ${settings.byteLimit / 1e6} MB`;
  $("file").onchange = () => {
    if ($("file").files.length) translateFile($("file").files[0]);
    $("file").value = ""; // so that the same file can be chosen again
  };
  $("encoding").onchange = () => {
    isEncodingNew = true; // it is for the next file, unless the last one asked for it
    retryFileRefusedFor(/choose its encoding/);
  };
  document.ondragover = document.ondragleave = document.ondrop = (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", event.type === "dragover");
    if (event.type !== "drop") return;
    const files = event.dataTransfer.files;
    if (files.length === 1) translateFile(files[0]);
    else showDocument([failure(new Error("Drop one document at a time."))]);
    $("drop").scrollIntoView({ block: "nearest" });
  };
}
