// The episodes tab: one regime at a time, and its episodes one by one.

function stepsView(regime, step) {
  const total = regime.episodes.length;
  const to = (place) => ({ episode: String(((place + total) % total) + 1) });
  const buttons = regime.episodes.map(({ winner }, place) => {
    const label = `Episode ${place + 1}, won by ${data.solvers[winner]}`;
    // Previous and Next serve the keyboard, which would otherwise have to pass every number.
    const attributes = { class: solverClass(winner), "aria-pressed": String(place === step), "aria-label": label, title: label, tabindex: -1 };
    return button(`episode-${place}`, to(place), attributes, String(place + 1));
  });
  return [
    soft(`These are its first ${total}, each underlined in the colour of the solver that wins it.`),
    make("div", { class: "switcher numbers" }, buttons),
    make("div", { class: "switcher" }, button("previous", to(step - 1), {}, "← Previous"), button("next", to(step + 1), {}, "Next →")),
  ];
}

// The query stands outside the part that scrolls, so it is always in sight.
function promptView(episode) {
  return [
    make("h4", {}, "What a model reads"),
    soft(`The prompt of ${episode.id}. The model must write the marked number.`),
    make("pre", { class: "examples", tabindex: 0, role: "region", "aria-label": "The prompt’s examples" }, episode.examples),
    make("pre", { class: "query" }, episode.query, make("mark", { class: "found" }, episode.completion)),
  ];
}

function showEpisodes(state) {
  const regime = data.regimes.find((one) => regimeKey(one) === state.regime) ?? data.regimes[0];
  const { route } = regime.scores;
  const firstWon = regime.episodes.findIndex(({ winner }) => data.solvers[winner] === route);
  const step = oneOf([...regime.episodes.keys()], state.episode - 1, Math.max(firstWon, 0));
  const episode = regime.episodes[step];
  const winner = data.solvers[episode.winner];
  put("regimes", regimesTable(regime));
  put("regime", `The ${regime.name} regime`);
  for (const about of document.querySelectorAll("[data-regime]")) about.hidden = about.dataset.regime !== regime.name;
  put("margin", marginSentence(regime), " A route is best on average, and need not win every episode.");
  put("wins", winsTable(regime));
  put("steps", stepsView(regime, step));
  put("outcome", bold(`Episode ${step + 1}.`), winner === route ? ` The route, ${route}, wins it.` : ` The route, ${route}, loses this one to ${winner}.`);
  put("episode", signsView(regime, step), answersView(regime, episode), promptView(episode));
}
