"""One section of the report, and the names of its files."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from routebench_dataset.report.chart import Chart
from routebench_dataset.report.contents import captioned
from routebench_dataset.report.table import Rows, Table
from routebench_dataset.results.marks import explained, marks_in

SAMPLES = "Each sample is another set of episodes, so compare rows within a sample."


@dataclass
class Section:
    name: str
    title: str
    note: str = ""
    needs: str = ""
    """The task that fills it. Without one, it is not missed while it is empty."""
    tables: list[tuple[str, Table]] = field(default_factory=list)
    """Each with a line on what it was measured on."""
    charts: list[Chart] = field(default_factory=list)
    findings: dict[str, list[str]] = field(default_factory=dict)
    """Questions, each with the paragraphs that answer it."""
    _stems: Counter[str] = field(default_factory=Counter)

    @property
    def is_empty(self) -> bool:
        return not (self.tables or self.charts)

    @property
    def counterpart(self) -> str:
        """The paper's table that it follows, such as `Table 1`."""
        return self.title.partition(". ")[0] if self.title.startswith("Table ") else ""

    @property
    def heading(self) -> str:
        return self.title.removeprefix(f"{self.counterpart}. ")

    def add_table(self, rows: Rows, scope: str = "", mixed: bool = False) -> None:
        if rows[1]:
            labels = [scope, *(cell for row in rows[1] for cell in row if isinstance(cell, str))]
            note = " ".join([self.note, *[SAMPLES] * mixed, *explained(marks_in(labels))]).strip()
            title = f"{self.title} ({scope})" if scope else self.title
            self.tables.append(
                (f"{scope}. {SAMPLES}" if mixed else scope, Table(self._stem(scope), title, *rows, note))
            )

    def add_charts(self, charts: Iterable[Chart], scope: str = "") -> None:
        for chart in captioned(self.name, charts):
            title = f"{chart.title} ({scope})" if scope else chart.title
            marks = explained(marks_in([title, *(own.label for own in chart.series)]))
            stem, caption = self._stem(f"{chart.name} {scope}"), " ".join([chart.caption, *marks])
            self.charts.append(replace(chart, name=stem, title=title, caption=caption))

    def _stem(self, words: str) -> str:
        """A file name that no stored word can lead out of the folder, and that is not yet taken."""
        stem = "-".join([self.name, *re.findall(r"[a-z0-9]+", words.lower()[:80])])
        self._stems[stem] += 1
        return stem if self._stems[stem] == 1 else f"{stem}_{self._stems[stem]}"
