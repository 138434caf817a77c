"""The tables and the figure of the laptop study in docs/results.md, from the digest in docs/results.

python -m benchmarks.dense_results [the sweep's folder, to renew the digest from]
"""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from benchmarks.pocket_results import DOCS, Run, digest_path, markdown, read_digest
from routebench_dataset.charts import PERCENT, Chart, Series
from routebench_dataset.sweeps.recipes import read_recipe
from routebench_dataset.tables import Number
from routebench_dataset.training.run import read_result

RECIPE = "dense-laptop"
FIGURE = DOCS / "figures" / "dense-laptop.svg"
PAIRWISE, FOUR_WAY = "pairwise_tiny", "four_way_tiny"
COLUMNS = {
    "NRMSE": (PAIRWISE, "nrmse"),
    "Gap closed": (PAIRWISE, "gap_closed"),
    "Within contrasts": (PAIRWISE, "gap_closed_within"),
    "Four-way gap closed": (FOUR_WAY, "gap_closed"),
    "Route F1": (PAIRWISE, "route_f1"),
    "Multi-query F1": (PAIRWISE, "route_f1_multi"),
    "Consistency": (PAIRWISE, "nuisance_consistency"),
    "Sensitivity": (PAIRWISE, "regime_sensitivity"),
}
DRAWN = ("Four-way gap closed", "Multi-query F1", "Sensitivity")
SURFACES = {
    "base": "None",
    "template": "Another template that it trained on",
    "format": "Unseen separators and number formats",
    "order": "The support sorted by y",
    "lexical": "Unseen words around the rows",
}


def digest(result: Any) -> Run:
    figures = {}
    for heading, (config, name) in COLUMNS.items():
        scores = result["routing"][config]
        figures[heading] = [round(value, 4) for value in (scores[name], *scores["intervals"][name])]
    kept = {key: result[key] for key in ("name", "key", "cell", "seed", "trained_parameters", "seconds")}
    variants = result["routing"][PAIRWISE]["others"]["nuisance_tiny/test"]["per_variant"]
    surfaces = {
        name: [round(variants[name]["nrmse"], 4), variants[name].get("nuisance_consistency")]
        for name in SURFACES
    }
    return kept | {"figures": figures, "surfaces": surfaces}


def size_table(runs: Sequence[Run]) -> str:
    """Seed 0 of each size, with intervals over the test rows."""
    sizes = _sizes(runs)
    rows = [[heading, *(_number(run, heading).in_full() for run in sizes)] for heading in COLUMNS]
    return markdown(["", *(f"`{run['cell']['size']}`" for run in sizes)], rows)


def ablation_table(runs: Sequence[Run]) -> str:
    """The seeds of the size that was ablated, and then its ablations."""
    ablated = [run for run in runs if run["cell"]["group"] != "main"]
    seeds = [run for run in runs if run["cell"] == ablated[0]["cell"] | {"group": "main"}]

    def row(label: str, own: Sequence[Run]) -> list[str]:
        values = {heading: [run["figures"][heading][0] for run in own] for heading in COLUMNS}
        return [
            label,
            *(
                str(Number(fmean(column), _digits(heading), sd=stdev(column) if len(own) > 1 else None))
                for heading, column in values.items()
            ),
        ]

    rows = [row(f"Seed {run['seed']}", [run]) for run in seeds] + [row("Mean ± sd", seeds)]
    return markdown(["", *COLUMNS], rows + [row(f"`{run['cell']['group']}`", [run]) for run in ablated])


def surface_table(runs: Sequence[Run]) -> str:
    """The largest size, on the same numbers in other words."""
    rows = [
        [SURFACES[name], f"{nrmse:.3f}", "" if consistency is None else f"{consistency:.0f}"]
        for name, (nrmse, consistency) in _sizes(runs)[-1]["surfaces"].items()
    ]
    return markdown(["Change to the prompt", "NRMSE", "Consistency"], rows)


def size_chart(runs: Sequence[Run]) -> Chart:
    series = [
        Series(heading, [(run["trained_parameters"], _number(run, heading)) for run in _sizes(runs)])
        for heading in DRAWN
    ]
    title = "Three sizes at one budget, with 95% intervals over the test rows"
    return Chart(RECIPE, title, "Trained parameters", "Percent", series, span=PERCENT, log_x=True)


def _sizes(runs: Sequence[Run]) -> list[Run]:
    first = [run for run in runs if run["cell"]["group"] == "main" and run["seed"] == 0]
    return sorted(first, key=lambda run: run["trained_parameters"])


def _number(run: Run, heading: str) -> Number:
    value, low, high = run["figures"][heading]
    return Number(value, _digits(heading), interval=(low, high))


def _digits(heading: str) -> int:
    return 3 if heading == "NRMSE" else 1


if __name__ == "__main__":
    if len(sys.argv) > 1:
        results = [read_result(Path(sys.argv[1], run.name)) for run in read_recipe(RECIPE).runs()]
        lines = [json.dumps(digest(result)) + "\n" for result in results]
        digest_path(RECIPE).write_text("".join(lines), encoding="utf-8")
    stored = read_digest(RECIPE)
    FIGURE.write_text(size_chart(stored).svg(), encoding="utf-8")
    print(size_table(stored), ablation_table(stored), surface_table(stored), sep="\n\n")
