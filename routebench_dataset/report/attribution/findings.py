"""The two questions that the attribution table is for, answered in sentences from its intervals."""

from collections.abc import Iterator, Sequence

from routebench_dataset.report.attribution.entries import AttributedSetup
from routebench_dataset.report.attribution.tables import DIGITS, method_number
from routebench_dataset.report.table import Number
from routebench_dataset.results.attribution import FIGURE_HEADINGS, AttributionResult, FigureName
from routebench_dataset.rules.wording import join_phrases

OVERLAP = "Does any method beat word overlap?"
CAUSE = "Are a category’s own documents the ones that cause its answers?"
NO_INTERVAL = "There is too little data for an interval, which would tell"


def findings(setups: Sequence[AttributedSetup]) -> dict[str, list[str]]:
    """For each question, a paragraph on each run that can answer it."""
    answers = {
        question: [f"{setup.label}: {text}" for setup in setups if (text := " ".join(sentences(setup)))]
        for question, sentences in ((OVERLAP, _against_overlap), (CAUSE, _own_documents))
    }
    return {question: paragraphs for question, paragraphs in answers.items() if paragraphs}


def beat_overlap(setup: AttributedSetup, name: FigureName) -> list[str]:
    """The methods whose lead over BM25 has its whole interval above 0."""
    return [label for label, result in setup.methods.items() if _side(_lead(result, name)) > 0]


def all_trail_overlap(setup: AttributedSetup, name: FigureName) -> bool:
    return all(_side(_lead(result, name)) < 0 for result in setup.methods.values())


def _against_overlap(setup: AttributedSetup) -> Iterator[str]:
    if "bm25" not in setup.shared["baselines"] or not setup.methods:
        return
    name: FigureName
    for name in ("recall", "lds"):
        if bm25 := method_number(setup.shared, name, "bm25"):
            chance = method_number(setup.shared, name, "random")
            yield f"BM25’s {FIGURE_HEADINGS[name]} is {bm25}, where random scores get {chance}."
            yield _winners(setup, name)


def _winners(setup: AttributedSetup, name: FigureName) -> str:
    leads = {label: _lead(result, name) for label, result in setup.methods.items()}
    best = max(leads, key=lambda label: leads[label].value)
    if winners := beat_overlap(setup, name):
        verdict = f"It is beaten by {join_phrases(winners)}"
    elif all_trail_overlap(setup, name):
        verdict = "Every method does worse"
    elif leads[best].interval is None:
        verdict = f"{NO_INTERVAL} whether a method beats it"
    else:
        verdict = "No method clearly beats it"
    figure = method_number(setup.methods[best], name)
    return f"{verdict}. The best is {best} at {figure}, a difference of {leads[best].in_full()}."


def _own_documents(setup: AttributedSetup) -> Iterator[str]:
    result = setup.shared
    if "own_documents" not in result["baselines"] or not (
        own := method_number(result, "lds", "own_documents")
    ):
        return
    if own.interval is None:
        yield f"Counting those that a subset keeps gives an LDS of {own}. {NO_INTERVAL} whether they help."
        return
    verdict = {1: "Keeping them helps", 0: "Keeping them has no clear effect", -1: "Keeping them does harm"}
    yield f"{verdict[_side(own)]}: counting those that a subset keeps gives an LDS of {own.in_full()}."
    if (gap := result["own_documents_shortfall"]) is None:
        yield "There is no ceiling to read that against."
    elif _side(Number(result["ceiling"] or 0, DIGITS, result["intervals"]["ceiling"])) <= 0:
        yield "The retrainings do not clearly agree with one another, so they can show little."
    else:
        shortfall = Number(gap, DIGITS, result["intervals"]["own_documents_shortfall"])
        yield f"A perfect method would get about {Number(own.value + gap, DIGITS)}."
        # A count ties where the log-odds do not, which leaves a gap even if nothing else matters.
        ties = result.get("own_documents_ties") or 0
        if ties:
            yield f"Ties in the count can cost up to {Number(ties, DIGITS)}."
        yield f"The gap of {shortfall.in_full()} " + (
            "is left to differences among them, to other documents, and to effects that do not add up."
            if shortfall.interval and shortfall.interval[0] > ties
            else "is no clear evidence that anything else matters."
        )
    better = [label for label, one in setup.methods.items() if _side(_lead(one, "lds", "own_documents")) > 0]
    if better:
        yield f"Retraining is predicted better by {join_phrases(better)} than by that count."
    elif setup.methods:
        yield "No method clearly predicts retraining better than that count."


def _lead(result: AttributionResult, name: FigureName, baseline: str = "bm25") -> Number:
    interval = result["intervals"]["lead_over"][baseline][name]
    return Number(result["lead_over"][baseline][name] or 0, DIGITS, interval)


def _side(number: Number) -> int:
    """1 if its whole interval is above 0, and -1 if it is below."""
    low, high = number.interval or (0, 0)
    return (low > 0) - (high < 0)
