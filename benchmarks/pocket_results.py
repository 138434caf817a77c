"""The pocket model's tables and figure in docs/results.md, from the digests in docs/results.

python -m benchmarks.pocket_results
"""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from routebench_dataset.charts import FRACTION, Chart, Series
from routebench_dataset.rules import default_rules
from routebench_dataset.scoring.selectivity import score_shortcuts
from routebench_dataset.tables import Number

DOCS = Path(__file__).parents[1] / "docs"
FIGURE = DOCS / "figures" / "pocket-sweep.svg"
SWEEP_COLUMNS = {
    "direct": "`direct`",
    "direct_held_out": "Held out",
    "twins": "Twins",
    "cloze": "`cloze`",
    "gold": "`gold`",
    "gold_reversed_accuracy": "Reversed",
    "self": "`self`",
    "retrieval_property": "Property",
    "retrieval_rule": "Rule",
    "perplexity_ratio": "Perplexity ÷ base",
}
CROSSED_COLUMNS = {
    "accuracy": "`accuracy`",
    "selectivity_directed": "`selectivity_directed`",
    "direct": "`selectivity`",
    "cloze": "`cloze`",
    "gold": "`gold`",
    "retrieval_rule": "`retrieval_rule`",
}

Run = dict[str, Any]


def digest_path(recipe: str) -> Path:
    return DOCS / "results" / f"{recipe}.jsonl"


def read_digest(recipe: str) -> list[Run]:
    return list(map(json.loads, digest_path(recipe).read_text(encoding="utf-8").splitlines()))


def sweep_chart(runs: Sequence[Run]) -> Chart:
    lines = _by(runs, "categories")
    series = [
        Series(
            f"{count} categories",
            [(docs, _mean(own, "direct")) for (docs,), own in _by(line, "docs").items()],
        )
        for (count,), line in lines.items()
    ]
    title = "84 adapters on builtin:pocket. The dashed line is a look-up table of the cases seen"
    look_up = score_shortcuts(default_rules())["nearest_case"]["selectivity"]
    axes = "Documents a category", "Selectivity (direct)"
    return Chart("pocket-sweep", title, *axes, series, level=look_up, span=FRACTION)


def sweep_table(runs: Sequence[Run]) -> str:
    rows = [
        [*map(str, cell), f"{own[0]['exposures']:.2g}", str(_mean(own, "direct"))]
        + [f"{_mean(own, name).value:.2f}" for name in list(SWEEP_COLUMNS)[1:]]
        for cell, own in _by(runs, "categories", "docs").items()
    ]
    return markdown(["Categories", "Documents", "Exposures", *SWEEP_COLUMNS.values()], rows)


def ablation_table(runs: Sequence[Run]) -> str:
    rows = []
    for (layout, wording, rate), variant in _by(runs, "layout", "wording", "learning_rate").items():
        cells = _by(variant, "docs").values()
        rows.append([f"`{layout}`", wording, f"{rate:g}", *(str(_mean(own, "direct")) for own in cells)])
        rows[-1] += [f"{_mean(own, 'perplexity_ratio').value:.3f}" for own in cells]
    headings = [f"{name}, {docs}" for name in ("`direct`", "Perplexity") for (docs,) in _by(runs, "docs")]
    return markdown(["Layout", "Wording", "Rate", *headings], rows)


def crossed_table(runs: Sequence[Run]) -> str:
    rows = [
        [*map(str, cell), f"{own[0]['exposures']:.2g}", *(str(_mean(own, name)) for name in CROSSED_COLUMNS)]
        for cell, own in _by(runs, "categories", "docs").items()
    ]
    return markdown(["Categories", "Documents", "Exposures", *CROSSED_COLUMNS.values()], rows)


def _by(runs: Sequence[Run], *axes: str) -> dict[tuple[Any, ...], list[Run]]:
    """The runs at each value of some axes, in the order of the recipe."""
    groups: dict[tuple[Any, ...], list[Run]] = {}
    for run in runs:
        groups.setdefault(tuple(run["cell"][axis] for axis in axes), []).append(run)
    return groups


def _mean(runs: Sequence[Run], figure: str) -> Number:
    values = [run["summary"][figure] for run in runs]
    return Number(fmean(values), 2, sd=stdev(values))


def markdown(headings: list[str], rows: Iterable[list[str]]) -> str:
    lines = [re.sub(r"(?<=[ (])-(?=\d)", "−", f"| {' | '.join(row)} |") for row in (headings, *rows)]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])


if __name__ == "__main__":
    FIGURE.write_text(sweep_chart(read_digest("pocket")).svg(), encoding="utf-8")
    tables = {"pocket": sweep_table, "pocket-ablations": ablation_table, "pocket-crossed": crossed_table}
    print(*(table(read_digest(recipe)) for recipe, table in tables.items()), sep="\n\n")
