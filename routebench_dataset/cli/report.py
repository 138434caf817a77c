"""`routebench report`"""

from collections.abc import Iterator
from typing import Any

import routebench_dataset
from routebench_dataset.cli.declared import options_of
from routebench_dataset.cli.output import Json, run
from routebench_dataset.report.collect import ReportResult


@options_of("report.page:write_report", "FOLDER --out")
def report(as_json: Json = False, **options: Any) -> None:
    """Turn a results folder into one page, with tables as CSV, Markdown and LaTeX, and figures as SVG."""
    run(lambda: routebench_dataset.write_report(**options), _render, as_json)


def answer_lines(result: ReportResult) -> Iterator[str]:
    for question, answer in result["answers"].items():
        yield from (question, f"  {answer}")


def _render(result: ReportResult) -> Iterator[str]:
    yield from answer_lines(result)
    yield from result["notes"]
    for question, paragraphs in result["findings"].items():
        yield from (question, *(f"  {paragraph}" for paragraph in paragraphs))
    read, tables, figures = len(result["read"]), len(result["tables"]), len(result["figures"])
    yield f"Results read: {read}. Tables: {tables}. Figures: {figures}."
    if result["not_run"]:
        yield "The page ends with the commands for what has not been run."
    yield f"Open {result['page']}"
