
const FIRST_ROWS = 10;

// A table that sorts by any of its figures. Its first column names a tool.
function rankedTable({ header, rows, label_columns: labels }, onRow, ifEmpty) {
  const holder = element("div");
  let column = Math.max(header.indexOf("Errors"), labels);
  let shown = FIRST_ROWS;
  const kind = (index) => (index < labels ? null : "number");
  const figure = (row) => Number(row[column]) || 0;
  const title = (text, index) => {
    const sort = () => {
      column = index;
      draw();
      holder.querySelector("[aria-sort] button").focus();
    };
    const attributes = { class: kind(index), "aria-sort": index === column && "descending" };
    return element("th", attributes, index < labels ? text : element("button", { onclick: sort }, text));
  };
  const cell = (text, index, row) => {
    const onclick = index === 0 && onRow(row);
    return element("td", { class: kind(index), "data-label": header[index] }, onclick ? element("button", { onclick }, text) : text);
  };
  const showMore = () => {
    const first = shown;
    shown *= 5;
    draw();
    const row = holder.querySelectorAll("tbody tr")[first];
    row.tabIndex = -1;
    row.focus();
  };
  function draw() {
    const ranked = [...rows].sort((a, b) => figure(b) - figure(a)).slice(0, shown);
    const table = element(
      "table",
      {},
      element("thead", {}, element("tr", {}, header.map(title))),
      element("tbody", {}, ranked.map((row) => element("tr", {}, row.map(cell)))),
    );
    holder.replaceChildren(element("div", { class: "scroll" }, table));
    if (rows.length > shown) {
      holder.append(element("button", { onclick: showMore }, `Show more of the ${rows.length} rows`));
    }
  }
  if (!rows.length) return element("p", { class: "note" }, ifEmpty);
  draw();
  return holder;
}
