"""The report as files: one page, each table three ways, and each chart."""

import base64
from collections import Counter
from collections.abc import Mapping, Sequence

from routebench_dataset.report.sections import Section
from routebench_dataset.report.site import PAGE, render_page
from routebench_dataset.report.table import MISSING, Number
from routebench_dataset.results.pages import FileRead

# The section that opens each part of the page.
PARTS = {
    "verdict": "RouteBench",
    "scaling": "RouteBench figures",
    "selectivity": "Cedar/Birch",
    "attribution": "Attribution",
}


def report_files(
    sections: Mapping[str, Section], read: Sequence[FileRead], notes: Sequence[str]
) -> dict[str, str]:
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
        sources=Counter((entry["file"], entry["kind"]) for entry in read),
        notes=notes,
        missing=MISSING,
        is_number=lambda cell: isinstance(cell, Number),
    )
    return contents
