// Asking the server. No request waits for ever, and each failure has a message for the user.
const USUAL_SECONDS = 30; // the time limit of a request that needs little work
const CHECK_EVERY = 5, CHECK_LIMIT = 10; // seconds: during a long wait, /health shows whether the server is alive
const NO_ANSWER = "The server does not answer. Check the connection, and that it is running.";

// A failure after which it is worth trying again.
class TemporaryError extends Error {}

// `read` makes the result of a successful response. `signal` cancels.
async function ask(path, { body, signal, seconds = USUAL_SECONDS, read = (response) => response.json() } = {}) {
  const limit = new AbortController();
  const giveUp = (message) => limit.abort(new TemporaryError(message));
  const timer = setTimeout(giveUp, 1000 * seconds, `The server did not answer within ${seconds} seconds.`);
  const checks = setInterval(() => {
    fetch("health", { signal: AbortSignal.timeout(1000 * CHECK_LIMIT) }).catch(() => giveUp(NO_ANSWER));
  }, 1000 * CHECK_EVERY);
  signal?.addEventListener("abort", () => limit.abort());
  let response, problem;
  try {
    response = await fetch(path, { signal: limit.signal, ...encoded(body) });
    if (response.ok) return await read(response);
    problem = (await response.json().catch(() => null))?.error;
  } catch {
    throw limit.signal.reason ?? new TemporaryError(NO_ANSWER);
  } finally {
    clearTimeout(timer);
    clearInterval(checks);
  }
  const Kind = response.status >= 500 || [408, 429].includes(response.status) ? TemporaryError : Error;
  throw new Kind(problem ?? `The server could not answer (status ${response.status}).`);
}

// A POST with the key: a form if it has a file, and otherwise JSON.
function encoded(body) {
  if (!body) return {};
  const fields = { ...body, api_key: $("key").value.trim() };
  if (!fields.file) return { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(fields) };
  const form = new FormData();
  for (const [name, value] of Object.entries(fields)) form.append(name, value);
  return { method: "POST", body: form };
}

const ABOUT_KEY = /API key/; // such a message goes when the key is changed

const failure = (error, retry) => [
  element("span", { className: ABOUT_KEY.test(error.message) ? "error about-key" : "error" }, error.message),
  ...(error instanceof TemporaryError ? [button("Try again", retry)] : []),
];

// Shows in `node` that work goes on, and for how long it has. The function that is returned ends that.
function showProgress(node, text) {
  const started = Date.now(), seconds = element("span", { ariaHidden: "true" });
  const parts = [element("progress", { ariaLabel: text }), ` ${text}`, seconds];
  const timer = setInterval(() => (seconds.textContent = ` ${Math.round((Date.now() - started) / 1000)} s`), 1000);
  node.replaceChildren(...parts);
  return () => {
    clearInterval(timer);
    if (node.contains(seconds)) node.replaceChildren();
  };
}
