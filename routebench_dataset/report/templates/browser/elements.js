// The page's data, and the elements that every view is built from.
"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

// Children that are strings become text nodes, so nothing in a corpus is ever read as HTML.
// An attribute that is a function is a listener. A child or an attribute that is false or missing is left out.
function fill(node, attributes, children) {
  const given = (value) => (value ?? false) !== false;
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (given(value)) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter(given));
  return node;
}

const make = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const put = (id, ...children) => byId(id).replaceChildren(fill(new DocumentFragment(), {}, children));
const bold = (text) => make("b", {}, text);
const paragraph = (...children) => make("p", {}, children);
const soft = (text, tag = "p") => make(tag, { class: "soft" }, text);

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const count = (n, one, many = `${one}s`) => `${n.toLocaleString("en")} ${n === 1 ? one : many}`;
const fixed = (value, digits) => (value === null ? "–" : value.toFixed(digits).replace(/^-(?=[0.]+$)/, ""));
const percent = (share) => `${Math.round(100 * share)}%`;

// Each row is its heading and then its cells.
function table(className, headings, rows) {
  const head = make("tr", {}, headings.map((heading) => make("th", { scope: "col" }, heading)));
  const body = rows.map(([first, ...others]) =>
    make("tr", {}, make("th", { scope: "row" }, first), others.map((cell) => make("td", {}, cell))),
  );
  return make("table", { class: className }, make("thead", {}, head), make("tbody", {}, body));
}

// A queue's name in its colour. Any other answer, such as a property, is marked without one.
function choice(text, more = "") {
  const place = data.queues.indexOf(text);
  return make("mark", { class: `${place < 0 ? "phrase" : `queue${place}`} ${more}` }, text);
}
