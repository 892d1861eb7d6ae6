
const TYPING_PAUSE_MS = 500;
const graph = new GraphView(byId("graph"));
const steps = new Steps(graph);
const drafts = structuredClone(PRESETS);
let typing;

if (byId("grammar").dataset.tools) {
  drafts.tools = { prompt: "What can you do?", grammar: byId("grammar").dataset.tools };
}

function forgetSamples() {
  stopSampling();
  byId("shares").replaceChildren();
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
for (const id of ["model", "temperature", "constrained"]) {
  byId(id).addEventListener("input", () => {
    byId("degrees").value = byId("temperature").value;
    if (id !== "constrained") forgetSamples();
    steps.refresh();
  });
}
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
switchBetween(byId("kinds"), 0, (chosen) => {
  const draft = drafts[byId("kinds").children[chosen].value];
  byId("prompt").value = draft.prompt;
  byId("grammar").value = draft.grammar;
  forgetSamples();
  steps.restart();
});
