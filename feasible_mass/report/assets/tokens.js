
const tip = document.getElementById("tip");

function candidate(text, p, allowed, taken) {
  const kind = ["candidate", allowed ? "" : "forbidden", taken ? "taken" : ""].join(" ");
  const mark = allowed ? (taken ? "● taken" : "") : "✕ forbidden";
  const cells = [element("span", {}, percent(p)), element("span", {}, mark)];
  return element("div", { class: kind }, element("code", {}, visible(text)), bar(p), cells);
}

function candidatesAt(cell, step) {
  if (!cell.top) return [element("p", { class: "note" }, "This run did not store the most probable tokens.")];
  const k = cell.top.length / cell.tokens.length;
  const places = Array.from({ length: k }, (_, rank) => step * k + rank);
  const isAllowed = (at) => !cell.top_allowed || cell.top_allowed[at] === 1;
  const taken = places[cell.taken[step]];
  const rows = places.map((at) =>
    candidate(cell.top[at], Math.exp(cell.top_log_p[at]), isAllowed(at), at === taken),
  );
  if (taken === undefined && cell.p) rows.push(candidate(cell.tokens[step], cell.p[step], true, true));
  return rows;
}

function hideTip() {
  document.querySelector(".pointed")?.classList.remove("pointed");
  tip.hidden = true;
}

function showTip(cell, step, span) {
  hideTip();
  span.classList.add("pointed");
  const tax = cell.tax?.[step];
  const measure = tax === undefined ? "no grammar" : `Z = ${formatZ(tax)}, tax ${tax.toFixed(2)}`;
  const heading = element("p", {}, element("b", {}, `Step ${step + 1}: `), measure);
  tip.replaceChildren(heading, ...candidatesAt(cell, step));
  tip.hidden = false;
  const box = span.getBoundingClientRect();
  const left = Math.min(box.left, document.documentElement.clientWidth - tip.offsetWidth - 8);
  const fitsBelow = box.bottom + tip.offsetHeight + 8 < innerHeight;
  tip.style.left = `${scrollX + Math.max(left, 4)}px`;
  tip.style.top = `${scrollY + (fitsBelow ? box.bottom + 6 : box.top - tip.offsetHeight - 6)}px`;
}

// An output is one stop for the tab key, and the arrow keys move along it.
function tokenStrip(cell, texts) {
  const overrides = new Set(cell.overrides);
  const spans = texts.map((text, step) => shadedToken(text, cell.tax?.[step] ?? null, overrides.has(step)));
  let current = 0;
  const point = (step) => {
    current = Math.min(Math.max(step, 0), spans.length - 1);
    showTip(cell, current, spans[current]);
  };
  const onkeydown = (event) => {
    const moves = { ArrowLeft: current - 1, ArrowRight: current + 1, Home: 0, End: spans.length - 1 };
    if (event.key === "Escape") hideTip();
    if (!(event.key in moves)) return;
    event.preventDefault();
    spans[moves[event.key]]?.scrollIntoView({ block: "nearest" });
    point(moves[event.key]);
  };
  const onpointerover = (event) => spans.includes(event.target) && point(spans.indexOf(event.target));
  const events = { onkeydown, onpointerover, onfocus: () => point(current), onblur: hideTip, onmouseleave: hideTip };
  return element("pre", { class: "output", tabindex: 0, "aria-describedby": "tip", ...events }, spans);
}

// Without the tokens' text, Z is shown as a row of blocks below the output.
function shadedOutput(cell) {
  if (cell.tokens?.length) return [tokenStrip(cell, cell.tokens)];
  const text = element("pre", { class: "output" }, cell.text);
  return cell.tax?.length ? [text, tokenStrip(cell, cell.tax.map(() => "·"))] : [text];
}
