"""What the report holds: each section's tables and charts. Its words are in templates/contents.toml."""

from collections.abc import Callable, Sequence

from routebench_dataset.report.answers.criteria import MAIN, MAIN_CONFIGS
from routebench_dataset.report.attribution.charts import methods_charts
from routebench_dataset.report.attribution.entries import attributed_setups
from routebench_dataset.report.attribution.findings import findings
from routebench_dataset.report.attribution.tables import methods_table
from routebench_dataset.report.contents import contents
from routebench_dataset.report.episodes import charts as routing_charts
from routebench_dataset.report.episodes import tables as routing_tables
from routebench_dataset.report.episodes.entries import ScoredPredictor, by_split, routing_entries
from routebench_dataset.report.interpret import charts as inside_charts
from routebench_dataset.report.interpret import learned as learned_views
from routebench_dataset.report.interpret import tables as inside_tables
from routebench_dataset.report.interpret.entries import StudiedModel, studies_by_config
from routebench_dataset.report.interpret.verdict import verdicts
from routebench_dataset.report.results import Results
from routebench_dataset.report.rules import views as rule_views
from routebench_dataset.report.rules.entries import rule_rows
from routebench_dataset.report.rules.pretraining import pretraining_table
from routebench_dataset.report.section import Section
from routebench_dataset.report.sweep_table import SHARED_START
from routebench_dataset.report.table import Rows
from routebench_dataset.results.attribution import CEILINGS_EXPLAINED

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
    "probes": inside_charts.probes,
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
