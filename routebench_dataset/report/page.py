"""The report as files: one page, each table three ways, and each chart."""

import base64
from collections import Counter
from collections.abc import Mapping

from routebench_dataset.report.results import Results
from routebench_dataset.report.sections import Section
from routebench_dataset.report.site import PAGE, render_page
from routebench_dataset.report.table import MISSING, Number

# The section that opens each part of the page.
PARTS = {"verdict": "RouteBench", "scaling": "RouteBench figures", "selectivity": "Cedar/Birch"}


def report_files(results: Results, sections: Mapping[str, Section]) -> dict[str, str]:
    contents: dict[str, str] = {}
    images = {}
    for section in sections.values():
        for _, table in section.tables:
            spellings = {"csv": table.csv(), "md": table.markdown(), "tex": table.latex()}
            contents |= {f"tables/{table.name}.{suffix}": text for suffix, text in spellings.items()}
        for chart in section.charts:
            contents[f"figures/{chart.name}.svg"] = svg = chart.svg()
            # As an image, an SVG can run nothing, and its ids cannot clash with another's.
            images[chart.name] = f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
    contents[PAGE] = render_page(
        "report.html",
        sections=sections,
        parts=PARTS,
        images=images,
        sources=Counter((path, result["kind"]) for path, result in results.read),
        notes=report_notes(results),
        missing=MISSING,
        is_number=lambda cell: isinstance(cell, Number),
    )
    return contents


def report_notes(results: Results) -> list[str]:
    """What was left out, and what changes a score though no table has a column for it."""
    notes = list(results.notes)
    for path, result in results.read:
        for part, reason in result.get("not_scored", {}).items():
            notes.append(f"{path}: {part} was not scored, and is in none of this run's figures. {reason}")
        if further := result.get("unparseable_extra"):
            notes.append(
                f"{path}: {further:,} episodes have a further answer that could not be read, "
                "and count against the multi-query figures."
            )
        parts = [own for own in (result, *(result.get("scores") or result).values()) if isinstance(own, dict)]
        counts = (part.get(key) for part in parts for key in ("unparseable", "unanswered"))
        if total := sum(filter(None, counts)):
            notes.append(f"{path}: {total:,} answers could not be read, and count against the model.")
        for name, readouts in result.get("patching", {}).get("conditions", {}).items():
            if lost := max(own["unparseable"] for own in readouts.values()):
                notes.append(f"{path}: the {name} patch left {lost:,.0f} episodes without a readable answer.")
    return notes + _unequal_budgets(results)


def _unequal_budgets(results: Results) -> list[str]:
    """A label shows the steps only where it would otherwise equal another, so the tables may not."""
    budgets: dict[int, list[str]] = {}
    for path, run in results.read:
        if run["kind"] == "dense":
            budgets.setdefault(run["settings"]["steps"] * run["settings"]["batch_size"], []).append(path)
    if len(budgets) < 2:
        return []
    listed = "; ".join(f"{count:,} for {', '.join(paths)}" for count, paths in sorted(budgets.items()))
    return [f"The runs from scratch saw unequal numbers of episodes, so compare them with care: {listed}."]
