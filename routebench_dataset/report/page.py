"""The report as files: one page, each table three ways, and each chart with its points."""

import base64
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from routebench_dataset.report.answers.opening import Opening
from routebench_dataset.report.chart import Chart
from routebench_dataset.report.contents import contents
from routebench_dataset.report.glossary import Term, glossary, terms_in
from routebench_dataset.report.section import Section
from routebench_dataset.report.site import PAGE, render_page
from routebench_dataset.report.table import MISSING, Number, Table
from routebench_dataset.report.table_layout import TableLayout, lay_out
from routebench_dataset.report.whole import Report

MEDIA = {"csv": "text/csv", "md": "text/markdown", "tex": "application/x-tex", "svg": "image/svg+xml"}


@dataclass(frozen=True)
class ShownSection:
    section: Section
    tables: list[tuple[str, Table, TableLayout]]
    """Each with a line on what it was measured on."""
    terms: list[Term]


def report_files(report: Report) -> dict[str, str]:
    files: dict[str, str] = {}
    for table in report.tables:
        spellings = {"csv": table.csv(), "md": table.markdown(), "tex": table.latex()}
        files |= {f"tables/{table.name}.{suffix}": text for suffix, text in spellings.items()}
    for chart in report.charts:
        files |= {f"figures/{chart.name}.svg": chart.svg(), f"figures/{chart.name}.csv": chart.table().csv()}
    parts = {
        name: (own["title"], shown)
        for name, own in contents()["parts"].items()
        if (shown := list(_shown([report.sections[key] for key in own["sections"]], own["topics"])))
    }
    openings = [(own, _terms_of(own)) for own in report.openings]
    used = {term for _, terms in openings for term in terms}
    used |= {term for _, shown in parts.values() for own in shown for term in own.terms}
    page = render_page(
        "report.html",
        report=report,
        openings=openings,
        parts=parts,
        glossary=[term for term in glossary().values() if term in used or term.topic == "general"],
        address=lambda path: _address(path, files[path]),
        sources=Counter((entry["file"], entry["kind"]) for entry in report.read),
        missing=MISSING,
        is_number=lambda cell: isinstance(cell, Number),
    )
    return files | {PAGE: page}


def _shown(sections: Sequence[Section], topics: Sequence[str]) -> Iterator[ShownSection]:
    """Those that have something to show."""
    for section in sections:
        laid_out = [(scope, table, lay_out(table, topics)) for scope, table in section.tables]
        tables = [(scope, table, layout) for scope, table, layout in laid_out if layout.groups]
        words = [
            section.heading,
            section.note,
            *(word for _, _, layout in tables for word in layout.words),
            *(word for chart in section.charts for word in _words(chart)),
        ]
        if tables or section.charts:
            yield ShownSection(section, tables, terms_in(words, topics))


def _terms_of(opening: Opening) -> list[Term]:
    answer = opening.answer
    words = [answer.sentence, *(text for pair in answer.evidence for text in pair)]
    return terms_in([*words, *(_words(answer.chart) if answer.chart else ())], opening.topics)


def _words(chart: Chart) -> Iterator[str]:
    yield from (chart.title, chart.caption, chart.x_label, chart.y_label)
    for series in chart.series:
        yield from (series.label, *(x for x, _ in series.points if isinstance(x, str)))


def _address(path: str, text: str) -> str:
    """The file itself, so that the page works alone. As an image, an SVG can run nothing."""
    media = MEDIA[path.rpartition(".")[2]]
    return f"data:{media};charset=utf-8;base64,{base64.b64encode(text.encode()).decode()}"
