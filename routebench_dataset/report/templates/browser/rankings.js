// The documents that an attribution method ranks highest for each of a category's queries.

const documentsById = new Map(
  data.attribution && data.corpora[0].flatMap((docs, place) => docs.map((doc) => [doc.id, { doc, owner: data.categories[place] }])),
);

function recallTable() {
  const queries = Object.values(data.attribution.queries).flat();
  const meanRecall = (method) => {
    const recalls = queries.map((query) => query.rankings[method].recall).filter((recall) => recall !== null);
    return fixed(recalls.length ? sum(recalls) / recalls.length : null, 2);
  };
  const owners = data.corpora[0].filter((docs) => docs.length).length;
  const rows = data.attribution.methods.map((name, method) => [name, meanRecall(method), fixed(1 / owners, 2)]);
  return [
    table("scores", ["Method", "Recall", "Chance"], rows),
    soft(`This is the mean over ${count(queries.length, "query", "queries")}. Open a category to see each one’s best documents.`),
  ];
}

function kinship(owner, category) {
  if (owner === category) return make("span", { class: "right" }, "own category");
  if (owner.id === category.twin) return "twin";
  return owner.group && owner.group === category.group ? "same group" : soft("other category", "span");
}

function rankedView({ id, score, rank }, tied, category) {
  const { doc, owner } = documentsById.get(id);
  const cells = [`${tied ? "=" : ""}${rank}`, id, kinship(owner, category), score.toPrecision(3)];
  const summary = make("summary", {}, cells.map((cell) => make("span", {}, cell)));
  return make("details", { class: "ranked" }, summary, documentText(doc));
}

function queryView(query, method, category) {
  const { top, tiedBelow, recall } = query.rankings[method];
  const isTied = (one) => top.some((other) => other !== one && other.rank === one.rank) || (tiedBelow && one === top.at(-1));
  return make(
    "article",
    {},
    make("p", { class: "searched" }, withDeciding(query.prompt, category), " ", choice(query.answer)),
    paragraph(query.said && ["Model: ", saidView(query), " · "], `Recall: ${fixed(recall, 2)}`),
    top.map((one) => rankedView(one, isTied(one), category)),
    tiedBelow > 0 && soft(`The last score is shared by ${count(tiedBelow, "more document")}. Ties are listed by id.`),
  );
}

function rankingsView({ category }, state) {
  const { methods, queries } = data.attribution;
  const method = oneOf(methods, state.method);
  return [
    methods.length > 1 && switcher("method", "The method", methods.map((name) => [name, name]), method),
    paragraph(`Under each held-out question are the documents that ${method} ranks highest, with their scores. Open one to read it.`),
    make("div", { class: "columns" }, queries[category.id].map((query) => queryView(query, methods.indexOf(method), category))),
  ];
}
