// A category's documents, and the ways in which they state its rule.

function documentText(doc) {
  const lines = doc.lines.map((line, place) => {
    const queue = data.queues[doc.outcomes[place]];
    if (place === doc.rule) return [bold(line), "\n"];
    if (queue === undefined) return [line, "\n"];
    return [line.slice(0, -queue.length - 1), choice(queue, doc.rule !== null && place > doc.rule ? "open-book" : ""), ".\n"];
  });
  return make("pre", { class: "searched" }, lines);
}

function documentsView({ docs, found }) {
  const shown = found.length ? found : docs;
  const below = shown.some((doc) => doc.rule !== null && doc.outcomes.slice(doc.rule).some((outcome) => outcome !== null));
  return [
    paragraph("A document lists worked cases, with their outcomes in colour. Where it states the rule, that is in bold."),
    below && paragraph("An outcome below the rule could be read off it, and is only outlined."),
    found.length < docs.length && soft(`The search matches ${found.length} of these ${count(docs.length, "document")}.`),
    shown.map((doc) => [make("p", { class: "soft searched" }, doc.id), documentText(doc)]),
  ];
}

function paraphrasesView({ docs }) {
  if (docs.every((doc) => doc.rule === null)) return paragraph("No document of this corpus states a rule.");
  const distinct = docs.filter((doc, at) => docs.findIndex((other) => other.paraphrase === doc.paraphrase) === at);
  const items = distinct.map((doc) =>
    make("li", { class: "searched" }, doc.lines[doc.rule].replace(/^\S+ /, ""), " ", soft(doc.paraphrase ?? "fixed", "span")),
  );
  return [paragraph(`This corpus states the rule in ${count(items.length, "way")}.`), make("ol", {}, items)];
}
