
const byId = (id) => document.getElementById(id);
const LIMITS = JSON.parse(document.querySelector("main").dataset.limits);

function settings() {
  return {
    prompt: byId("prompt").value,
    kind: document.querySelector("#kinds [aria-pressed=true]").value,
    grammar: byId("grammar").value,
    model: byId("model").value,
    constrained: byId("constrained").checked,
    tool_choice: byId("required").checked ? "required" : "auto",
    temperature: Number(byId("temperature").value),
  };
}

// Returns the server's answer, or `{ error }`.
async function ask(route, values) {
  const body = JSON.stringify(values);
  if (new Blob([body]).size > LIMITS.bytes) {
    return { error: `The prompt and the grammar are over the limit of ${LIMITS.bytes / 1024} KiB. Shorten them.` };
  }
  try {
    return await (await fetch(route, { method: "POST", headers: { "Content-Type": "application/json" }, body })).json();
  } catch {
    return { error: "The server does not answer. Start `explore` again, and then press Step.", isDown: true };
  }
}

function newSeed() {
  return Math.floor(Math.random() * 2 ** 40);
}
