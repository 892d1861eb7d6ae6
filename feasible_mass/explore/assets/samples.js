
function tallyView(constrained, samples, wasOpen) {
  const valid = samples.filter(({ problem }) => !problem).length;
  const share = samples.length ? valid / samples.length : 0;
  const replies = samples.filter((each) => each.is_reply).length;
  const line = ({ text, problem, is_reply: isReply }) =>
    element("pre", {}, element("span", { class: problem ? "wrong" : "right" }, problem ? `✕ ${problem}\n` : isReply ? "no call\n" : "✓ "), text);
  return element(
    "div",
    {},
    element("h3", {}, `Constraint ${constrained ? "on" : "off"}: ${valid} of ${samples.length} valid${replies ? `, but ${replies} of those make no call` : ""}`),
    shareView(share),
    element("details", { class: "note", open: wasOpen }, element("summary", {}, "The outputs"), samples.map(line)),
  );
}

let sampling = null;

function stopSampling() {
  sampling = null;
  byId("sample").textContent = "Run";
}

// Samples are fetched in small requests, so that the bars update and Stop acts quickly.
async function runSamples() {
  const run = (sampling = Symbol());
  const [total, length] = [byId("count").valueAsNumber, byId("length").valueAsNumber];
  const values = { ...settings(), max_new_tokens: length };
  const tallies = new Map([[true, []], [false, []]]);
  const show = () => {
    const open = [...byId("shares").querySelectorAll("details")].map((each) => each.open);
    byId("progress").textContent = `${Math.min(...[...tallies.values()].map((each) => each.length))} of ${total} drawn`;
    byId("shares").replaceChildren(...[...tallies].map((tally, at) => tallyView(...tally, open[at] ?? false)));
  };
  byId("sample").textContent = "Stop";
  byId("progress").textContent = `0 of ${total} drawn`;
  byId("shares").querySelector("[role=alert]")?.remove();
  for (let done = 0; done < total; done += LIMITS.samples) {
    for (const [constrained, samples] of tallies) {
      const count = Math.min(LIMITS.samples, total - done);
      const answer = await ask("samples", { ...values, constrained, count, seed: newSeed() });
      if (sampling !== run) return;
      if (answer.error) {
        byId("shares").append(element("p", { class: "wrong", role: "alert" }, answer.error));
        return stopSampling();
      }
      samples.push(...answer.samples);
      show();
    }
  }
  stopSampling();
}
