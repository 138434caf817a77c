"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const tabs = [...document.querySelectorAll("[role=tab]")];
const buttons = [...document.querySelectorAll("#grid button")];
let cell;

// Children that are strings become text nodes, so nothing in a corpus is ever read as HTML.
function make(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat());
  return node;
}

const soft = (text, tag = "p") => make(tag, { className: "soft" }, text);
const queue = (index, more = "") => make("mark", { className: `queue${index} ${more}` }, data.queues[index]);
const count = (n, one, many = `${one}s`) => `${n.toLocaleString("en")} ${n === 1 ? one : many}`;

function casesTable(title, cases, deciding) {
  const rows = cases.map(([phrases, outcome]) => {
    const cells = phrases.map((phrase, k) => make("td", {}, k === deciding ? make("b", {}, phrase) : phrase));
    return make("tr", {}, cells, make("td", {}, queue(outcome)));
  });
  const table = make("div", { className: "scroll" }, make("table", {}, rows));
  return make("div", {}, make("h3", {}, title), table);
}

function documentView(doc) {
  const lines = doc.lines.map((line, place) => {
    const outcome = doc.outcomes[place];
    if (place === doc.rule) return [make("b", {}, line), "\n"];
    if (outcome === null) return [line, "\n"];
    const before = line.slice(0, -data.queues[outcome].length - 1);
    return [before, queue(outcome, place > doc.rule ? "open-book" : ""), ".\n"];
  });
  return [soft(doc.id), make("pre", {}, lines.flat())];
}

function paraphrasesView(docs) {
  const first = docs.filter((doc, at) => docs.findIndex((d) => d.paraphrase === doc.paraphrase) === at);
  const items = first.map((doc) =>
    make("li", {}, doc.lines[doc.rule].replace(/^\S+ /, ""), " ", soft(doc.paraphrase ?? "fixed", "span")),
  );
  return [make("h3", {}, `${count(items.length, "paraphrase")} in this cell`), make("ol", {}, items)];
}

function categoryBody({ category, docs, found }) {
  const shown = found.length ? found : docs;
  const title = shown.length < docs.length ? `${shown.length} of ${docs.length} documents` : count(docs.length, "document");
  return make(
    "div",
    {},
    make("p", {}, make("b", {}, "Rule: "), category.rule),
    make("p", {}, make("b", {}, "Training nouns: "), category.trainNouns.join(", ")),
    make("p", {}, make("b", {}, "Held-out nouns: "), category.heldOutNouns.join(", ")),
    category.twin ? make("p", {}, make("b", {}, "Twin: "), `${category.twin}, with the same properties`) : [],
    make(
      "div",
      { className: "columns" },
      casesTable("Held-out cases", category.heldOutCases, category.deciding),
      casesTable("Trained cases", category.trainCases, category.deciding),
    ),
    paraphrasesView(docs),
    make("h3", {}, title),
    soft("Outcomes above the rule are coloured. Any below it could be read off the rule, and are outlined."),
    shown.flatMap(documentView),
  );
}

function categoryView(match) {
  const { category } = match;
  const nouns = soft(` ${category.trainNouns.join(", ")} · `, "span");
  const summary = make("summary", {}, make("b", {}, category.id), nouns, queue(0), ` if it ${category.condition}`);
  const details = make("details", { className: "category" }, summary);
  details.addEventListener("toggle", () => details.append(categoryBody(match)), { once: true });
  return details;
}

function showCategories() {
  const query = byId("search").value.trim().toLowerCase();
  const has = (texts) => texts.some((text) => text.toLowerCase().includes(query));
  const matches = data.categories
    .slice(0, cell.categories)
    .map((category, index) => {
      const docs = data.corpora[cell.corpus][index].filter((doc) => doc.index < cell.docs);
      return { category, docs, found: query ? docs.filter((doc) => has([doc.id, ...doc.lines])) : docs };
    })
    .filter(({ category: c, found }) => found.length || has([c.rule, ...c.trainNouns, ...c.heldOutNouns]));
  const documents = matches.reduce((sum, match) => sum + match.found.length, 0);
  const counts = `${count(matches.length, "category", "categories")} and ${count(documents, "document")}`;
  byId("count").textContent = query ? `Found in ${counts}.` : `${counts}.`;
  byId("categories").replaceChildren(...matches.map(categoryView));
}

function showCell(name) {
  cell = data.cells[name];
  for (const button of buttons) button.setAttribute("aria-pressed", button.value === name);
  byId("cell").textContent = name;
  showCategories();
}

function showTab(chosen) {
  for (const tab of tabs) {
    tab.setAttribute("aria-selected", tab === chosen);
    tab.tabIndex = tab === chosen ? 0 : -1;
    byId(tab.getAttribute("aria-controls")).hidden = tab !== chosen;
  }
  chosen.focus();
}

// The address names the cell, so that a link or a reload comes back to it.
function showLinkedCell() {
  const name = location.hash.slice(1);
  showCell(Object.hasOwn(data.cells, name) ? name : buttons.at(-1).value);
}

for (const [place, tab] of tabs.entries()) {
  tab.addEventListener("click", () => showTab(tab));
  tab.addEventListener("keydown", ({ key }) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (step) showTab(tabs.at((place + step) % tabs.length));
  });
}
for (const button of buttons) button.addEventListener("click", () => (location.hash = button.value));
byId("search").addEventListener("input", showCategories);
addEventListener("hashchange", showLinkedCell);
showLinkedCell();
