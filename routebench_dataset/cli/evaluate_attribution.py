"""`routebench eval attribution`"""

from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType
from rich.table import Table

import routebench_dataset
from routebench_dataset.cli.declared import options_of
from routebench_dataset.cli.output import Json, figure, interval_text, run, table
from routebench_dataset.marks import marked, marks_of
from routebench_dataset.results.attribution import (
    BASELINE_NAMES,
    CEILING_NAMES,
    CEILINGS_EXPLAINED,
    METRIC_HEADINGS,
    AttributionResult,
    Summary,
)


@options_of("attribution.evaluate:evaluate_attribution", "SCORES --run --data --config --rule-set")
def attribution(as_json: Json = False, **options: Any) -> None:
    """Score a data-attribution method: Recall@N, AUC, MRR and LDS, beside random and BM25."""
    run(lambda: routebench_dataset.evaluate_attribution(**options), _render, as_json)


def _render(result: AttributionResult) -> Iterator[RenderableType]:
    method, right = marked(result["method"] or "Scores", marks_of(result)), result["queries_right"]
    source = f"{result['run']['name']}, " if result["run"] else ""
    yield _table(f"{source}{result['documents']:,} documents", method, result)
    if result["twins"] and result["twins"]["queries"] < result["queries"]:
        yield _table("Twins alone", method, result["twins"])
    if result["when_right"] and right != result["queries"]:
        yield _table("Where the model is right", method, result["when_right"])
    if result["intervals"]["recall"] is None:
        yield "There are too few categories for an interval, so no lead over a baseline is established."
    if right is None:
        yield "Which queries the model gets right is unknown: that takes the run's answers, or log-odds."
    else:
        yield f"The model is right on {right:,} of {result['queries']:,} queries. Guessing gets half."
    if truth := result["ground_truth"]:
        subsets = f"{truth['subsets']:,}" + (f" of {truth['planned']:,}" if "planned" in truth else "")
        yield f"LDS is over {subsets} subsets × {truth['shuffles']} shuffles. {CEILINGS_EXPLAINED}"
    else:
        yield "LDS needs ground truth: run `routebench retrain RUN`, and give --run RUN."
    yield from (f"Warning: {warning}" for warning in result["warnings"])


def _table(title: str, method: str, summary: Summary) -> Table:
    """Each figure has its 95% interval beside it."""
    intervals = summary["intervals"]
    shown = [name for name in METRIC_HEADINGS if summary[name] is not None]
    rows = [[method, *(_cell(summary[name], intervals[name]) for name in shown)]]
    for baseline, figures in summary["baselines"].items():
        own = intervals["baselines"][baseline]
        rows.append([f"({BASELINE_NAMES[baseline]})", *(_cell(figures[name], own[name]) for name in shown)])
    for name, label in CEILING_NAMES.items():
        if summary[name] is not None:
            rows.append([f"({label})", *[""] * (len(shown) - 1), _cell(summary[name], intervals[name])])
    heading = f"{title}: {summary['queries']:,} queries of {summary['categories']:,} categories"
    return table(heading, ["Method", *(METRIC_HEADINGS[name] for name in shown)], rows)


def _cell(value: float | None, interval: list[float] | None) -> str:
    has_width = interval is not None and interval[0] != interval[1]
    return figure(value, 2) + f" ({interval_text(interval, 2)})" * has_width
