"""Does any attribution method beat word overlap?"""

from collections.abc import Sequence

from routebench_dataset.report.answers.answer import NOT_MEASURED, Answer, counted, some_names, spoken
from routebench_dataset.report.attribution.charts import methods_charts
from routebench_dataset.report.attribution.entries import AttributedSetup
from routebench_dataset.report.attribution.findings import all_trail_overlap, beat_overlap
from routebench_dataset.report.attribution.tables import DIGITS, method_number
from routebench_dataset.report.contents import captioned
from routebench_dataset.results.attribution import FIGURE_HEADINGS, FigureName

TESTS: dict[FigureName, str] = {
    "lds": "predicting what retraining does",
    "recall": "finding a category’s own documents",
}


def attribution_answer(setups: Sequence[AttributedSetup]) -> Answer:
    if not setups:
        return Answer(NOT_MEASURED, "No attribution method has been scored.")
    clauses, evidence, wins, trails = [], [], set(), []
    untested = 0
    for name, task in TESTS.items():
        compared = [
            setup
            for setup in setups
            if setup.methods
            and "bm25" in setup.shared["baselines"]
            and method_number(setup.shared, name, "bm25")
        ]
        if not compared:
            continue
        winners = [beat_overlap(setup, name) for setup in compared]
        wins |= set(map(bool, winners))
        names = list(dict.fromkeys(label for own in winners for label in own))
        where = f" on {sum(map(bool, winners))} of {counted(len(compared), 'run')}" * (len(compared) > 1)
        trails.append(all(all_trail_overlap(setup, name) for setup in compared))
        if trails[-1]:
            clauses.append(f"At {task}, every method does worse than word overlap.")
        elif names:
            clauses.append(f"At {task}, word overlap is beaten{where} by {some_names(names)}.")
        elif not any(_has_interval(setup, name) for setup in compared):
            untested += 1
            clauses.append(f"At {task}, there is too little data for an interval, so nothing is settled.")
        else:
            clauses.append(f"At {task}, no method clearly beats word overlap.")
        evidence.append((f"{task.capitalize()}.", _figures(compared, name)))
    chart = next(captioned("attribution", methods_charts(setups)), None)
    if not wins:
        return Answer(NOT_MEASURED, "No method has been scored beside word overlap (BM25).", chart=chart)
    if True in wins:
        headline = "In some comparisons." if False in wins else "Yes."
    elif untested == len(clauses):
        headline = "Too early to say."
    else:
        headline = "No." if all(trails) else "Not clearly."
    return Answer(headline, " ".join(clauses), evidence, chart)


def _has_interval(setup: AttributedSetup, name: FigureName) -> bool:
    return any(result["intervals"]["lead_over"]["bm25"][name] for result in setup.methods.values())


def _figures(setups: Sequence[AttributedSetup], name: FigureName) -> str:
    def span(values: Sequence[float]) -> str:
        return " to ".join(dict.fromkeys(spoken(end, DIGITS) for end in (min(values), max(values))))

    best = [max(result[name] or 0 for result in setup.methods.values()) for setup in setups]
    bm25, random = ([own.shared["baselines"][key][name] or 0 for own in setups] for key in ("bm25", "random"))
    return (
        f"The best method’s {FIGURE_HEADINGS[name]} is {span(best)}{', by run' * (len(setups) > 1)}. "
        f"Word overlap (BM25) gets {span(bm25)}, and random scores get {span(random)}."
    )
