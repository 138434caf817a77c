"""Attribution results side by side, and what they say in sentences."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from routebench_dataset.charts import FRACTION, Chart, Series
from routebench_dataset.files import json_sha256
from routebench_dataset.labels import model_name, told_apart
from routebench_dataset.marks import marked, marks_of
from routebench_dataset.report.collect import Found, Results
from routebench_dataset.results.attribution import (
    BASELINE_NAMES,
    CEILING_NAMES,
    METRIC_HEADINGS,
    AttributionResult,
    MetricName,
    Summary,
)
from routebench_dataset.rules.wording import join_phrases
from routebench_dataset.tables import Cell, Number, Rows


@dataclass(frozen=True)
class AttributedSetup:
    label: str
    shared: AttributionResult
    """Any of its results, for the baselines and the ceilings, which they all share."""
    methods: dict[str, AttributionResult]


def attributed_setups(results: Results) -> list[AttributedSetup]:
    groups: dict[tuple[str | None, ...], list[Found[AttributionResult]]] = {}
    for found in results.attribution:
        run = found.result["run"]
        trained = (run["key"], run["model"].get("revision")) if run else ()
        place = *trained, found.result["benchmark"], *_shared_marks(found.result)
        groups.setdefault(place, []).append(found)
    firsts = [group[0].result for group in groups.values()]
    labels = told_apart(list(map(_named, firsts)), [marked("", _shared_marks(result)) for result in firsts])
    setups = [
        AttributedSetup(label, group[0].result, _methods(group))
        for label, group in zip(labels, groups.values(), strict=True)
    ]
    return sorted(setups, key=lambda setup: setup.label)


def _named(result: AttributionResult) -> tuple[str, dict[str, Any]]:
    """A run's key covers its rules and its settings, which the result does not hold."""
    settings = {**(result["ground_truth"] or {}), "planned": None, "benchmark": result["benchmark"]}
    if (run := result["run"]) is None:
        return f"{result['categories']} categories, {result['documents']:,} documents", settings
    name = f"{model_name(run['model']['name'])}, {run['name']}"
    return name, {**run["cell"], **settings, "key": run["key"], "commit": run["model"].get("revision")}


def _shared_marks(result: AttributionResult) -> list[str]:
    """Those of the run and of its ground truth, which hold for the baselines too."""
    return marks_of({"run": result["run"], "ground_truth": result["ground_truth"]})


def _methods(group: list[Found[AttributionResult]]) -> dict[str, AttributionResult]:
    """By name. BM25 has its row as a baseline already."""
    others = [found for found in group if not _is_bm25(found.result)]
    named = [
        (one.result["method"] or one.name, {"file": one.name, "result": json_sha256(one.result)})
        for one in others
    ]
    endings = [marked("", {*marks_of(result)} - {*_shared_marks(result)}) for _, result in others]
    return dict(sorted(zip(told_apart(named, endings), (found.result for found in others), strict=True)))


def _is_bm25(result: AttributionResult) -> bool:
    lead = result["lead_over"].get("bm25")
    return result["method"] == "bm25" and lead is not None and not any(lead[name] for name in METRIC_HEADINGS)


DIGITS = 2
COLUMNS = (
    "Run",
    "Method",
    *METRIC_HEADINGS.values(),
    *CEILING_NAMES.values(),
    "Twins’ recall",
    "Share right",
    "Recall when right",
)


def methods_table(setups: Sequence[AttributedSetup]) -> Rows:
    return COLUMNS, [[setup.label, *row] for setup in setups for row in _rows(setup)]


def method_number(summary: Summary | None, name: MetricName, baseline: str | None = None) -> Number | None:
    """A figure of the method or, if one is named, of a baseline beside it."""
    if summary is None:
        return None
    value, intervals = summary[name], summary["intervals"]
    if baseline:
        value, intervals = summary["baselines"][baseline][name], intervals["baselines"][baseline]
    return None if value is None else Number(value, DIGITS, intervals[name])


def ceiling_number(summary: Summary, name: Literal["ceiling", "ceiling_of_mean"]) -> Number | None:
    return None if (value := summary[name]) is None else Number(value, DIGITS, summary["intervals"][name])


def _rows(setup: AttributedSetup) -> Iterator[list[Cell]]:
    for label, result in setup.methods.items():
        yield [label, *_figures(result)]
    for baseline, label in BASELINE_NAMES.items():
        if baseline in setup.shared["baselines"]:
            yield [f"({label})", *_figures(setup.shared, baseline)]


def _figures(result: AttributionResult, baseline: str | None = None) -> Iterator[Cell]:
    yield from (method_number(result, name, baseline) for name in METRIC_HEADINGS)
    yield from (ceiling_number(result, name) for name in CEILING_NAMES)
    yield method_number(result["twins"], "recall", baseline)
    yield None if (right := result["queries_right"]) is None else Number(right / result["queries"], DIGITS)
    yield method_number(result["when_right"], "recall", baseline)


TITLES: dict[MetricName, str] = {"lds": "Predicting retraining", "recall": "Finding the own documents"}


def methods_charts(setups: Sequence[AttributedSetup]) -> Iterator[Chart]:
    for name, title in TITLES.items():
        series = [Series(setup.label, list(_points(setup, name))) for setup in setups]
        yield Chart(name, title, "Method", METRIC_HEADINGS[name], series, "dots", span=FRACTION)


def _points(setup: AttributedSetup, name: MetricName) -> Iterator[tuple[str, Number | None]]:
    yield from ((label, method_number(result, name)) for label, result in setup.methods.items())
    for key, label in BASELINE_NAMES.items():
        if key in setup.shared["baselines"]:
            yield f"({label})", method_number(setup.shared, name, key)
    if name == "lds":
        yield f"({CEILING_NAMES['ceiling_of_mean']})", ceiling_number(setup.shared, "ceiling_of_mean")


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


def beat_overlap(setup: AttributedSetup, name: MetricName) -> list[str]:
    """The methods whose lead over BM25 has its whole interval above 0."""
    return [label for label, result in setup.methods.items() if _side(_lead(result, name)) > 0]


def all_trail_overlap(setup: AttributedSetup, name: MetricName) -> bool:
    return all(_side(_lead(result, name)) < 0 for result in setup.methods.values())


def _against_overlap(setup: AttributedSetup) -> Iterator[str]:
    if "bm25" not in setup.shared["baselines"] or not setup.methods:
        return
    name: MetricName
    for name in ("recall", "lds"):
        if bm25 := method_number(setup.shared, name, "bm25"):
            chance = method_number(setup.shared, name, "random")
            yield f"BM25’s {METRIC_HEADINGS[name]} is {bm25}, where random scores get {chance}."
            yield _winners(setup, name)


def _winners(setup: AttributedSetup, name: MetricName) -> str:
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


def _lead(result: AttributionResult, name: MetricName, baseline: str = "bm25") -> Number:
    interval = result["intervals"]["lead_over"][baseline][name]
    return Number(result["lead_over"][baseline][name] or 0, DIGITS, interval)


def _side(number: Number) -> int:
    """1 if its whole interval is above 0, and -1 if it is below."""
    low, high = number.interval or (0, 0)
    return (low > 0) - (high < 0)
