"""Everything that a report says of a results folder, before it is laid out."""

from dataclasses import dataclass
from pathlib import Path

from routebench_dataset.report.answers.criteria import judged_models
from routebench_dataset.report.answers.opening import Opening, openings
from routebench_dataset.report.chart import Chart
from routebench_dataset.report.episodes.entries import routing_entries
from routebench_dataset.report.interpret.entries import studies_by_config
from routebench_dataset.report.not_run import Task, not_run
from routebench_dataset.report.notes import report_notes
from routebench_dataset.report.results import read_results
from routebench_dataset.report.section import Section
from routebench_dataset.report.sections import build_sections
from routebench_dataset.report.table import Table
from routebench_dataset.results.pages import FileRead


@dataclass(frozen=True)
class Report:
    openings: list[Opening]
    sections: dict[str, Section]
    not_run: list[Task]
    read: list[FileRead]
    notes: list[str]

    @property
    def tables(self) -> list[Table]:
        return [table for section in self.sections.values() for _, table in section.tables]

    @property
    def charts(self) -> list[Chart]:
        in_sections = [chart for section in self.sections.values() for chart in section.charts]
        return in_sections + [own.answer.chart for own in self.openings if own.answer.chart]


def build_report(folder: Path) -> Report:
    results = read_results(folder)
    sections, entries = build_sections(results), routing_entries(results)
    models = judged_models(entries, studies_by_config(results, entries))
    tasks = not_run(sections, models, results, [path.name for path in folder.iterdir()])
    return Report(openings(results, models), sections, tasks, results.read, report_notes(results))
