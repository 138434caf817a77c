"""Attribution results as tables and charts: what the commands print, and methods side by side in a report."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from shlex import quote
from typing import TypeVar

from routebench_dataset.attribution.results import AttributeResult, CategoryEffects, RetrainResult
from routebench_dataset.charts import FRACTION, Chart, Series
from routebench_dataset.marks import marked, marks_of
from routebench_dataset.results.attribution import (
    BASELINE_NAMES,
    CEILINGS,
    JUDGED,
    METRICS,
    SHARE_RIGHT,
    AttributionResult,
    CeilingName,
    MetricName,
    Summary,
    beats_similarity,
)
from routebench_dataset.statistics import MIN_CATEGORIES
from routebench_dataset.tables import INTERVAL, Cell, Number, Printout, Rows, Table, number, with_interval

CEILINGS_EXPLAINED = " ".join(ceiling.meaning for ceiling in CEILINGS.values())
CHART_TITLES: dict[MetricName, str] = {"lds": "Predicting retraining", "recall": "Finding the own documents"}

Scores = TypeVar("Scores", bound=Summary)


@dataclass(frozen=True)
class AttributedSetup:
    """The methods that were scored on one run, against one ground truth."""

    label: str
    shared: AttributionResult
    """Any of its results, for the baselines and the ceilings, which they all share."""
    methods: dict[str, AttributionResult]


def method_score(summary: Summary | None, key: MetricName, baseline: str | None = None) -> Number | None:
    """A metric of the method or, if one is named, of a baseline beside it."""
    if summary is None:
        return None
    value, intervals = summary.get(key), summary["intervals"]
    if baseline:
        value, intervals = summary["baselines"][baseline].get(key), intervals["baselines"][baseline]
    return None if value is None else Number(value, METRICS[key].digits, intervals[key])


def ceiling_score(summary: Summary, key: CeilingName) -> Number | None:
    return (
        None
        if (value := summary[key]) is None
        else Number(value, CEILINGS[key].digits, summary["intervals"][key])
    )


def _rows(methods: Mapping[str, Scores], shared: Scores) -> Iterator[tuple[str, Scores, str | None]]:
    """The methods and then the baselines: a label, the result that holds its scores, and a baseline's key."""
    yield from ((label, result, None) for label, result in methods.items())
    yield from (
        (f"({name})", shared, key) for key, name in BASELINE_NAMES.items() if key in shared["baselines"]
    )


def attribution_tables(result: AttributionResult) -> Printout:
    """What `eval attribution` prints."""
    method, right = marked(result["method"] or "Scores", marks_of(result)), result["queries_right"]
    source = f"{result['run']['name']}, " if result["run"] else ""
    others = result.get("other_truths", [])
    for one in (result, *others):
        name = marked(result["method"] or "Scores", marks_of(one))
        yield _method_table(f"{source}{result['documents']:,} documents{share_kept(one)}", name, one)
        yield from _verdicts(one)
    if result["twins"] and result["twins"]["queries"] < result["queries"]:
        yield _method_table(f"Twins alone{share_kept(result)}", method, result["twins"])
    if result["when_right"] and right != result["queries"]:
        yield _method_table(f"Where the model is right{share_kept(result)}", method, result["when_right"])
    if result["categories"] < MIN_CATEGORIES:
        yield "There are too few categories for an interval, so no lead over a baseline is established."
    if right is None:
        yield "Which queries the model gets right is unknown: that takes the run's answers, or log-odds."
    else:
        yield f"The model is right on {right:,} of {result['queries']:,} queries. Guessing gets half."
    for one in (result, *others):
        if truth := one["ground_truth"]:
            subsets = f"{truth['subsets']:,}" + (f" of {truth['planned']:,}" if "planned" in truth else "")
            shipped = " That ground truth comes with the package." * truth.get("shipped", False)
            yield f"LDS is over {subsets} subsets × {truth['shuffles']} shuffles{share_kept(one)}.{shipped}"
    if result["ground_truth"]:
        yield CEILINGS_EXPLAINED
    else:
        yield "LDS needs ground truth: run `routebench retrain RUN`, and give --run RUN."
    yield from (f"Warning: {warning}" for warning in result["warnings"])


def share_kept(result: AttributionResult) -> str:
    """For a title. A method's rank can depend on it."""
    keep = truth.get("keep") if (truth := result["ground_truth"]) else None
    return f", keeping {keep:.0%}" if keep else ""


def _verdicts(result: AttributionResult) -> Iterator[str]:
    if not result["run"]:
        yield "There is no verdict without --run, whose base model's embeddings are the baseline to beat."
    for key in JUDGED:
        if (beats := beats_similarity(result, key)) is not None and result["run"]:
            verdict = "beats both word overlap and" if beats else "is not shown to beat both word overlap and"
            yield f"In {METRICS[key].name}, it {verdict} the untrained embeddings."


def _method_table(title: str, method: str, summary: Summary) -> Table:
    keys = [key for key in METRICS if summary.get(key) is not None]
    rows: list[list[Cell]] = [
        [label, *(method_score(summary, key, baseline) for key in keys)]
        for label, _, baseline in _rows({method: summary}, summary)
    ]
    for name, ceiling in CEILINGS.items():
        if score := ceiling_score(summary, name):
            rows.append([f"({ceiling.name})", *(score if key.startswith("lds") else "" for key in keys)])
    title = f"{title}: {summary['queries']:,} queries of {summary['categories']:,} categories"
    return Table(title, ["Method", *(METRICS[key].name for key in keys)], rows, intervals=True)


def methods_table(setups: Sequence[AttributedSetup]) -> Rows:
    """Every method and baseline of every run."""
    rows: list[list[Cell]] = [
        [
            setup.label,
            label,
            *(method_score(result, key, baseline) for key in METRICS),
            *(ceiling_score(result, key) for key in CEILINGS),
            method_score(result["twins"], "recall", baseline),
            None
            if (right := result["queries_right"]) is None
            else SHARE_RIGHT.cell(right / result["queries"]),
            method_score(result["when_right"], "recall", baseline),
        ]
        for setup in setups
        for label, result, baseline in _rows(setup.methods, setup.shared)
    ]
    names = [metric.name for metric in (*METRICS.values(), *CEILINGS.values())]
    return ["Run", "Method", *names, "Twins’ recall", SHARE_RIGHT.name, "Recall when right"], rows


def methods_charts(setups: Sequence[AttributedSetup]) -> Iterator[Chart]:
    for key, title in CHART_TITLES.items():
        series = [Series(setup.label, list(_points(setup, key))) for setup in setups]
        yield Chart(key, title, "Method", METRICS[key].name, series, "dots", span=FRACTION)


def _points(setup: AttributedSetup, key: MetricName) -> Iterator[tuple[str, Number | None]]:
    for label, result, baseline in _rows(setup.methods, setup.shared):
        yield label, method_score(result, key, baseline)
    if key == "lds":
        yield f"({CEILINGS['ceiling_of_mean'].name})", ceiling_score(setup.shared, "ceiling_of_mean")


def attribute_summary(result: AttributeResult, options: Mapping[str, object]) -> Printout:
    """What `attribute` prints. The next command needs some of the same `options`."""
    yield (
        f"Wrote {result['out']}: {result['method']} scores of {result['queries']:,} queries × "
        f"{result['documents']:,} documents, in {result['seconds']:.1f} s."
    )
    flag = "".join(
        f" --{name} {quote(str(options[name]))}" for name in ("data", "queries", "base") if name in options
    )
    yield f"Next: routebench eval attribution {quote(result['out'])} --run {quote(result['run'])}{flag}"


def retrain_tables(result: RetrainResult) -> Printout:
    """What `retrain` prints."""
    yield (
        f"{result['finished']:,} of {result['subsets']:,} subsets of {result['run']} are retrained, "
        f"{result['shuffles']} times each, in {result['file']}."
    )
    if jobs := result.get("submitted"):
        yield f"Submitted {', '.join(jobs)} for the rest."
    if effects := result.get("effects"):
        yield _effects_table(effects)
        share = effects["own_matters_most"]
        yield f"For {share:.0%} of the queries, no category matters more than their own."
    elif ceiling := CEILINGS["ceiling"].cell(result.get("ceiling")):
        if result["accuracy"] is not None:
            yield f"The retrained models answer {result['accuracy']:.0%} of the queries rightly."
        yield (
            f"Keeping {result['keep']:.0%} of the documents, the ceiling of LDS is {ceiling}: that is how "
            "well one retraining predicts another."
        )


def _effects_table(effects: CategoryEffects) -> Table:
    rows: list[list[Cell]] = [
        ["Nothing", number(effects["accuracy"], 2), number(effects["log_odds"]), "", ""]
    ]
    for name, effect in (
        ("The query's own category", effects["without_own"]),
        ("Its decoys", effects.get("without_decoys")),
        ("One with the same properties", effects["without_alike"]),
        ("Any other", effects["without_other"]),
    ):
        if effect:
            change = with_interval(Number(effect["change"], 1, effect["change_interval"]))
            rows.append([name, number(effect["accuracy"], 2), number(effect["log_odds"]), *change])
    return Table(
        "Retrained without a category", ["Left out", "Accuracy", "Log-odds", "Change", INTERVAL], rows
    )
