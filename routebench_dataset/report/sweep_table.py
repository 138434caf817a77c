"""A sweep's results as mean ± sd in each cell, over whichever seeds have finished."""

import json
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

# Each is said only under a table that has its figure.
EXPLANATIONS = {
    "perplexity_ratio": "For adapters: selectivity, and beside it selectivity on held-out pairs; for "
    "retrieval, accuracy.",
    "gold_reversed_directed": "Under gold reversed, read the directed column: 1 obeys the stated rule, and "
    "−1 keeps to the taught one.",
    "gap_closed": "Gap closed is 0 for the best single solver, and 100 for the right solver every time. A "
    "lower NRMSE is better.",
}


def summarise_cells(
    plan: Iterable[Mapping[str, Any]], results: Iterable[Mapping[str, Any]]
) -> list[dict[str, Any]]:
    """One entry a cell, in the order of the plan. The sd is the sample's, and None for one seed."""
    summaries = {result["name"]: _summary(result) for result in results}
    groups: dict[str, list[Mapping[str, Any]]] = {}
    for entry in plan:
        groups.setdefault(json.dumps(entry["cell"], sort_keys=True), []).append(entry)
    cells = []
    for entries in groups.values():
        finished = [summaries[entry["name"]] for entry in entries if entry["name"] in summaries]
        figures = {}
        for name in dict.fromkeys(name for summary in finished for name in summary):
            if values := [summary[name] for summary in finished if summary.get(name) is not None]:
                sd = stdev(values) if len(values) > 1 else None
                figures[name] = {"mean": fmean(values), "sd": sd, "seeds": len(values)}
        cells.append(
            {**entries[0]["cell"], "planned": len(entries), "finished": len(finished), "figures": figures}
        )
    return cells


def cell_rows(cells: Sequence[Mapping[str, Any]]) -> tuple[list[str], list[list[str]]]:
    """Headings and rows of text. Of the grid's axes, only those that vary get a column."""
    axes = list(
        dict.fromkeys(key for cell in cells for key in cell if key not in ("planned", "finished", "figures"))
    )
    axes = [axis for axis in axes if len({str(cell.get(axis)) for cell in cells}) > 1] or axes[:2]
    names = list(dict.fromkeys(name for cell in cells for name in cell["figures"]))
    rows = [
        [
            *(str(cell.get(axis, "–")) for axis in axes),
            f"{cell['finished']}/{cell['planned']}",
            *(_spread(name, cell["figures"].get(name)) for name in names),
        ]
        for cell in cells
    ]
    return [heading.replace("_", " ") for heading in (*axes, "seeds", *names)], rows


def legend(cells: Sequence[Mapping[str, Any]]) -> str:
    shown = {name for cell in cells for name in cell["figures"]}
    return " ".join(
        ["Mean ± sd over seeds.", *(text for name, text in EXPLANATIONS.items() if name in shown)]
    )


def _summary(result: Mapping[str, Any]) -> dict[str, Any]:
    """The stored one, and the only figure that tells obeying a reversed rule from ignoring it."""
    summary = dict(result["summary"])
    if reversed_rule := (result.get("scores") or {}).get("gold_reversed"):
        summary["gold_reversed_directed"] = reversed_rule["selectivity_directed"]
    return summary


def _spread(name: str, figure: Mapping[str, Any] | None) -> str:
    if figure is None:
        return "–"
    digits = 1 if abs(figure["mean"]) >= 10 or name.startswith("gap_closed") else 3
    spread = "" if figure["sd"] is None else f" ± {figure['sd']:.{digits}f}"
    return f"{figure['mean']:z.{digits}f}{spread}"
