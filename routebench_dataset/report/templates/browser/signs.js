// What sets a regime apart: a plot of one episode, beside that of a rival regime which draws x alike.

const SIGNS = [
  {
    route: "lasso",
    question: "How many inputs count?",
    reading: "Each bar is the weight that the lasso gives an input. In a sparse episode, few stand out.",
    typical: ({ weights }) => `the largest weight is ${percent(weights)} of all`,
    values: (episode) => episode.weights,
    plot: (episode, axes) => barPlot(episode.weights, { ...axes, xLabel: "input", yLabel: "weight" }),
  },
  {
    route: "huber",
    question: "Are some examples far off?",
    reading: "Each bar is how far an example’s y lies from Huber’s fit. A long one is an outlier.",
    typical: ({ residuals }) => `the longest bar is ${fixed(residuals, 2)}`,
    values: (episode) => episode.residuals,
    plot: (episode, axes) => barPlot(episode.residuals, { ...axes, xLabel: "example", yLabel: "y less the fit" }),
  },
  {
    route: "knn",
    question: "Does one weighted sum fit all the examples?",
    reading: "Each dot is an example, which ridge predicts from all the others. If one sum fits, the dots follow the diagonal.",
    typical: ({ linear }) => `a dot is off by ${fixed(linear, 2)}`,
    values: (episode) => [...episode.y, ...episode.linear],
    plot: (episode, axes) => scatterPlot(episode.y, episode.linear, { ...axes, xLabel: "y", yLabel: "predicted y" }),
  },
];

const signOf = (regime) => SIGNS.find((sign) => sign.route === regime.scores.route);

// Ridge's regimes are known by what they lack, so each rival's sign is shown. Any other regime is set against ridge's.
function comparisons(regime) {
  const rivals = data.regimes.filter((other) => other !== regime && other.contrast === regime.contrast);
  const plain = rivals.filter((rival) => !signOf(rival));
  if (signOf(regime)) return [[signOf(regime), plain.length ? plain : rivals]];
  // A regime that a user added may show in any of the signs.
  return plain.length ? SIGNS.map((sign) => [sign, rivals]) : rivals.map((rival) => [signOf(rival), [rival]]);
}

function signView(sign, regimes, step) {
  const reach = reachOf(regimes.map((one) => sign.values(one.episodes[step])));
  const figures = regimes.map((one, place) =>
    figure(
      place ? "rival" : "own",
      sign.plot(one.episodes[step], { reach, description: `${sign.question} Episode ${step + 1} of ${one.name}.` }),
      bold(one.name),
      place > 0 && ", for comparison",
      soft(`In the median episode, ${sign.typical(one.typical)}.`, "div"),
    ),
  );
  return [make("h4", {}, sign.question), paragraph(sign.reading), make("div", { class: "plots signs" }, figures)];
}

function signsView(regime, step) {
  const reached = (one) => step < one.episodes.length;
  return comparisons(regime).map(([sign, rivals]) => signView(sign, [regime, ...rivals.filter(reached)], step));
}
