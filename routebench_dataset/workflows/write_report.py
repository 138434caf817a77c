"""`routebench report`: a folder of results as one page, with its tables and figures as files."""

from pathlib import Path

from routebench_dataset.errors import InputError
from routebench_dataset.files import StrPath
from routebench_dataset.formats import Format
from routebench_dataset.release.manifest import CARD
from routebench_dataset.report.page import report_files
from routebench_dataset.report.site import PAGE, check_site, space_card, write_site
from routebench_dataset.report.whole import build_report
from routebench_dataset.results.pages import ReportResult

NAME = "routebench-report"


def write_report(folder: StrPath = "runs", out: StrPath | None = None) -> ReportResult:
    """Turn a results folder into one page, with tables as CSV, Markdown and LaTeX, and figures as SVG.

    Args:
        folder: Holds runs, and results saved from --json, at any depth.
        out: The report's folder. By default, `report` in the results folder.

    Returns:
        The path of the `page`, the `answers` that it opens with, what was `read`, the `notes` on it, the
        `findings`, the names of the tables and figures, and the commands for what was `not_run`.

    Raises:
        InputError: A result is damaged or comes from a later release, or `out` holds something else or an
            edited file.
    """
    out = Path(folder, "report") if out is None else Path(out)
    check_site(out, NAME)
    try:
        report = build_report(Path(folder))
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"A result in {folder} is damaged or has been edited ({error!r}).") from error
    card = space_card("RouteBench report", "Measured results on RouteBench and Cedar/Birch.")
    write_site(out, NAME, report_files(report) | {CARD: card})
    sections = report.sections.values()
    return {
        **Format.REPORT.tag,
        "page": str(out / PAGE),
        "answers": {own.question: f"{own.answer.headline} {own.answer.sentence}" for own in report.openings},
        "read": report.read,
        "notes": report.notes,
        "findings": {key: own for section in sections for key, own in section.findings.items()},
        "tables": [table.name for table in report.tables],
        "figures": [chart.name for chart in report.charts],
        "empty": [section.name for section in sections if section.is_empty],
        "not_run": [{"title": task.title, "commands": list(task.commands)} for task in report.not_run],
    }
