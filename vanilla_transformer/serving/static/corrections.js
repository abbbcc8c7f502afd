// Correcting a sentence, and taking a correction back. A draft is kept until it is saved or cancelled.
const drafts = new Map(recall("drafts", [])); // by direction and source sentence

function setDraft(name, text) {
  if (text === null) drafts.delete(name);
  else drafts.set(name, text);
  remember("drafts", [...drafts]);
}

// A button that opens into an editor. `onSaved` gets the new translation.
function corrector(sentence, asked, onSaved) {
  const name = JSON.stringify([asked.source, asked.target, sentence.source]), box = element("div", { className: "corrector" });
  function close() {
    box.replaceChildren(button("Correct", () => open().focus()));
    box.firstChild.ariaLabel = `Correct: ${sentence.translation.slice(0, 60)}`;
    return box.firstChild;
  }
  function open() {
    const value = drafts.get(name) ?? sentence.translation, status = element("span", { role: "alert", className: "line" });
    const editor = element("textarea", { value, dir: "auto", lang: asked.target, rows: 3, ariaLabel: "The right translation" });
    const cancel = () => {
      setDraft(name, null);
      close().focus();
    };
    async function save() {
      const s = editor.value.trim(), endProgress = showProgress(status, "Saving…");
      try {
        if (!s) throw new Error("The translation is empty.");
        await ask("suggest", { body: { q: sentence.source, s, ...asked } });
      } catch (error) {
        return fill(status, failure(error, save));
      } finally {
        endProgress();
      }
      setDraft(name, null);
      listCorrections();
      onSaved(s);
    }
    editor.oninput = () => setDraft(name, editor.value);
    editor.onkeydown = (event) => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) save();
    };
    box.replaceChildren(editor, element("div", { className: "line" },
      button("Save for everyone", save), button("Cancel", cancel), status));
    return editor;
  }
  if (drafts.has(name)) open();
  else close();
  return box;
}

let listRequest = new AbortController();

async function listCorrections() {
  if (!$("corrections").open) return;
  listRequest.abort();
  const { signal } = (listRequest = new AbortController());
  try {
    const { corrections, count } = await ask("corrections", { body: { q: $("filter").value }, signal });
    fill($("saved"), corrections.map(correctionRow));
    $("saved-count").textContent = count > corrections.length ? `The latest ${corrections.length} of ${count}` : count ? "" : "None";
  } catch (error) {
    if (signal.aborted) return;
    $("saved").replaceChildren();
    fill($("saved-count"), failure(error, listCorrections));
  }
}

function correctionRow({ time, ...body }) {
  // After either change, the status line offers the opposite one.
  async function change(route, done) {
    try {
      await ask(route, { body });
      fill($("taken-back"), done);
    } catch (error) {
      fill($("taken-back"), failure(error, () => change(route, done)));
    }
    ($("taken-back").querySelector("button") ?? $("filter")).focus();
    listCorrections();
    translateText();
  }
  const undo = button("Undo", () => change("suggest", []));
  const when = time ? `, ${new Date(time).toLocaleString()}` : "";
  return element("li", {}, passage(body.q, "note"), passage(body.s), element("div", { className: "line" },
    button("Take back", () => change("withdraw", [element("span", {}, "Taken back: ", element("bdi", {}, body.s)), undo])),
    element("span", { className: "note" }, describe(body) + when)));
}
