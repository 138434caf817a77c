"""Gathers a folder's attribution results by run, and says in sentences what they show."""

from collections.abc import Iterator, Sequence
from typing import Any

from routebench_dataset.attribution.tables import AttributedSetup, ceiling_score, method_score, methods_charts
from routebench_dataset.files import json_sha256
from routebench_dataset.labels import model_name, told_apart
from routebench_dataset.marks import interval_marks, marked, marks_of
from routebench_dataset.report.collect import Found, Results
from routebench_dataset.report.wording import (
    NOT_MEASURED,
    Answer,
    captioned,
    counted,
    some_names,
    spoken_range,
)
from routebench_dataset.results.attribution import METRICS, AttributionResult, MetricName
from routebench_dataset.rules.wording import join_phrases
from routebench_dataset.tables import Number

OVERLAP = "Does any method beat word overlap?"
CAUSE = "Are a category’s own documents the ones that cause its answers?"
NO_INTERVAL = "There is too little data for an interval, which would tell"
TASKS: dict[MetricName, str] = {
    "lds": "predicting what retraining does",
    "recall": "finding a category’s own documents",
}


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
    """Those of the run, of its ground truth and of the intervals, which hold for the baselines too."""
    return marks_of({"run": result["run"], "ground_truth": result["ground_truth"]}) + interval_marks(result)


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
    return result["method"] == "bm25" and lead is not None and not any(lead.values())


def attribution_answer(setups: Sequence[AttributedSetup]) -> Answer:
    """Can a method find the documents behind an answer better than word overlap does?"""
    if not setups:
        return Answer(NOT_MEASURED, "No attribution method has been scored.")
    clauses, evidence, wins, trails = [], [], set(), []
    untested = 0
    for name, task in TASKS.items():
        compared = [
            setup
            for setup in setups
            if setup.methods
            and "bm25" in setup.shared["baselines"]
            and method_score(setup.shared, name, "bm25")
        ]
        if not compared:
            continue
        winners = [_beat_overlap(setup, name) for setup in compared]
        wins |= set(map(bool, winners))
        names = list(dict.fromkeys(label for labels in winners for label in labels))
        where = f" on {sum(map(bool, winners))} of {counted(len(compared), 'run')}" * (len(compared) > 1)
        trails.append(all(_all_trail_overlap(setup, name) for setup in compared))
        if trails[-1]:
            clauses.append(f"At {task}, every method does worse than word overlap.")
        elif names:
            clauses.append(f"At {task}, word overlap is beaten{where} by {some_names(names)}.")
        elif not any(_has_interval(setup, name) for setup in compared):
            untested += 1
            clauses.append(f"At {task}, there is too little data for an interval, so nothing is settled.")
        else:
            clauses.append(f"At {task}, no method clearly beats word overlap.")
        evidence.append((f"{task.capitalize()}.", _best_and_baselines(compared, name)))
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


def _has_interval(setup: AttributedSetup, name: MetricName) -> bool:
    return any(result["intervals"]["lead_over"]["bm25"][name] for result in setup.methods.values())


def _best_and_baselines(setups: Sequence[AttributedSetup], name: MetricName) -> str:
    metric = METRICS[name]
    best = [max(result[name] or 0 for result in setup.methods.values()) for setup in setups]
    bm25, random = (
        [setup.shared["baselines"][key][name] or 0 for setup in setups] for key in ("bm25", "random")
    )
    return (
        f"The best method’s {metric.name} is {spoken_range(best, metric.digits)}"
        f"{', by run' * (len(setups) > 1)}. Word overlap (BM25) gets {spoken_range(bm25, metric.digits)}, "
        f"and random scores get {spoken_range(random, metric.digits)}."
    )


def findings(setups: Sequence[AttributedSetup]) -> dict[str, list[str]]:
    """For each question, a paragraph on each run that can answer it."""
    answers = {
        question: [f"{setup.label}: {text}" for setup in setups if (text := " ".join(sentences(setup)))]
        for question, sentences in ((OVERLAP, _against_overlap), (CAUSE, _own_documents))
    }
    return {question: paragraphs for question, paragraphs in answers.items() if paragraphs}


def _beat_overlap(setup: AttributedSetup, name: MetricName) -> list[str]:
    """The methods whose lead over BM25 has its whole interval above 0."""
    return [label for label, result in setup.methods.items() if _side(_lead(result, name)) > 0]


def _all_trail_overlap(setup: AttributedSetup, name: MetricName) -> bool:
    return all(_side(_lead(result, name)) < 0 for result in setup.methods.values())


def _against_overlap(setup: AttributedSetup) -> Iterator[str]:
    if "bm25" not in setup.shared["baselines"] or not setup.methods:
        return
    name: MetricName
    for name in ("recall", "lds"):
        if bm25 := method_score(setup.shared, name, "bm25"):
            chance = method_score(setup.shared, name, "random")
            yield f"BM25’s {METRICS[name].name} is {bm25}, where random scores get {chance}."
            yield _winners(setup, name)


def _winners(setup: AttributedSetup, name: MetricName) -> str:
    leads = {label: _lead(result, name) for label, result in setup.methods.items()}
    best = max(leads, key=lambda label: leads[label].value)
    if winners := _beat_overlap(setup, name):
        verdict = f"It is beaten by {join_phrases(winners)}"
    elif _all_trail_overlap(setup, name):
        verdict = "Every method does worse"
    elif leads[best].interval is None:
        verdict = f"{NO_INTERVAL} whether a method beats it"
    else:
        verdict = "No method clearly beats it"
    score = method_score(setup.methods[best], name)
    return f"{verdict}. The best is {best} at {score}, a difference of {leads[best].in_full()}."


def _own_documents(setup: AttributedSetup) -> Iterator[str]:
    result = setup.shared
    lds = method_score(result, "lds", "own_documents") if "own_documents" in result["baselines"] else None
    if lds is None:
        return
    if lds.interval is None:
        yield f"Counting those that a subset keeps gives an LDS of {lds}. {NO_INTERVAL} whether they help."
        return
    verdict = {1: "Keeping them helps", 0: "Keeping them has no clear effect", -1: "Keeping them does harm"}
    yield f"{verdict[_side(lds)]}: counting those that a subset keeps gives an LDS of {lds.in_full()}."
    if (gap := result["own_documents_shortfall"]) is None:
        yield "There is no ceiling to read that against."
    elif not (ceiling := ceiling_score(result, "ceiling")) or _side(ceiling) <= 0:
        yield "The retrainings do not clearly agree with one another, so they can show little."
    else:
        shortfall = Number(gap, lds.digits, result["intervals"]["own_documents_shortfall"])
        yield f"A perfect method would get about {Number(lds.value + gap, lds.digits)}."
        # A count ties where the log-odds do not, which leaves a gap even if nothing else matters.
        ties = result.get("own_documents_ties") or 0
        if ties:
            yield f"Ties in the count can cost up to {Number(ties, lds.digits)}."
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
    return Number(result["lead_over"][baseline][name] or 0, METRICS[name].digits, interval)


def _side(number: Number) -> int:
    """1 if its whole interval is above 0, and -1 if it is below."""
    low, high = number.interval or (0, 0)
    return (low > 0) - (high < 0)
