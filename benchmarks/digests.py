"""The digests in docs/results, which hold each run's scores, and the tables and the chart made from them.

python -m benchmarks.digests [RECIPE]...

Each recipe's digest first takes the runs that have finished in runs/RECIPE.
"""

import json
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from routebench_dataset.charts import FRACTION, Chart, Series
from routebench_dataset.formats import RESULT_FILE
from routebench_dataset.locks import locked
from routebench_dataset.rules import default_rules
from routebench_dataset.scoring.selectivity import score_shortcuts
from routebench_dataset.sweeps.recipes import read_recipe
from routebench_dataset.tables import Number
from routebench_dataset.training.run import read_result

Run = dict[str, Any]

DOCS = Path(__file__).parents[1] / "docs"
DENSE_METRICS = {
    "NRMSE": ("pairwise_tiny", "nrmse"),
    "Gap closed": ("pairwise_tiny", "gap_closed"),
    "Within contrasts": ("pairwise_tiny", "gap_closed_within"),
    "Four-way gap closed": ("four_way_tiny", "gap_closed"),
    "Route F1": ("pairwise_tiny", "route_f1"),
    "Multi-query F1": ("pairwise_tiny", "route_f1_multi"),
    "Consistency": ("pairwise_tiny", "nuisance_consistency"),
    "Sensitivity": ("pairwise_tiny", "regime_sensitivity"),
}
DENSE_COLUMNS = ("Gap closed", "Within contrasts", "Four-way gap closed", "Route F1", "Consistency")
ATTRIBUTION_COLUMNS = {"recall": "Recall@5", "lds": "LDS"}


def read_digest(name: str) -> list[Run]:
    return list(map(json.loads, _digest_path(name).read_text(encoding="utf-8").splitlines()))


def write_digest(name: str, runs: Iterable[Run]) -> None:
    _digest_path(name).write_text("".join(json.dumps(run) + "\n" for run in runs), encoding="utf-8")


def update_digest(name: str, runs: Iterable[Run], order: Sequence[str]) -> None:
    """Add to what it holds, so that a long study can be run in parts."""
    with locked(Path("runs", f".{name}.lock")):
        held = {run["name"]: run for run in read_digest(name)} if _digest_path(name).exists() else {}
        held |= {run["name"]: held.get(run["name"], {}) | run for run in runs}
        write_digest(name, (held[one] for one in order if one in held))


def digest_sweep(recipe: str) -> None:
    digest = _digest_dense if recipe.startswith("dense") else digest_adapter
    folders = [Path("runs", recipe, run.name) for run in read_recipe(recipe).runs()]
    finished = [digest(read_result(folder)) for folder in folders if (folder / RESULT_FILE).is_file()]
    update_digest(recipe, finished, [folder.name for folder in folders])


def sweep_table(runs: Sequence[Run]) -> str:
    rows = [
        [str(categories), *(_mean_and_sd(cell, "direct") for cell in _group(line, "docs").values())]
        for (categories,), line in _group(runs, "categories").items()
    ]
    return _markdown(["Categories \\ documents", *(str(docs) for (docs,) in _group(runs, "docs"))], rows)


def ablation_table(runs: Sequence[Run]) -> str:
    rows = []
    for (layout, wording, rate), variant in _group(runs, "layout", "wording", "learning_rate").items():
        cells = _group(variant, "docs")
        selectivities = [_mean_and_sd(cell, "direct") for cell in cells.values()]
        perplexity = fmean(run["summary"]["perplexity_ratio"] for run in cells[20,])
        rows.append([f"`{layout}`", wording, f"{rate:g}", *selectivities, f"{perplexity:.3f}"])
    sizes = [f"Selectivity, {docs}" for (docs,) in _group(runs, "docs")]
    return _markdown(["Layout", "Wording", "Rate", *sizes, "Perplexity, 20"], rows)


def crossed_table(runs: Sequence[Run]) -> str:
    rows = [
        [
            str(docs),
            *(_mean_and_sd(cell, "selectivity_directed") for cell in _group(line, "categories").values()),
        ]
        for (docs,), line in _group(runs, "docs").items()
    ]
    counts = [str(categories) for (categories,) in _group(runs, "categories")]
    return _markdown(["Documents \\ categories", *counts], rows)


def dense_table(runs: Sequence[Run]) -> str:
    """The sizes, smallest first, and then the ablations."""

    def order(run: Run) -> tuple[bool, int]:
        return run["cell"]["group"] != "main", run["trained_parameters"]

    rows = [
        [f"`{size if group == 'main' else group}`", *(_mean_and_sd(cell, name, 1) for name in DENSE_COLUMNS)]
        for (group, size), cell in _group(sorted(runs, key=order), "group", "size").items()
    ]
    return _markdown(["Size or ablation", *DENSE_COLUMNS], rows)


def attribution_table(runs: Sequence[Run]) -> str:
    columns = [(run, metric) for run in runs for metric in ATTRIBUTION_COLUMNS]

    def cell(scores: dict[str, float], metric: str) -> str:
        return f"{scores[metric]:z.2f}" if metric in scores else ""

    rows = [
        [method, *(cell(run["rows"][method], metric) for run, metric in columns)]
        for method in runs[0]["rows"]
    ]
    headings = [f"{ATTRIBUTION_COLUMNS[metric]}, {run['rule_set']}" for run, metric in columns]
    return _markdown(["Method", *headings], rows)


TABLES: dict[str, Callable[[Sequence[Run]], str]] = {
    "pocket": sweep_table,
    "pocket-ablations": ablation_table,
    "pocket-crossed": crossed_table,
    "dense-laptop": dense_table,
    "attribution": attribution_table,
}


def sweep_chart(runs: Sequence[Run]) -> Chart:
    def point(cell: Sequence[Run]) -> Number:
        values = [run["summary"]["direct"] for run in cell]
        return Number(fmean(values), 2, sd=stdev(values))

    series = [
        Series(f"{count} categories", [(docs, point(cell)) for (docs,), cell in _group(line, "docs").items()])
        for (count,), line in _group(runs, "categories").items()
    ]
    title = "84 adapters on builtin:pocket. The dashed line is a look-up table of the cases seen"
    look_up = score_shortcuts(default_rules())["nearest_case"]["selectivity"]
    axes = "Documents a category", "Selectivity (direct)"
    return Chart("pocket-sweep", title, *axes, series, level=look_up, span=FRACTION)


def _digest_path(name: str) -> Path:
    return DOCS / "results" / f"{name}.jsonl"


def digest_adapter(result: Any) -> Run:
    scores = result["scores"]
    summary = result["summary"] | {"twins": scores["direct"]["twins"]["selectivity"]}
    if "gold_reversed" in scores:  # its selectivity is as high for the trained rule as for the stated one
        summary["gold_reversed_accuracy"] = scores["gold_reversed"]["accuracy"]
    if "rule_set" in result["cell"]:  # on the crossed rules, plain selectivity can rise without the noun
        summary |= {name: scores["direct"][name] for name in ("accuracy", "selectivity_directed")}
    kept = {key: result[key] for key in ("name", "key", "cell", "seed", "steps", "exposures", "perplexity")}
    kept |= {"interval": scores["direct"]["intervals"]["selectivity"], "reading": scores["reading"]}
    return kept | {"summary": {name: round(value, 4) for name, value in summary.items()}}


def _digest_dense(result: Any) -> Run:
    routing = result["routing"]
    summary = {name: round(routing[config][key], 4) for name, (config, key) in DENSE_METRICS.items()}
    variants = routing["pairwise_tiny"]["others"]["nuisance_tiny/test"]["per_variant"]
    surfaces = {
        name: [round(scores["nrmse"], 4), scores.get("nuisance_consistency")]
        for name, scores in variants.items()
    }
    kept = {key: result[key] for key in ("name", "key", "cell", "seed", "trained_parameters", "seconds")}
    return kept | {"summary": summary, "surfaces": surfaces}


def _group(runs: Sequence[Run], *axes: str) -> dict[tuple[Any, ...], list[Run]]:
    """The runs at each value of some axes, in their given order."""
    groups: dict[tuple[Any, ...], list[Run]] = {}
    for run in runs:
        groups.setdefault(tuple(run["cell"][axis] for axis in axes), []).append(run)
    return groups


def _mean_and_sd(runs: Sequence[Run], metric: str, digits: int = 2) -> str:
    values = [run["summary"][metric] for run in runs]
    return f"{fmean(values):z.{digits}f}" + (f" ± {stdev(values):.{digits}f}" if len(values) > 1 else "")


def _markdown(headings: list[str], rows: Iterable[list[str]]) -> str:
    lines = [re.sub(r"(?<= )-(?=\d)", "−", f"| {' | '.join(row)} |") for row in (headings, *rows)]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])


if __name__ == "__main__":
    for recipe in sys.argv[1:]:
        digest_sweep(recipe)
    chart = sweep_chart(read_digest("pocket"))
    (DOCS / "figures" / "pocket-sweep.svg").write_text(chart.svg(), encoding="utf-8")
    print(*(table(read_digest(name)) for name, table in TABLES.items()), sep="\n\n")
