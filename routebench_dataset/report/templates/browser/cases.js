// The sixteen ways in which an item can have or lack its four properties, and where the rule sends each.

// With the phrase that decides the queue in bold. Only a whole phrase counts: "has a lid" is not in "has a lid hinge".
function withDeciding(text, category) {
  for (const phrase of category.conditions) {
    const parts = text.split(phrase);
    const at = parts.findIndex((part, place) => place && /^([,.;]| and |$)/.test(part));
    if (at > 0) return [parts.slice(0, at).join(phrase), bold(phrase), parts.slice(at).join(phrase)];
  }
  return text;
}

const groupOf = (category) => data.categories.filter((other) => other.group === category.group);

function casesView({ category }) {
  const members = category.group ? [category, ...groupOf(category).filter((other) => other !== category)] : [category];
  const headings = ["The item", ...(category.group ? members.map((member) => member.id) : ["Queue"])];
  const cases = (title, key) => {
    const rows = category[key].map(({ text }, place) => [
      make("span", { class: "searched" }, withDeciding(text, category)),
      ...members.map((member) => choice(data.queues[member[key][place].queue])),
    ]);
    return make("div", {}, make("h4", {}, title), make("div", { class: "scroll" }, table("cases", headings, rows)));
  };
  return [
    paragraph("Documents show only the trained cases. To get the held-out ones right, a model needs the rule."),
    members.length > 1 && paragraph("The group’s other categories stand beside this one. Two go to each queue on every case."),
    make("div", { class: "columns" }, cases("Held-out cases", "heldOutCases"), cases("Trained cases", "trainCases")),
  ];
}
