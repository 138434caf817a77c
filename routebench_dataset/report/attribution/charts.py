"""The attribution methods side by side."""

from collections.abc import Iterator, Sequence

from routebench_dataset.report.attribution.entries import AttributedSetup
from routebench_dataset.report.attribution.tables import ceiling_number, method_number
from routebench_dataset.report.chart import FRACTION, Chart, Series
from routebench_dataset.report.table import Number
from routebench_dataset.results.attribution import BASELINE_NAMES, CEILING_NAMES, FIGURE_HEADINGS, FigureName

TITLES: dict[FigureName, str] = {"lds": "Predicting retraining", "recall": "Finding the own documents"}


def methods_charts(setups: Sequence[AttributedSetup]) -> Iterator[Chart]:
    for name, title in TITLES.items():
        series = [Series(setup.label, list(_points(setup, name))) for setup in setups]
        yield Chart(name, title, "Method", FIGURE_HEADINGS[name], series, "dots", span=FRACTION)


def _points(setup: AttributedSetup, name: FigureName) -> Iterator[tuple[str, Number | None]]:
    yield from ((label, method_number(result, name)) for label, result in setup.methods.items())
    for key, label in BASELINE_NAMES.items():
        if key in setup.shared["baselines"]:
            yield f"({label})", method_number(setup.shared, name, key)
    if name == "lds":
        yield f"({CEILING_NAMES['ceiling_of_mean']})", ceiling_number(setup.shared, "ceiling_of_mean")
