
const PAGE_SIZE = 5;
const ERRORS = {
  no_parse: "no parse",
  cut: "cut",
  wrong_tool: "wrong tool",
  call_count: "wrong call count",
  missing_argument: "missing argument",
  extra_argument: "extra argument",
  wrong_argument: "wrong argument",
  bad_reply: "bad reply",
  wrong_answer: "wrong answer",
  no_prediction: "no prediction",
};

async function unpacked(base64) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function blameNote({ key, forced, wanted, fix }) {
  const causes = { true: `forced by the grammar. The model wanted ${wanted}`, false: "the model's own choice" };
  const cause = `: ${causes[forced] ?? "wrong"}`;
  return element("p", { class: "note", title: fix || null }, element("code", {}, key), cause);
}

function cellView([model, decoding], row, index, cell) {
  const error = row.errors[index];
  const outcome = error ? `✕ ${ERRORS[error]}` : `✓ ${row.referenced ? "right" : "valid"}`;
  const effect = decoding === "constrained" && row.effects[index];
  const facts = [row.taxes[index] !== null && `tax ${row.taxes[index].toFixed(2)}`, effect].filter(Boolean);
  return element(
    "div",
    { class: "cell" },
    element("h4", {}, element("span", {}, `${model}, ${decoding}`), element("span", { class: error ? "wrong" : "right" }, outcome)),
    cell.earlier?.length > 0 &&
      element("details", { class: "note" }, element("summary", {}, "Written before"), cell.earlier.map((text) => element("pre", {}, text))),
    shadedOutput(cell),
    facts.length > 0 && element("p", { class: "note" }, facts.join(" · ")),
    cell.problem && element("p", { class: "note" }, cell.problem),
    cell.fields.map(blameNote),
  );
}

function exampleView(cells, row, details) {
  const lines = (texts) => texts.map((text) => element("pre", {}, text));
  const request = details.messages.findLast(([role]) => role === "user")?.[1] ?? "";
  const reference = row.referenced ? details.reference.join("\n") || "no call" : "none";
  return element(
    "div",
    { class: "card example" },
    element("h3", {}, row.id),
    element("p", {}, request),
    element("p", { class: "note" }, "Reference: ", element("code", {}, reference)),
    element(
      "details",
      { class: "note" },
      element("summary", {}, "The conversation and its tools"),
      lines(details.messages.map(([role, text]) => `${role}: ${text}`)),
      lines(details.tools),
    ),
    element("div", { class: "cells" }, details.cells.map((cell, index) => cellView(cells[index], row, index, cell))),
  );
}

class Browser {
  constructor(article, index) {
    this.index = index;
    this.section = article.querySelector(".browser");
    this.form = this.section.querySelector("form");
    this.packed = article.querySelectorAll(".chunk");
    this.chunks = new Map();
    this.tools = [...new Set(index.rows.flatMap((row) => row.tools))].sort();
    this.offer("cell", index.cells.map((cell, at) => [at, cell.join(", ")]));
    this.offer("tool", [["", "any"], ...this.tools.map((tool, at) => [at, tool])]);
    this.offer("error", [["", "any"], ["right", "right"], ["wrong", "any error"], ...Object.entries(ERRORS)]);
    this.offer("effect", [["", "any effect"], ["rescued", "rescued it"], ["broken", "broke it"]]);
    this.offer("order", [["", "as in the file"], ["tax", "highest tax first"]]);
    this.form.elements.cell.value = index.cells.length - 1;
    this.form.addEventListener("input", () => this.filter());
    this.form.addEventListener("submit", (event) => event.preventDefault());
    this.button("previous").addEventListener("click", () => this.show(this.start - PAGE_SIZE));
    this.button("next").addEventListener("click", () => this.show(this.start + PAGE_SIZE));
    this.filter();
  }

  offer(name, options) {
    this.form.elements[name].append(...options.map(([value, text]) => element("option", { value }, text)));
  }

  button(name) {
    return this.section.querySelector(`button[name=${name}]`);
  }

  // What a click on a tool in a ranking does. Null for a tool that no example asks for.
  opener(tool, cell) {
    const at = this.tools.indexOf(tool);
    return at < 0 ? null : () => {
      this.form.reset();
      this.form.elements.cell.value = this.index.cells.findIndex(([m, d]) => m === cell[0] && d === cell[1]);
      this.form.elements.tool.value = at;
      this.filter();
      this.section.scrollIntoView();
    };
  }

  filter() {
    const { cell, tool, error, effect, order, search } = Object.fromEntries(new FormData(this.form));
    const { rows } = this.index;
    const hasOutcome = (kind) => ({ "": true, right: !kind, wrong: Boolean(kind) })[error] ?? kind === error;
    const fits = (row) =>
      (!tool || row.tools.includes(this.tools[tool])) &&
      hasOutcome(row.errors[cell]) &&
      (!effect || row.effects[cell] === effect) &&
      `${row.id} ${row.query}`.toLowerCase().includes(search.toLowerCase());
    this.places = [...rows.keys()].filter((at) => fits(rows[at]));
    if (order) this.places.sort((a, b) => rows[b].taxes[cell] - rows[a].taxes[cell]);
    this.show(0);
  }

  async details(at) {
    const number = Math.floor(at / this.index.chunk);
    if (!this.chunks.has(number)) this.chunks.set(number, unpacked(this.packed[number].textContent));
    return (await this.chunks.get(number))[at % this.index.chunk];
  }

  async show(start) {
    const places = (this.shown = this.places.slice(start, start + PAGE_SIZE));
    this.start = start;
    this.button("previous").disabled = start === 0;
    this.button("next").disabled = start + PAGE_SIZE >= this.places.length;
    const details = await Promise.all(places.map((at) => this.details(at)));
    if (places !== this.shown) return; // a later choice overtook this one
    const { cells, rows } = this.index;
    hideTip();
    this.section.querySelector("[role=status]").textContent = places.length
      ? `${start + 1}–${start + places.length} of ${this.places.length}`
      : "No example fits these filters.";
    const views = places.map((at, n) => exampleView(cells, rows[at], details[n]));
    this.section.querySelector(".examples").replaceChildren(...views);
  }
}
