"""The report's sections, with their tables and charts. Their words are in templates/contents.toml."""

import re
import tomllib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from routebench_dataset.charts import Chart
from routebench_dataset.interpret import tables as inside_charts
from routebench_dataset.interpret import tables as inside_tables
from routebench_dataset.interpret import tables as learned_views
from routebench_dataset.marks import explained, marks_in
from routebench_dataset.report import routing_tables
from routebench_dataset.report import routing_tables as routing_charts
from routebench_dataset.report import selectivity_tables as rule_views
from routebench_dataset.report.attribution import attributed_setups, findings, methods_charts, methods_table
from routebench_dataset.report.collect import Results
from routebench_dataset.report.routing import ScoredPredictor, by_split, routing_entries
from routebench_dataset.report.selectivity import rule_rows
from routebench_dataset.report.selectivity_tables import pretraining_table
from routebench_dataset.report.site import TEMPLATES
from routebench_dataset.report.verdict import MAIN, MAIN_CONFIGS, StudiedModel, studies_by_config, verdicts
from routebench_dataset.results.attribution import CEILINGS_EXPLAINED
from routebench_dataset.sweeps.tables import SHARED_START
from routebench_dataset.tables import Rows, Table


@cache
def contents() -> dict[str, Any]:
    return tomllib.loads((TEMPLATES / "contents.toml").read_text(encoding="utf-8"))


def captioned(section: str, charts: Iterable[Chart]) -> Iterator[Chart]:
    """What was measured of each chart, with the caption whose key is the longest start of its name."""
    captions = contents()["sections"][section]["captions"]
    for chart in (part for whole in charts for part in whole.measured()):
        key = max((start for start in captions if chart.name.startswith(start)), key=len)
        yield replace(chart, caption=captions[key])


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


# By section: what builds it, and the configs whose results it takes.
BEHAVIOUR_TABLES: dict[str, tuple[Callable[[Sequence[ScoredPredictor]], Rows], tuple[str, ...]]] = {
    "table-01": (routing_tables.aggregate, ("pairwise",)),
    "table-02": (routing_tables.by_contrast, ("pairwise",)),
    "table-03": (routing_tables.perturbations, ("pairwise", "nuisance", "regime_swap")),
    "table-04": (routing_tables.renderings, ("pairwise", "natural_language")),
    "table-05": (routing_tables.aggregate, ("four_way",)),
    "table-07": (routing_tables.routers, MAIN),
    "table-11": (routing_tables.experts, MAIN),
    "table-12": (routing_tables.by_regime, MAIN),
    "table-13": (routing_tables.ablations, MAIN),
    "table-14": (routing_tables.shots, ("pairwise", "shots")),
    "table-15": (routing_tables.seeds, MAIN),
    "scaling": (routing_tables.sizes, MAIN),
}
BEHAVIOUR_CHARTS = {
    "scaling": (routing_charts.scaling, MAIN),
    "transitions": (routing_charts.transitions, ("pairwise", "transitions")),
    "seeds": (routing_charts.per_seed, MAIN),
    "ood": (routing_charts.shifts, ("pairwise",)),
}
INSIDE_TABLES = {
    "table-06": inside_tables.evidence,
    "table-08": inside_tables.margins,
    "table-09": inside_tables.probes,
    "table-10": inside_tables.controls,
    "table-16": inside_tables.components,
}
INSIDE_CHARTS = {
    "probes": inside_charts.probe_charts,
    "patching": inside_charts.edits,
    "learned": learned_views.maps,
}


def build_sections(results: Results) -> dict[str, Section]:
    sections = {
        name: Section(name, own["title"], own.get("note", ""), own.get("needs", ""))
        for name, own in contents()["sections"].items()
    }
    entries = routing_entries(results)
    splits, studies = by_split(entries), studies_by_config(results, entries)
    _add_behaviour(sections, splits)
    _add_inside(sections, studies)
    for config in MAIN_CONFIGS:
        rows = verdicts(config, splits.get(f"{config}/test", []), studies.get(config, []))
        sections["verdict"].add_table(rows, config)
    _add_rules(sections, results)
    _add_attribution(sections["attribution"], results)
    return sections


def _add_behaviour(sections: dict[str, Section], splits: dict[str, list[ScoredPredictor]]) -> None:
    for split, entries in splits.items():
        scope, mixed = split.removesuffix("/test"), len({entry.sample for entry in entries}) > 1
        for name, (rows, configs) in BEHAVIOUR_TABLES.items():
            if split.startswith(configs):
                sections[name].add_table(rows(entries), scope, mixed)
        for name, (charts, configs) in BEHAVIOUR_CHARTS.items():
            if split.startswith(configs):
                sections[name].add_charts(charts(entries), scope)


def _add_inside(sections: dict[str, Section], studies: dict[str, list[StudiedModel]]) -> None:
    for config, own in studies.items():
        for study in own:
            for name, rows in INSIDE_TABLES.items():
                sections[name].add_table(rows(study.figures), f"{study.label}, {config}")
            for title, rows in learned_views.TABLES.items():
                sections["learned"].add_table(rows(study.figures), f"{title}: {study.label}, {config}")
            for name, charts in INSIDE_CHARTS.items():
                sections[name].add_charts(charts(study.label, study.figures), config)


def _add_rules(sections: dict[str, Section], results: Results) -> None:
    rows = rule_rows(results)
    cells, models = rows.cells, rows.models
    if any(len(cell.scores) > 1 for cell in cells):
        for name in ("before-after", "selectivity", "conditions", "order-gap", "perplexity"):
            sections[name].note = f"{sections[name].note} {SHARED_START}".strip()
    sections["before-after"].add_table(rule_views.before_and_after(cells))
    sections["selectivity"].add_table(rule_views.direct_table([*rows.in_order, *rows.shortcuts]))
    sections["selectivity"].add_charts(rule_views.selectivity_charts(cells))
    sections["conditions"].add_table(rule_views.conditions_table(rows.in_order))
    sections["conditions"].add_charts(rule_views.condition_charts(cells, models))
    sections["order-gap"].add_charts(rule_views.order_charts(cells, models))
    sections["perplexity"].add_charts(rule_views.perplexity_charts(cells))
    sections["pretraining"].add_table(pretraining_table([run for _, run in results.pocket]))


def _add_attribution(section: Section, results: Results) -> None:
    setups = attributed_setups(results)
    section.note += f" {CEILINGS_EXPLAINED}"
    section.add_table(methods_table(setups))
    section.add_charts(methods_charts(setups))
    section.findings = findings(setups)
