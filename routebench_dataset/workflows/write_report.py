"""`routebench report`: a folder of results as one page, with its tables and figures as files."""

from pathlib import Path
from typing import Any

from routebench_dataset.errors import InputError
from routebench_dataset.files import StrPath
from routebench_dataset.formats import Format
from routebench_dataset.release.manifest import CARD
from routebench_dataset.report.page import report_files, report_notes
from routebench_dataset.report.results import read_results
from routebench_dataset.report.sections import build_sections
from routebench_dataset.report.site import PAGE, check_site, space_card, write_site

NAME = "routebench-report"


def write_report(folder: StrPath = "runs", out: StrPath | None = None) -> dict[str, Any]:
    """Report on every finished run and saved `--json` result under `folder`, in `out` or `folder/report`."""
    out = Path(folder, "report") if out is None else Path(out)
    check_site(out, NAME)
    results = read_results(Path(folder))
    try:
        sections = build_sections(results)
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"A result in {folder} is damaged or has been edited ({error!r}).") from error
    card = space_card("RouteBench report", "Measured results on RouteBench and Cedar/Birch.")
    write_site(out, NAME, report_files(results, sections) | {CARD: card})
    return {
        "format_version": Format.REPORT.version,
        "page": str(out / PAGE),
        "read": [{"file": path, "kind": result["kind"]} for path, result in results.read],
        "notes": report_notes(results),
        "tables": [table.name for section in sections.values() for _, table in section.tables],
        "figures": [chart.name for section in sections.values() for chart in section.charts],
        "empty": [name for name, section in sections.items() if not (section.tables or section.charts)],
    }
