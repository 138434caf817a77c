"""One table of every attribution method on every run."""

from collections.abc import Iterator, Sequence
from typing import Literal

from routebench_dataset.report.attribution.entries import AttributedSetup
from routebench_dataset.report.table import Cell, Number, Rows
from routebench_dataset.results.attribution import (
    BASELINE_NAMES,
    CEILING_NAMES,
    FIGURE_HEADINGS,
    AttributionResult,
    FigureName,
    Summary,
)

DIGITS = 2
COLUMNS = (
    "Run",
    "Method",
    *FIGURE_HEADINGS.values(),
    *CEILING_NAMES.values(),
    "Twins’ recall",
    "Share right",
    "Recall when right",
)


def methods_table(setups: Sequence[AttributedSetup]) -> Rows:
    return COLUMNS, [[setup.label, *row] for setup in setups for row in _rows(setup)]


def method_number(summary: Summary | None, name: FigureName, baseline: str | None = None) -> Number | None:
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
    yield from (method_number(result, name, baseline) for name in FIGURE_HEADINGS)
    yield from (ceiling_number(result, name) for name in CEILING_NAMES)
    yield method_number(result["twins"], "recall", baseline)
    yield None if (right := result["queries_right"]) is None else Number(right / result["queries"], DIGITS)
    yield method_number(result["when_right"], "recall", baseline)
