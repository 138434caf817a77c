"""The digests in docs/results, which hold each run's scores, and the tables and the charts made from them.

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
STUDY_COLUMNS = {
    "`direct`": "direct",
    "`cloze`": "cloze",
    "Accuracy, seen": "direct_accuracy_seen",
    "Accuracy, held out": "direct_accuracy",
    "Perplexity ÷ base": "perplexity_ratio",
}
PYTHIA_COLUMNS = STUDY_COLUMNS | {"`direct` on twins": "twins"}


def read_digest(name: str) -> list[Run]:
    return list(map(json.loads, _digest_path(name).read_text(encoding="utf-8").splitlines()))


def update_digest(name: str, runs: Iterable[Run], order: Sequence[str]) -> None:
    """Add to what it holds, so that a long study can be run in parts."""
    with locked(Path("runs", f".{name}.lock")):
        held = {run["name"]: run for run in read_digest(name)} if _digest_path(name).exists() else {}
        held |= {run["name"]: held.get(run["name"], {}) | run for run in runs}
        lines = (json.dumps(held[one]) + "\n" for one in order if one in held)
        _digest_path(name).write_text("".join(lines), encoding="utf-8")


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


def attribution_table(runs: Sequence[Run], names: Sequence[str]) -> str:
    """Recall on each of those runs, and LDS on the last. A star marks a method that beats similarity."""

    def starred(text: str, beats: bool | None) -> str:
        return text + "\\*" * bool(beats)

    def recall(row: Run | None) -> str:
        return starred(f"{row['recall']:.2f}", row["beats_similarity"]) if row else ""

    runs = [run for run in runs if run["name"] in names]
    shares, ceilings = sorted(runs[-1]["ceilings"]), runs[-1]["ceilings"]
    rows = [
        [
            f"`{method}`",
            *(recall(run["rows"].get(method)) for run in runs),
            *(
                starred(f"{lds:z.2f}, {sparse:z.2f}", beats)
                for lds, sparse, beats in map(row["lds"].get, shares)
            ),
        ]
        for method, row in runs[-1]["rows"].items()
    ]
    rows.append(["Ceiling of the mean", *[""] * len(runs), *(f"{ceilings[share]:.2f}" for share in shares)])
    recalls = (f"Recall, {run['name'].rpartition('-')[2]}" for run in runs)
    return _markdown(["Method", *recalls, *(f"LDS, keeping {share}" for share in shares)], rows)


def attribution_tables(runs: Sequence[Run]) -> str:
    """The pocket model's and then Pythia's, each under its title."""
    groups = {"The pocket model": ("default", "crossed", "pocket-decoys"), "Pythia-14m": ("pythia-decoys",)}
    return "\n\n".join(f"**{title}**\n\n{attribution_table(runs, names)}" for title, names in groups.items())


def pythia_table(runs: Sequence[Run]) -> str:
    rows = [
        [
            f"{categories} × {docs}",
            str(len(cell)),
            *(_mean_and_sd(cell, key) for key in PYTHIA_COLUMNS.values()),
        ]
        for (categories, docs), cell in _group(runs, "categories", "docs").items()
    ]
    return _markdown(["Cell", "Seeds", *PYTHIA_COLUMNS], rows)


def study_table(runs: Sequence[Run]) -> str:
    """Beside the sweep's run of the same cell and seed."""
    recipe = [run | {"name": "The recipe"} for run in read_digest("pythia") if run["name"] == "c25_d20_s1001"]
    rows = [
        [
            run["name"],
            *(_mean_and_sd([run], key) if key in run["summary"] else "–" for key in STUDY_COLUMNS.values()),
            str(run.get("cpu_minutes", "–")),
        ]
        for run in (*recipe, *runs)
    ]
    return _markdown(["Run", *STUDY_COLUMNS, "Core-minutes"], rows)


TABLES: dict[str, Callable[[Sequence[Run]], str]] = {
    "pythia": pythia_table,
    "pythia-study": study_table,
    "pocket": sweep_table,
    "pocket-ablations": ablation_table,
    "pocket-crossed": crossed_table,
    "dense-laptop": dense_table,
    "attribution": attribution_tables,
}


def pythia_charts(runs: Sequence[Run]) -> list[Chart]:
    """The row of 25 categories."""
    cells = _group([run for run in runs if run["cell"]["categories"] == 25], "docs")
    untrained = [run for run in read_digest("pythia-study") if run["name"] == "Untrained"]

    def point(cell: Sequence[Run], key: str) -> Number:
        values = [run["summary"][key] for run in cell]
        return Number(fmean(values), 2, sd=stdev(values) if len(values) > 1 else None)

    def series(*keys: str) -> list[Series]:
        return [Series(key, [(docs, point(cell, key)) for (docs,), cell in cells.items()]) for key in keys]

    look_up = score_shortcuts(default_rules().first(25))["nearest_case"]["selectivity"]
    before = Series("direct, untrained", [(docs, point(untrained, "direct")) for (docs,) in cells])
    curves = [
        *series("direct", "cloze"),
        before,
        Series("As CATT reports: Qwen3.5-4B", [(20, Number(0.91, 2))]),
    ]
    others = series("gold", "self", "retrieval_property", "retrieval_rule")
    title, x = "Pythia-14m on 25 rules", "Documents a category"
    return [
        Chart(
            "pythia-sweep",
            f"{title}. The dashed line is a look-up table",
            x,
            "Selectivity",
            curves,
            level=look_up,
            span=FRACTION,
        ),
        Chart(
            "pythia-conditions",
            f"{title}: the other conditions",
            x,
            "Selectivity, or retrieval's accuracy",
            others,
            span=FRACTION,
        ),
    ]


def _digest_path(name: str) -> Path:
    return DOCS / "results" / f"{name}.jsonl"


def digest_adapter(result: Any) -> Run:
    scores = result["scores"]
    twins = scores["direct"]["twins"]
    summary = result["summary"] | ({"twins": twins["selectivity"]} if twins else {})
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
    for chart in pythia_charts(read_digest("pythia")):
        (DOCS / "figures" / f"{chart.name}.svg").write_text(chart.svg(), encoding="utf-8")
    print(*(table(read_digest(name)) for name, table in TABLES.items()), sep="\n\n")
