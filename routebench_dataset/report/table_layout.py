"""How the page lays out a table. Its downloads keep every row and column."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from routebench_dataset.report.answers.criteria import Outcome
from routebench_dataset.report.glossary import Term, term_of
from routebench_dataset.report.table import Cell, Number, Table


@dataclass(frozen=True)
class Column:
    heading: str
    is_number: bool
    term: Term | None


@dataclass(frozen=True)
class TableLayout:
    columns: list[Column]
    groups: list[tuple[Cell, list[Sequence[Cell]]]]
    """Rows, under the first cell that they shared, or under None."""

    @property
    def is_prose(self) -> bool:
        """A narrow screen stacks the cells of such a table, since sentences cannot be read by scrolling."""
        return not any(column.is_number for column in self.columns)

    @property
    def words(self) -> list[str]:
        cells = (cell for title, rows in self.groups for row in ([title], *rows) for cell in row)
        return [*(column.heading for column in self.columns), *(c for c in cells if isinstance(c, str))]


def lay_out(table: Table, topics: Sequence[str]) -> TableLayout:
    """Without what was not measured, which the closing list has. A repeated first cell becomes a heading."""
    rows = [row for row in table.rows if not _is_open_verdict(table, row)]
    kept = [k for k in range(len(table.columns)) if any(row[k] is not None for row in rows)]
    grouped = len(kept) > 1 and all(isinstance(row[kept[1]], str) for row in rows)
    shown = kept[grouped:]
    columns = []
    for k in shown:
        is_number = any(isinstance(row[k], Number) for row in rows)
        columns.append(
            Column(table.columns[k], is_number, term_of(table.columns[k], topics) if is_number else None)
        )
    groups = groupby(rows, lambda row: row[0] if grouped else None)
    return TableLayout(columns, [(title, [[row[k] for k in shown] for row in own]) for title, own in groups])


def _is_open_verdict(table: Table, row: Sequence[Cell]) -> bool:
    return dict(zip(table.columns, row, strict=True)).get("Verdict") == Outcome.NOT_MEASURED
