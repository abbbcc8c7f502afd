// Correcting a sentence, and taking a correction back. A draft is kept until it is saved or cancelled.
const drafts = new Map(recall("drafts", [])); // by direction and source sentence

function setDraft(name, text) {
  if (text === null) drafts.delete(name);
  else drafts.set(name, text);
  remember("drafts", [...drafts]);
}

let lastChange = Promise.resolve(); // a new one for each change to the corrections; it settles when all have ended

function changeCorrections(route, body) {
  const request = ask(route, { body });
  lastChange = Promise.allSettled([lastChange, request]);
  return request;
}

// A button that opens into an editor. `onSaved` gets the new translation.
function corrector(sentence, asked, onSaved) {
  const { source, translation, tags = [] } = sentence.editable ?? sentence;
  const name = JSON.stringify([asked.source, asked.target, source]), box = element("div", { className: "corrector" });
  function close() {
    box.replaceChildren(button("Correct", () => open().focus()));
    box.firstChild.ariaLabel = `Correct: ${sentence.translation.slice(0, 60)}`;
    return box.firstChild;
  }
  function open() {
    const value = drafts.get(name) ?? translation, status = element("span", { role: "alert", className: "line" });
    const editor = element("textarea", { value, dir: "auto", lang: asked.target, rows: 3, ariaLabel: "The right translation" });
    const cancel = () => {
      setDraft(name, null);
      close().focus();
    };
    async function save() {
      const s = editor.value.trim(), endProgress = showProgress(status, "Saving…");
      try {
        if (!s) throw new Error("The translation is empty.");
        const odd = tags.find((tag) => s.split(tag).length !== source.split(tag).length);
        if (odd) throw new Error(`The translation must have ${odd} as often as the original does.`);
        await changeCorrections("suggest", { q: source, s, ...asked });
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
    const advice = tags.length ? [passage(`Keep the tags, each with the words that it belongs to: ${tags.join(" ")}`, "note")] : [];
    box.replaceChildren(...advice, editor, element("div", { className: "line" },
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

// A button that changes the corrections once, however often it is pressed. If that fails, it can be pressed again.
function changer(text, route, body, onChanged) {
  const status = element("span", { role: "alert", className: "line" });
  let isPressed = false;
  async function change(event) {
    if (isPressed || event.detail > 1) return; // a double click's second half may land on a button that has moved
    isPressed = true;
    try {
      await changeCorrections(route, body);
    } catch (error) {
      isPressed = false;
      return fill(status, failure(error, change));
    }
    onChanged();
    listCorrections();
    translateText();
  }
  return [button(text, change), status];
}

// Each correction that was taken back has its own Undo.
function offerUndo(body) {
  const line = element("div", { className: "line" }, element("span", {}, "Taken back: ", element("bdi", {}, body.s)),
    ...changer("Undo", "suggest", body, () => {
      line.remove();
      $("filter").focus();
    }));
  $("taken-back").prepend(line);
  line.querySelector("button").focus();
}

function correctionRow({ time, ...body }) {
  const when = time ? `, ${new Date(time).toLocaleString()}` : "";
  return element("li", {}, passage(body.q, "note"), passage(body.s), element("div", { className: "line" },
    ...changer("Take back", "withdraw", body, () => offerUndo(body)),
    element("span", { className: "note" }, describe(body) + when)));
}
