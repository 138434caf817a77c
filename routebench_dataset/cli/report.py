"""`routebench report`"""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from routebench_dataset.cli.options import Json
from routebench_dataset.cli.output import Result, run


def report(
    folder: Annotated[Path, Argument(help="Holds runs, and results saved from --json.")] = Path("runs"),
    out: Annotated[Path | None, Option(help="The report's folder.", show_default="FOLDER/report")] = None,
    as_json: Json = False,
) -> None:
    """Turn a results folder into one page, with tables as CSV, Markdown and LaTeX, and figures as SVG."""
    from routebench_dataset.workflows.write_report import write_report

    run(lambda: write_report(folder, out), _render, as_json)


def _render(result: Result) -> Iterator[str]:
    yield from result["notes"]
    counts = {name: len(value) for name, value in result.items() if isinstance(value, list)}
    yield "Results read: {read}. Tables: {tables}. Figures: {figures}.".format_map(counts)
    if counts["empty"]:
        yield f"Sections with no results yet: {counts['empty']}. Each shows the command that fills it."
    yield f"Open {result['page']}"
