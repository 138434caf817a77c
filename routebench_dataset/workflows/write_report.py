"""`routebench report`: a folder of results as one page, with its tables and figures as files."""

from pathlib import Path

from routebench_dataset.errors import InputError
from routebench_dataset.files import StrPath
from routebench_dataset.formats import Format
from routebench_dataset.release.manifest import CARD
from routebench_dataset.report.notes import report_notes
from routebench_dataset.report.page import report_files
from routebench_dataset.report.results import read_results
from routebench_dataset.report.sections import build_sections
from routebench_dataset.report.site import PAGE, check_site, space_card, write_site
from routebench_dataset.results.pages import ReportResult

NAME = "routebench-report"


def write_report(folder: StrPath = "runs", out: StrPath | None = None) -> ReportResult:
    """Turn a results folder into one page, with tables as CSV, Markdown and LaTeX, and figures as SVG.

    Args:
        folder: Holds runs, and results saved from --json, at any depth.
        out: The report's folder. By default, `report` in the results folder.

    Returns:
        The path of the `page`, what was `read`, the `notes` on it, the `findings`, and the names of the
        tables and figures.

    Raises:
        InputError: A result is damaged or comes from a later release, or `out` holds something else or an
            edited file.
    """
    out = Path(folder, "report") if out is None else Path(out)
    check_site(out, NAME)
    try:
        results = read_results(Path(folder))
        sections, notes = build_sections(results), report_notes(results)
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"A result in {folder} is damaged or has been edited ({error!r}).") from error
    card = space_card("RouteBench report", "Measured results on RouteBench and Cedar/Birch.")
    write_site(out, NAME, report_files(sections, results.read, notes) | {CARD: card})
    return {
        **Format.REPORT.tag,
        "page": str(out / PAGE),
        "read": results.read,
        "notes": notes,
        "findings": {key: own for section in sections.values() for key, own in section.findings.items()},
        "tables": [table.name for section in sections.values() for _, table in section.tables],
        "figures": [chart.name for section in sections.values() for chart in section.charts],
        "empty": [name for name, section in sections.items() if not (section.tables or section.charts)],
    }
