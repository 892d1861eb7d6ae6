"use strict";

// Pages are built only through this, so text is never read as markup.
function fill(node, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) node.addEventListener(key.slice(2), value);
    else if (value !== null && value !== false) node.setAttribute(key, value);
  }
  node.append(...children.flat().filter((child) => child !== null && child !== false));
  return node;
}

function element(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

// One of the buttons in `holder` is pressed at a time.
function switchBetween(holder, first, onChoice) {
  const buttons = [...holder.children];
  const choose = (chosen) => {
    buttons.forEach((button, index) => button.setAttribute("aria-pressed", index === chosen));
    onChoice(chosen);
  };
  buttons.forEach((button, index) => button.addEventListener("click", () => button.ariaPressed === "true" || choose(index)));
  choose(first);
}

function visible(token) {
  return token.replaceAll(" ", "␣").replaceAll("\n", "↵").replaceAll("\t", "⇥") || "∅";
}

function percent(share) {
  if (share > 0 && share < 0.0005) return "<0.1%";
  return `${(100 * share).toFixed(1)}%`;
}

function formatZ(tax) {
  if (tax > 700) return "<1e-304";
  const z = Math.exp(-tax);
  return z < 0.001 ? z.toExponential(1) : z.toFixed(3);
}

function bar(share) {
  return element("span", { class: "bar" }, share > 0 && element("i", { style: `--share: ${share}` }));
}

// Shaded by the mass that the mask took away. `tax` is null where no mask applied.
function shadedToken(text, tax, overridden) {
  const style = tax === null ? null : `--lost: ${(1 - Math.exp(-tax)).toFixed(3)}`;
  const shown = text.replaceAll("\n", "↵\n") || "\u200a";
  return element("span", { class: overridden ? "token override" : "token", style }, shown);
}
