
function setUp(article) {
  const index = JSON.parse(article.querySelector(".index").textContent);
  const browser = new Browser(article, index);
  const models = article.querySelector(".rankings .switch");
  models.append(...index.rankings.map(({ cell }) => element("button", {}, cell.join(", "))));
  switchBetween(models, index.rankings.length - 1, (chosen) => {
    const ranking = index.rankings[chosen];
    for (const place of article.querySelectorAll("[data-table]")) {
      const onTool = (tool) => browser.opener(tool, ranking.cell);
      place.replaceChildren(rankedTable(ranking[place.dataset.table], onTool));
    }
  });
}

const articles = [...document.querySelectorAll("article.data")];
const ready = new Set();

function showData(chosen) {
  articles.forEach((article, index) => (article.hidden = index !== chosen));
  if (!ready.has(chosen)) setUp(articles[chosen]);
  ready.add(chosen);
}

if (articles.length > 1) switchBetween(document.querySelector("header .switch"), 0, showData);
else showData(0);
