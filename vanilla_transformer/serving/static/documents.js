// Translating a file. Its translation is fetched at once and kept in the page, so the link cannot expire.
let fileRequest = new AbortController();
let lastFile = null;
let downloadAddress = "";

function showDocument(lines, sentences = []) {
  fill($("document"), lines.filter((parts) => parts.length).map((parts) => element("div", { className: "line" }, ...parts)));
  fill($("document-sentences"), sentences);
}

async function translateFile(file) {
  fileRequest.abort();
  fileRequest = new AbortController();
  if (lastFile && file !== lastFile) $("encoding").value = "utf-8"; // another file's encoding would garble this one
  lastFile = file;
  const { signal } = fileRequest, asked = direction(), progress = element("span");
  const again = () => {
    $("file").focus();
    translateFile(file);
  };
  const endProgress = showProgress(progress, `Translating ${file.name}…`);
  showDocument([[progress, button("Cancel", () => {
    fileRequest.abort();
    showDocument([["Cancelled.", button("Try again", again)]]);
    $("file").focus();
  })]]);
  try {
    if (file.size > settings.byteLimit) throw new Error(`${file.name} is larger than ${settings.byteLimit / 1e6} MB, the limit. ${formats()}`);
    await file.arrayBuffer().catch(() => {
      throw new Error(`${file.name} cannot be read. It is a folder, or has changed since it was chosen: choose it again.`);
    });
    if (signal.aborted) return;
    const body = { file, ...asked, encoding: $("encoding").value, details: true };
    const answer = await ask("translate_file", { body, signal, seconds: settings.timeLimit + 2 * USUAL_SECONDS });
    const key = answer.translatedFileUrl.split("/").pop(); // behind a proxy, the rest may be an inner address
    const content = await ask(`download_file/${key}`, { signal, read: (response) => response.blob() });
    URL.revokeObjectURL(downloadAddress);
    downloadAddress = URL.createObjectURL(content);
    const name = decodeURIComponent(key.slice(key.indexOf(".") + 1)), doubts = answer.doubtfulSentences;
    showDocument([
      offer(answer.detectedLanguage, asked, again),
      [element("a", { href: downloadAddress, download: name }, `Download the translation of ${file.name}`),
        element("span", { className: "note" }, describe(asked)), button("Translate again", again)],
      ...answer.warnings.map((warning) => [warning]),
      answer.approvedSentences ? [`Sentences with an approved translation: ${answer.approvedSentences.toLocaleString("en")}`] : [],
      doubts.length ? [`${doubts.length.toLocaleString("en")} to check:`] : [],
    ], doubts.map((sentence) => sentenceRow(sentence, asked)));
  } catch (error) {
    if (!signal.aborted) showDocument([failure(error, again)]);
  } finally {
    endProgress();
  }
}

const formats = () => `Documents with these endings work: ${settings.supportedFilesFormat.join(" ")}`;

function acceptFiles() {
  $("formats").textContent = `${settings.supportedFilesFormat.join(" ")}, up to ${settings.byteLimit / 1e6} MB`;
  $("file").onchange = () => {
    if ($("file").files.length) translateFile($("file").files[0]);
    $("file").value = ""; // so that the same file can be chosen again
  };
  $("encoding").onchange = () => {
    if (lastFile) translateFile(lastFile);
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
