const UNTRACED = "Not known: these outputs do not record where the grammar overrode the model.";

function setUp(article) {
  const index = JSON.parse(article.querySelector(".index").textContent);
  const browser = new Browser(article, index);
  for (const place of article.querySelectorAll(".links")) place.append(...browser.links());
  const models = article.querySelector(".rankings .switch");
  models.append(...index.rankings.map(({ cell }) => element("button", {}, cell.join(", "))));
  switchBetween(models, index.rankings.length - 1, (chosen) => {
    const ranking = index.rankings[chosen];
    for (const place of article.querySelectorAll("[data-table]")) {
      const name = place.dataset.table;
      const onRow = ([tool, key]) => browser.opener(ranking.cell, tool, name === "tools" ? null : key);
      const ifEmpty = name !== "forced" ? "There are none." : ranking.untraced ? UNTRACED : "No wrong field was forced.";
      place.replaceChildren(rankedTable(ranking[name], onRow, ifEmpty));
    }
  });
  return browser;
}

// The address holds the data file, the filters and the example, so links, reloads and Back work.
const articles = [...document.querySelectorAll("article.data")];
const buttons = [...document.querySelectorAll("header .switch button")];
const browsers = [];

function followAddress() {
  const state = new URLSearchParams(location.hash.slice(1));
  const chosen = Math.max(0, articles.findIndex(({ dataset }) => dataset.name === state.get("data")));
  articles.forEach((article, at) => (article.hidden = at !== chosen));
  buttons.forEach((button, at) => button.setAttribute("aria-pressed", at === chosen));
  (browsers[chosen] ??= setUp(articles[chosen])).restore(state);
}

buttons.forEach((button, at) =>
  button.addEventListener("click", () => (location.hash = new URLSearchParams({ data: articles[at].dataset.name }))),
);
addEventListener("hashchange", followAddress);
followAddress();
