
const TYPING_PAUSE_MS = 500;
const graph = new GraphView(byId("graph"));
const steps = new Steps(graph);
const drafts = structuredClone(PRESETS);
let typing;

if (byId("grammar").dataset.tools) {
  drafts.tools = { prompt: "What can you do?", grammar: byId("grammar").dataset.tools };
}

// The input lasts as long as the tab, through a reload or a visit to another page.
const STORE = `explorer ${byId("grammar").dataset.tools}`;
const PLAIN_FIELDS = ["model", "temperature", "count", "length"];
const saved = JSON.parse(sessionStorage.getItem(STORE) ?? "{}");
Object.assign(drafts, saved.drafts);
for (const [id, value] of Object.entries(saved.fields ?? {})) byId(id).value = value;
if (!byId("model").value) byId("model").selectedIndex = 0;
byId("constrained").checked = saved.constrained ?? true;
byId("required").checked = saved.required ?? byId("required").checked;

function save() {
  const fields = Object.fromEntries(PLAIN_FIELDS.map((id) => [id, byId(id).value]));
  const { kind, constrained } = settings();
  sessionStorage.setItem(STORE, JSON.stringify({ drafts, fields, kind, constrained, required: byId("required").checked }));
}

function forgetSamples() {
  stopSampling();
  byId("shares").replaceChildren();
  byId("progress").textContent = "";
}

for (const id of ["prompt", "grammar"]) {
  byId(id).addEventListener("input", () => {
    drafts[settings().kind][id] = byId(id).value;
    forgetSamples();
    steps.hold();
    clearTimeout(typing);
    typing = setTimeout(() => steps.restart(), TYPING_PAUSE_MS);
  });
}

for (const id of ["model", "temperature", "constrained", "required"]) {
  byId(id).addEventListener("input", () => {
    byId("degrees").value = byId("temperature").value;
    if (id !== "constrained") forgetSamples();
    if (id === "temperature") steps.refresh();
    else steps.restart();
  });
}

addEventListener("input", save);
byId("setup").addEventListener("submit", (event) => event.preventDefault());

const clicks = {
  step: () => steps.take(),
  back: () => steps.back(),
  play: () => steps.play(!steps.playing),
  reset: () => steps.reset(),
  "zoom-in": () => graph.zoom(1.3),
  "zoom-out": () => graph.zoom(1 / 1.3),
  fit: () => graph.fit(),
};
for (const [id, action] of Object.entries(clicks)) byId(id).addEventListener("click", action);
byId("sample").form.addEventListener("submit", (event) => {
  event.preventDefault();
  if (sampling) stopSampling();
  else runSamples();
});

byId("degrees").value = byId("temperature").value;
const kinds = [...byId("kinds").children].map((button) => button.value);
const firstKind = saved.kind ?? (byId("grammar").dataset.tools && "tools");
switchBetween(byId("kinds"), Math.max(0, kinds.indexOf(firstKind)), (chosen) => {
  byId("required").parentElement.hidden = kinds[chosen] !== "tools";
  const draft = drafts[kinds[chosen]];
  byId("prompt").value = draft.prompt;
  byId("grammar").value = draft.grammar;
  save();
  forgetSamples();
  steps.restart();
});
