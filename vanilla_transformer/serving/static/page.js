// Starting the page. What was typed comes back first, whether or not the server answers.
$("input").value ||= recall("input", "");
$("key").value = recall("key", "");
$("input").addEventListener("input", () => remember("input", $("input").value));
$("key").addEventListener("input", () => remember("key", $("key").value.trim()));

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
  $("input").oninput = $("key").oninput = translateSoon;
  $("source").onchange = $("target").onchange = () => {
    setDirection(direction());
    translateSoon();
  };
  $("swap").onclick = swap;
  $("copy").onclick = copy;
  $("corrections").hidden = !settings.suggestions;
  $("corrections").ontoggle = $("filter").oninput = listCorrections;
  $("key").onchange = listCorrections;
  acceptFiles();
  showEarlier();
  translateText();
  $("trained").textContent = settings.trainedOn ? `: ${settings.trainedOn}` : ", which its files do not record";
}

start();
