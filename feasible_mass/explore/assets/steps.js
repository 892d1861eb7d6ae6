
const PLAY_PAUSE_MS = 250;

function shareView(share) {
  return element("span", { class: "share" }, bar(share), percent(share));
}

function judgement({ problem, calls, is_reply: isReply }) {
  if (problem) return `✕ Invalid: ${problem}`;
  if (isReply) return "No call was made. The grammar allows any plain reply, at no tax, and its words are not judged. To forbid one, tick “Require a call”.";
  return `✓ Valid${calls ? `, and with catalogue ids it calls ${calls}` : ""}${byId("warnings").textContent && ", but see the warning"}`;
}

// The output so far, and its sampled next token, which Step appends.
class Steps {
  constructor(graph) {
    this.graph = graph;
    this.taken = [];
    this.seed = newSeed();
  }

  async restart() {
    this.play(false);
    this.taken = [];
    await this.refresh();
  }

  // While the prompt or the grammar is being typed, the token on show is out of date.
  hold() {
    this.play(false);
    this.next = null;
    byId("stepping").setAttribute("aria-busy", true);
  }

  reset() {
    this.seed = newSeed();
    return this.restart();
  }

  back() {
    this.play(false);
    this.taken.pop();
    return this.refresh();
  }

  async take(id = this.next?.sampled) {
    if (!this.next) return this.isDown && this.refresh();
    const { bars, tax } = this.next;
    const masked = byId("constrained").checked;
    this.taken.push({ id, tax: masked ? tax : null, overridden: masked && !bars[0].allowed });
    await this.refresh();
  }

  async play(on) {
    const run = (this.playing = on && Symbol());
    byId("play").setAttribute("aria-pressed", on);
    while (run && this.playing === run) {
      await this.take();
      await new Promise((resume) => setTimeout(resume, PLAY_PAUSE_MS));
    }
  }

  // Changes that come while an answer is awaited make one more request, not one each.
  async refresh() {
    this.next = null;
    this.isStale = true;
    if (this.isAsking) return;
    this.isAsking = true;
    byId("stepping").setAttribute("aria-busy", true);
    let answer, values;
    while (this.isStale) {
      this.isStale = false;
      answer = await this.askForStep((values = settings()));
    }
    this.isAsking = false;
    this.isDown = answer.isDown;
    const asked = JSON.stringify(values);
    if (answer.isDown) {
      this.play(false);
      if (this.latest?.asked === asked) {
        this.taken = [...this.latest.taken];
        answer = { ...this.latest.answer, error: answer.error };
      }
    } else {
      this.latest = { asked, answer, taken: [...this.taken] };
    }
    this.show(answer);
    byId("stepping").setAttribute("aria-busy", false);
  }

  async askForStep(values) {
    const grammar = `${values.model} ${values.kind} ${values.tool_choice} ${values.grammar}`;
    if (this.drawn !== grammar) {
      const { graph, gaps, warnings, order, grounded, error, isDown } = await ask("graph", values);
      this.drawn = null;
      this.graph.draw(graph);
      byId("gaps").textContent = gaps?.length ? `Not enforced: ${gaps.join("; ")}` : "";
      byId("grounded").textContent = grounded ? `Grounded: ${grounded}.` : "";
      byId("warnings").textContent = warnings?.length ? `Warning: ${warnings.join("; ")}.` : "";
      const keys = order === "any" ? "Keys may come in any order, each once." : "Keys come in the schema's order.";
      const ofJson = ["schema", "tools"].includes(values.kind);
      byId("graph-note").textContent = graph
        ? `Drag to pan, and scroll with Ctrl to zoom. The highlighted state is the output's current position. ${ofJson ? keys : ""}`
        : error ? "" : "This grammar is too large to draw, or uses a macro. It can still be stepped through.";
      if (error) return { error, isDown, box: isDown ? null : "grammar" };
      this.drawn = grammar;
    }
    return ask("step", { ...values, seed: this.seed, tokens: this.taken.map(({ id }) => id) });
  }

  show({ error, box = /^The prompt/.test(error) && "prompt", pieces = [], is_inside: isInside, states = [], ending, next }) {
    this.next = next;
    if (!next) this.play(false);
    byId("message").hidden = !error;
    byId("message").textContent = error ?? "";
    if (box) byId(box).parentElement.after(byId("message"));
    else byId("output").before(byId("message"));
    const focused = document.activeElement;
    byId("step").disabled = !next && !this.isDown;
    byId("play").disabled = !next;
    byId("back").disabled = !this.taken.length;
    // The focus never moves to Reset, where one more Enter would erase the output.
    if (focused.disabled) byId("ending").focus({ preventScroll: true });
    const end = this.graph.states.findIndex(({ kind }) => kind === "end");
    this.graph.light(!isInside ? [] : ending && !ending.problem ? [end] : pieces.length ? states : [0]);

    const sampled = next?.bars.find(({ id }) => id === next.sampled);
    byId("output").replaceChildren(
      ...pieces.map((text, at) => shadedToken(text, this.taken[at].tax, this.taken[at].overridden)),
      sampled ? element("span", { class: "pending" }, visible(sampled.text)) : "",
    );
    const left = "The output has left the grammar.";
    byId("ending").textContent = ending ? judgement(ending) : isInside === false ? left : "";
    byId("ending").className = !ending || ending.problem ? "wrong" : ending.is_reply ? "" : "right";
    byId("z").textContent = next?.allowed ? formatZ(next.tax) : "–";
    byId("tax").textContent = this.taken.reduce((sum, { tax }) => sum + tax, 0).toFixed(2);
    byId("allowed").textContent = next?.allowed ? `${next.allowed} of ${next.vocabulary}` : "–";
    this.showBars(next);
  }

  showBars(next) {
    const { constrained, temperature } = settings();
    byId("chart").hidden = !next;
    byId("after-title").textContent = `After: ${constrained ? "renormalised" : "no mask"}, T\xa0=\xa0${temperature}`;
    const row = ({ id, text, before, after, allowed }) => {
      const isSampled = id === next.sampled;
      const attributes = {
        class: ["row", allowed ? "" : "forbidden", isSampled ? "sampled" : ""].join(" "),
        disabled: constrained && !allowed,
        onclick: () => this.take(id),
      };
      const name = `${isSampled ? "●" : " "}${allowed ? " " : "✕"} ${visible(text)}`;
      return element("button", attributes, element("code", {}, name), shareView(before), shareView(after));
    };
    const hadFocus = byId("bars").contains(document.activeElement);
    byId("bars").replaceChildren(...(next?.bars ?? []).map(row));
    if (hadFocus) (byId("bars").querySelector(".sampled") ?? byId("ending")).focus({ preventScroll: true });
  }
}
