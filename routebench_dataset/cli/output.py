"""How commands print: tables for people, or one JSON object and nothing else."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import redirect_stdout
from typing import Annotated, TypeVar

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from typer import Option

from routebench_dataset.marks import explained, marks_of, snapshot_of

Json = Annotated[bool, Option("--json", help="Print one JSON object instead of tables.")]


Printed = TypeVar("Printed")
PIPE_WIDTH = 160


def run(
    work: Callable[[], Printed], render: Callable[[Printed], Iterable[RenderableType]], as_json: bool
) -> Printed:
    """Do the work, then print its result."""
    with redirect_stdout(sys.stderr):  # libraries print too
        result = work()
    if os.environ.get("RANK", "0") != "0":  # under `accelerate launch`, one process speaks for all
        return result
    if as_json:
        print(json.dumps(result, allow_nan=False))
    else:
        show(render(result))
        show(_how_measured(result))
    return result


def _how_measured(result: object) -> Iterator[str]:
    if isinstance(result, dict):
        if snapshot := snapshot_of(result):
            yield f"The API reported the model as {snapshot}."
        yield from explained(marks_of(result))


def show(parts: Iterable[RenderableType]) -> None:
    # No markup or emoji codes: users' names and paths stay text.
    width = None if sys.stdout.isatty() else PIPE_WIDTH
    console = Console(markup=False, emoji=False, highlight=False, width=width)
    for part in parts:
        console.print(part, soft_wrap=isinstance(part, str))


def table(title: str, columns: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> Table:
    """A table whose first `text_columns` hold words, and the rest figures. Cells wrap; none is cut short."""
    result = Table(
        title=title, title_justify="left", title_style="bold", box=box.SIMPLE_HEAD, min_width=len(title)
    )
    for index, column in enumerate(columns):
        result.add_column(column, justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows:
        result.add_row(*row)
    return result


def figure(value: float | None, digits: int = 3) -> str:
    return "–" if value is None else f"{value:z.{digits}f}"


def interval_text(interval: Sequence[float] | None, digits: int) -> str:
    return " to ".join(figure(end, digits) for end in interval) if interval else "–"
