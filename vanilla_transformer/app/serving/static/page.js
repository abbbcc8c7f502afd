// Starting the page. What was typed comes back first, whether or not the server answers.
$("input").value ||= recall("input", "");
$("key").value = recall("key", "");
$("input").addEventListener("input", () => remember("input", $("input").value));
$("key").addEventListener("input", () => remember("key", $("key").value.trim()));

let keyPause;

// What failed for want of the right key is asked for again, once the typing pauses.
function useNewKey() {
  for (const message of document.querySelectorAll(".about-key")) message.remove();
  translateSoon();
  clearTimeout(keyPause);
  keyPause = setTimeout(() => {
    listCorrections();
    retryFileRefusedFor(ABOUT_KEY);
  }, settings.frontendTimeout);
}

async function start() {
  const endProgress = showProgress($("progress"), "Connecting…");
  $("error").replaceChildren();
  try {
    [languages, settings] = await Promise.all([ask("languages"), ask("frontend/settings")]);
  } catch (error) {
    return fill($("error"), failure(error, start));
  } finally {
    endProgress();
  }
  setDirection(recall("direction", { source: settings.language.source.code, target: settings.language.target.code }));
  $("key-row").hidden = !settings.keyRequired;
  $("input").oninput = translateSoon;
  $("key").oninput = useNewKey;
  $("source").onchange = $("target").onchange = () => {
    setDirection(direction());
    translateSoon();
  };
  $("swap").onclick = swap;
  $("copy").onclick = copy;
  $("corrections").hidden = !settings.suggestions;
  $("corrections").ontoggle = $("filter").oninput = listCorrections;
  acceptFiles();
  showEarlier();
  translateText();
  $("trained").textContent = settings.trainedOn ? `: ${settings.trainedOn}` : ", which its files do not record";
}

start();
