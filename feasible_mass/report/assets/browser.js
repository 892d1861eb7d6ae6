
const PAGE_SIZE = 5;
const ERRORS = {
  false_call: "false call",
  missed_call: "missed call",
  no_parse: "no parse",
  cut: "cut",
  abstained: "wrongly withheld",
  wrong_tool: "wrong tool",
  call_count: "wrong call count",
  missing_argument: "missing argument",
  extra_argument: "extra argument",
  wrong_argument: "wrong argument",
  bad_reply: "bad reply",
  false_statement: "false statement",
  wrong_reply: "wrong kind of reply",
  wrong_question: "wrong question",
  wrong_answer: "wrong answer",
  no_prediction: "no prediction",
};
const SPEAKERS = { system: "System", user: "User", assistant: "Assistant", call: "Assistant calls", tool: "Result" };
const LONG_RESULT = 240; // characters. A longer one is folded

async function unpacked(base64) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function blameNote({ key, forced, wanted, fix }) {
  const causes = { true: `forced by the grammar. The model wanted ${wanted}`, false: "the model's own choice" };
  const cause = `: ${causes[forced] ?? "wrong, but the output has no trace to show why"}`;
  return element("p", { class: "note", title: fix || null }, element("code", {}, key), cause);
}

function cellView([model, decoding], row, index, cell) {
  const [error, isWithheld] = [ERRORS[row.errors[index][0]], Boolean(row.withheld[index])];
  const good = row.absent ? "right, no call" : row.referenced ? "right" : "valid";
  const outcome = error ? `✕ ${error}` : isWithheld ? `✓ withheld${good === "valid" ? "" : ", rightly"}` : `✓ ${good}`;
  const effect = row.effects[index];
  const facts = [row.taxes[index] !== null && `tax ${row.taxes[index].toFixed(2)}`, effect].filter(Boolean);
  return element(
    "div",
    { class: isWithheld ? "cell withheld" : "cell" },
    element("h4", {}, element("span", {}, `${model}, ${decoding}`), element("span", { class: error ? "wrong" : "right" }, outcome)),
    cell.earlier?.length > 0 &&
      element("details", { class: "note" }, element("summary", {}, "Earlier drafts or tries"), cell.earlier.map((text) => element("pre", {}, text))),
    isWithheld && element("p", {}, cell.reply ? `No call is made. It says: ${cell.reply}` : "No call is made."),
    isWithheld && element("p", { class: "note" }, "Withheld:"),
    shadedOutput(cell),
    facts.length > 0 && element("p", { class: "note" }, facts.join(" · ")),
    cell.values.map((line) => element("p", { class: "note" }, line)),
    Boolean(cell.problem) && element("p", { class: "note" }, cell.problem),
    cell.fields.map(blameNote),
  );
}

function chatLine([role, text]) {
  let body = element(role === "user" || role === "assistant" ? "p" : "pre", {}, text);
  if (role === "system" || (role === "tool" && text.length > LONG_RESULT)) {
    body = element("details", {}, element("summary", {}, `${text.slice(0, 80)}…`), body);
  }
  return element("li", { class: role }, element("span", { class: "note" }, SPEAKERS[role]), body);
}

function exampleView(cells, row, details, link) {
  const lines = (texts) => texts.map((text) => element("pre", {}, text));
  const reference = row.referenced || row.absent ? details.reference.join("\n") || "no call" : "none";
  return element(
    "div",
    { class: "card example" },
    element("h3", {}, element("a", { href: link, title: "A link to this example" }, row.id)),
    element("ol", { class: "chat" }, details.messages.map(chatLine)),
    element("p", { class: "note" }, "Reference: ", element("code", {}, reference)),
    element("details", { class: "note" }, element("summary", {}, "The tools"), lines(details.tools)),
    element("div", { class: "cells" }, details.cells.map((cell, index) => cellView(cells[index], row, index, cell))),
  );
}

function hasOutcome(row, cell, outcome) {
  const errors = row.errors[cell];
  const general = { "": true, right: !errors.length, wrong: errors.length > 0, withheld: Boolean(row.withheld[cell]) };
  return general[outcome] ?? errors.includes(outcome);
}

class Browser {
  constructor(article, index) {
    this.index = index;
    this.name = article.dataset.name;
    this.section = article.querySelector(".browser");
    this.form = this.section.querySelector("form");
    this.packed = article.querySelectorAll(".chunk"); // the last holds what the examples share
    this.chunks = new Map();
    this.tools = [...new Set(index.tools.flat())].sort();
    this.fields = [...new Set(index.fields.map(([, , tool, key]) => `${tool}: ${key}`))].sort();
    this.offer("cell", index.cells.map((cell, at) => [at, cell.join(", ")]));
    this.offer("tool", [["", "any"], ...this.tools.map((tool, at) => [at, tool])]);
    this.offer("field", [["", "any"], ...this.fields.map((field, at) => [at, field])]);
    this.offer("error", [["", "any"], ["right", "right"], ["wrong", "any error"], ["withheld", "withheld"], ...Object.entries(ERRORS)]);
    this.offer("effect", [["", "any effect"], ["rescued", "rescued it"], ["broken", "broke it"]]);
    this.offer("order", [["", "as in the file"], ["tax", "highest tax first"]]);
    this.form.addEventListener("input", () => this.replace(0));
    this.form.addEventListener("submit", (event) => event.preventDefault());
    this.button("previous").addEventListener("click", () => this.replace(this.start - PAGE_SIZE));
    this.button("next").addEventListener("click", () => this.replace(this.start + PAGE_SIZE));
    this.button("all").addEventListener("click", () => this.open({}));
  }

  offer(name, options) {
    this.form.elements[name].append(...options.map(([value, text]) => element("option", { value }, text)));
  }

  button(name) {
    return this.section.querySelector(`button[name=${name}]`);
  }

  address(values) {
    return `#${new URLSearchParams({ data: this.name, ...values })}`;
  }

  replace(start) {
    const filters = [...new FormData(this.form)].filter(([, value]) => value);
    history.replaceState(null, "", this.address({ ...Object.fromEntries(filters), start }));
    this.show(start);
  }

  open(values) {
    location.hash = this.address(values);
    this.section.querySelector("h2").focus();
    this.section.scrollIntoView();
  }

  restore(state) {
    for (const field of this.form.querySelectorAll("select, input")) {
      field.value = state.get(field.name) ?? "";
      if (field.selectedIndex < 0) field.selectedIndex = field.name === "cell" ? field.length - 1 : 0;
    }
    const shown = this.show(Math.max(0, Number(state.get("start")) || 0), state.get("example"));
    if (state.has("example")) shown.then(() => this.section.querySelector("h2").focus());
  }

  // Links to the false, missed and withheld calls of each cell that has a grammar, or else of all.
  links() {
    const { cells, rows } = this.index;
    const names = { false_call: "false calls", missed_call: "missed calls", withheld: "withheld" };
    const hasOthers = (model) => cells.some((each) => each[0] === model && each[1] !== "free");
    return cells.flatMap(([model, decoding], cell) => {
      const links = Object.entries(names).flatMap(([error, name]) => {
        const count = rows.filter((row) => hasOutcome(row, cell, error)).length;
        const onclick = (event) => (event.preventDefault(), this.open({ cell, error }));
        return count ? [" ", element("a", { href: this.address({ cell, error }), onclick }, `${name} (${count})`)] : [];
      });
      const isShown = links.length > 0 && (decoding !== "free" || !hasOthers(model));
      return isShown ? [element("p", { class: "note" }, `Read ${model} ${decoding}:`, links)] : [];
    });
  }

  // The click handler of a ranking's row: it opens the examples with that wrong field, or else with that tool.
  opener([model, decoding], tool, key) {
    const cell = this.index.cells.findIndex((each) => each[0] === model && each[1] === decoding);
    const isWrong = this.index.fields.some((each) => `${each}` === `${[model, decoding, tool, key]}`);
    if (isWrong) return () => this.open({ cell, field: this.fields.indexOf(`${tool}: ${key}`) });
    return this.tools.includes(tool) && (() => this.open({ cell, tool: this.tools.indexOf(tool) }));
  }

  async fitting(only) {
    const { cell, tool, field, error, effect, order, search } = Object.fromEntries(new FormData(this.form));
    const { rows, cells, tools, fields } = this.index;
    const isTheField = ([model, decoding, name, key]) =>
      `${[model, decoding]}` === `${cells[cell]}` && `${name}: ${key}` === this.fields[field];
    const fits = (row) =>
      (only === null || row.id === only) &&
      (!tool || tools[row.tools].includes(this.tools[tool])) &&
      (!field || row.fields.some((at) => isTheField(fields[at]))) &&
      hasOutcome(row, cell, error) &&
      (!effect || row.effects[cell] === effect);
    let places = [...rows.keys()].filter((at) => fits(rows[at]));
    if (search) {
      const texts = await (this.texts ??= Promise.all(rows.map((_, at) => this.searchedText(at))));
      places = places.filter((at) => texts[at].includes(search.toLowerCase()));
    }
    return order ? places.sort((a, b) => rows[b].taxes[cell] - rows[a].taxes[cell]) : places;
  }

  async searchedText(at) {
    const [row, { request, reference, cells }] = [this.index.rows[at], await this.details(at)];
    const outputs = cells.map(({ text }) => text);
    return [row.id, request, ...this.index.tools[row.tools], ...reference, ...outputs].join("\n").toLowerCase();
  }

  chunk(number) {
    if (!this.chunks.has(number)) this.chunks.set(number, unpacked(this.packed[number].textContent));
    return this.chunks.get(number);
  }

  async details(at) {
    const [chunk, shared] = await Promise.all([Math.floor(at / this.index.chunk), this.packed.length - 1].map((n) => this.chunk(n)));
    const own = chunk[at % this.index.chunk];
    const messages = own.messages.map(([role, text]) => [role, typeof text === "number" ? shared[text] : text]);
    const request = messages.findLast(([role]) => role === "user")?.[1] ?? "";
    return { ...own, messages, request, tools: shared[own.tools].map((tool) => shared[tool]) };
  }

  async show(start, only = null) {
    const turn = (this.turn = Symbol());
    this.start = Math.max(0, start);
    const fitting = await this.fitting(only);
    start = Math.min(this.start, Math.max(0, PAGE_SIZE * (Math.ceil(fitting.length / PAGE_SIZE) - 1)));
    const places = fitting.slice(start, start + PAGE_SIZE);
    const details = await Promise.all(places.map((at) => this.details(at)));
    if (turn !== this.turn) return; // a later choice overtook this one
    const [previous, next, focused] = [this.button("previous"), this.button("next"), document.activeElement];
    this.start = start;
    previous.disabled = start === 0;
    next.disabled = start + PAGE_SIZE >= fitting.length;
    if (focused.disabled) (focused === next ? previous : next).focus({ preventScroll: true });
    this.button("all").hidden = only === null;
    hideTip();
    this.section.querySelector("[role=status]").textContent = places.length
      ? `${start + 1}–${start + places.length} of ${fitting.length}`
      : "No example matches these filters.";
    const { cells, rows } = this.index;
    const views = places.map((at, n) => exampleView(cells, rows[at], details[n], this.address({ example: rows[at].id })));
    this.section.querySelector(".examples").replaceChildren(...views);
  }
}
