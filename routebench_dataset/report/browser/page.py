"""`routebench browse`: a static page that shows both datasets."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from os import PathLike
from pathlib import Path

from routebench_dataset.attribution.files import read_scores
from routebench_dataset.attribution.stored_run import StoredRun, open_run
from routebench_dataset.episodes import CONFIGS
from routebench_dataset.errors import InputError, check_choice
from routebench_dataset.files import StrPath
from routebench_dataset.formats import Format, Tag
from routebench_dataset.progress import say
from routebench_dataset.release import load_split
from routebench_dataset.release.manifest import CARD
from routebench_dataset.report.browser.episodes import Regimes, load_regimes
from routebench_dataset.report.browser.rules import (
    AttributionData,
    ModelAnswers,
    asked_data,
    attribution_data,
    category_data,
    documents_by_category,
)
from routebench_dataset.report.glossary import glossary
from routebench_dataset.report.site import PAGE, check_site, render_page, space_card, write_site
from routebench_dataset.rules import CONDITIONS, Document, RuleSet, make_queries
from routebench_dataset.rules.category import CROSSED
from routebench_dataset.rules.configs import DOC_COUNTS, EDITIONS
from routebench_dataset.rules.documents import DECOY
from routebench_dataset.rules.load import document_key, find_corpora, load_corpus, load_rules, read_provenance
from routebench_dataset.rules.questions import TEMPLATE
from routebench_dataset.scoring.attribution_inputs import Scores
from routebench_dataset.training.lora.run import ANSWERS

MAX_DOCUMENTS = 50_000
# They are joined into one script, in this order. Only the last does anything when it is read.
SCRIPTS = (
    *("elements", "address", "search"),
    *("documents", "cases", "questions", "rankings", "category", "corpora"),
    *("plots", "signs", "solvers", "episodes"),
    "start",
)
NAME = "routebench-browser"
SUMMARY = "The Cedar/Birch corpora with their questions, and the RouteBench episodes of each regime."


class BrowserResult(Tag):
    page: str
    cells: int
    categories: int
    documents: int
    episodes: int
    """One for each regime: the episode that it opens on."""
    answers: int
    methods: list[str]
    """The attribution methods whose rankings it shows."""


@dataclass(frozen=True)
class GridCell:
    categories: int
    docs: int
    rows: int
    corpus: int = 0
    """The corpus that it is a filter of. Cells that nest share one."""

    @property
    def name(self) -> str:
        return f"c{self.categories}_d{self.docs}"

    def within(self, other: "GridCell") -> bool:
        return other.corpus == self.corpus and other.categories >= self.categories and other.docs >= self.docs


@dataclass(frozen=True)
class Grid:
    """The corpora that the page shows, as cells of categories by documents."""

    rules: RuleSet
    """These may go on past the largest cell."""
    cells: Sequence[GridCell]
    corpora: Sequence[Sequence[Document]]

    @property
    def shown_rules(self) -> RuleSet:
        """The categories that have a place on the page."""
        return self.rules.first(max(cell.categories for cell in self.cells))


def write_browser(
    out: StrPath = "browser",
    data: StrPath | None = None,
    *,
    config: str = "pairwise_tiny",
    rule_set: str | None = None,
    run: StrPath | None = None,
    answers: StrPath | None = None,
    question_template: str | None = None,
    scores: StrPath | Sequence[StrPath] = (),
) -> BrowserResult:
    """Write a page for browsing the corpora and episodes. It opens from disk, and `push` makes it a Space.

    Args:
        out: The folder for the page.
        data: The folder that `build` wrote, or a Hub namespace. By default, a default build is shown.
        config: The RouteBench config whose regimes are shown.
        rule_set: default, crossed, table or decoys. By default, the run's, or the one in the data.
        run: A finished LoRA run, on disk or on the Hub. The page shows its corpus and its answers.
        answers: A file of `eval rules --save`. Its answers are shown, in place of any run's.
        question_template: The one that `answers` was saved with, if any, such as catt.
        scores: An .npz of attribution scores, whose best documents are shown for each query.

    Returns:
        The path of the `page`, and counts of what it holds.

    Raises:
        InputError: `out` holds something else or an edited file, `data` holds no documents or too many, or
            the run, the answers and the scores are not all of the same rules and corpus.
    """
    check_choice("config", config, [name for name, spec in CONFIGS.items() if "train" in spec.splits])
    if question_template is not None and (answers is None or scores):
        raise InputError("A question template goes only with the --answers that it worded, and no --scores.")
    template = TEMPLATE if question_template is None else question_template
    folder = Path(out)
    check_site(folder, NAME)

    stored = None if run is None else open_run(run, data=data)
    files = _read_scores([scores] if isinstance(scores, str | PathLike) else scores, stored)
    if stored:
        grid = _grid_of_run(stored, rule_set)
    elif files:
        grid = _grid_of_scores(files, data, rule_set)
    else:
        grid = _whole_grid(data, rule_set)
    said = _read_answers(answers, stored, grid, template)
    attribution = (
        attribution_data(files, make_queries(grid.shown_rules), grid.corpora[0], said) if files else None
    )
    regimes = load_regimes(config, data)

    page = _browser_page(grid, regimes, template, said, attribution)
    write_site(folder, NAME, {PAGE: page, CARD: space_card("RouteBench browser", SUMMARY)})
    return {
        **Format.BROWSER.tag,
        "page": str(folder / PAGE),
        "cells": len(grid.cells),
        "categories": len(grid.shown_rules),
        "documents": sum(map(len, grid.corpora)),
        "episodes": len(regimes.regimes),
        "answers": len(said.lines) if said else 0,
        "methods": attribution["methods"] if attribution else [],
    }


def _browser_page(
    grid: Grid,
    regimes: Regimes,
    template: str,
    answers: ModelAnswers | None,
    attribution: AttributionData | None,
) -> str:
    rules = grid.shown_rules
    cells = sorted(grid.cells, key=lambda cell: (cell.categories, cell.docs))
    data = {
        "queues": rules.queues,
        "cells": [asdict(cell) | {"name": cell.name} for cell in cells],
        "categories": category_data(rules),
        "corpora": [documents_by_category(rows, rules) for rows in grid.corpora],
        "asked": asked_data(rules, template, answers),
        "conditions": {name: term.meaning for name, term in glossary().items() if name in CONDITIONS},
        "answered": answers is not None,
        "attribution": attribution,
        "solvers": regimes.settings.solvers,
        "regimes": regimes.regimes,
    }
    return render_page(
        "browser.html",
        *(f"browser/{name}.js" for name in SCRIPTS),
        data=data,
        grid={(cell.categories, cell.docs): cell for cell in cells},
        category_counts=sorted({cell.categories for cell in cells}),
        doc_counts=sorted({cell.docs for cell in cells}),
        crossed=rules.name == CROSSED,
        nested=len(grid.corpora) == 1,
        terms=glossary(),
        answers=answers,
        regimes=regimes,
    )


def _whole_grid(data: StrPath | None, rule_set: str | None) -> Grid:
    rules = load_rules(data, rule_set=rule_set)
    if data is not None:
        return _stored_grid(data, rules)
    counts = EDITIONS[rules.name].category_counts
    rows = load_corpus(categories=max(counts), docs=max(DOC_COUNTS), rule_set=rules.name).rows
    return Grid(
        rules,
        [
            GridCell(c, d, c * d * len(rows) // (max(counts) * max(DOC_COUNTS)))
            for c in counts
            for d in DOC_COUNTS
        ],
        [rows],
    )


def _stored_grid(data: StrPath, rules: RuleSet) -> Grid:
    """The cells that were built, and each document once."""
    manifest = find_corpora(data, rules.name)
    numbers: dict[Hashable, int] = {}
    cells = []
    for name, made in read_provenance(manifest).items():
        if made.docs:
            corpus = numbers.setdefault(document_key(manifest, name, made), len(numbers))
            rows = manifest.configs[name].splits["train"].rows
            cells.append(GridCell(made.categories, made.docs, rows, corpus))
    if not cells:
        raise InputError(f"{data} holds no documents. Run `routebench build corpora --out {data}`.")

    largest = [cell for cell in cells if not any(cell.within(other) for other in cells if other != cell)]
    _check_size(sum(cell.rows for cell in largest), str(data))
    corpora: list[dict[str, Document]] = [{} for _ in numbers]
    for cell in largest:
        corpora[cell.corpus] |= {
            row["id"]: row for row in load_split(data, manifest.name, cell.name, "train").to_list()
        }
    return Grid(rules, cells, [list(rows.values()) for rows in corpora])


def _grid_of_run(run: StoredRun, rule_set: str | None) -> Grid:
    rules = run.rules
    assert rules  # a run on a corpus does not open without its queries
    if rule_set not in (None, rules.name):
        raise InputError(f"{run.location} learned the {rules.name} rule set. Leave out --rule-set.")
    return _one_cell(rules, run.categories, int(run.result["cell"]["docs"]), run.documents)


def _grid_of_scores(files: Mapping[str, Scores], data: StrPath | None, rule_set: str | None) -> Grid:
    """The cell that has as many queries and documents as the first file. The join then checks every id."""
    path, scores = next(iter(files.items()))
    rules = load_rules(data, rule_set=rule_set)
    asked = set(scores.query_uids)
    categories = len({query["category_id"] for query in make_queries(rules) if query["id"] in asked})
    if not categories:
        raise InputError(f"{path} scores none of these rules’ queries. Name its --run, --data or --rule-set.")
    docs = -(-sum(DECOY not in uid for uid in scores.train_uids) // categories)
    rows = load_corpus(data, categories=categories, docs=docs, rule_set=rules.name).rows
    return _one_cell(rules, categories, docs, rows)


def _one_cell(rules: RuleSet, categories: int, docs: int, rows: Sequence[Document]) -> Grid:
    _check_size(len(rows), "The corpus")
    return Grid(rules, [GridCell(categories, docs, len(rows))], [rows])


def _check_size(documents: int, owner: str) -> None:
    if documents > MAX_DOCUMENTS:
        raise InputError(
            f"{owner} has {documents:,} documents, and one page holds {MAX_DOCUMENTS:,}. "
            "Browse a smaller build."
        )


def _read_scores(paths: Sequence[StrPath], run: StoredRun | None) -> dict[str, Scores]:
    """Corpora of other seeds and layouts have the same ids, so only its key ties a file to a run."""
    files = {str(path): read_scores(path) for path in paths}
    for path, scores in files.items():
        if scores.run_key not in (None, run and run.result["key"]):
            other = f", and {run.location} has the key {run.result['key']}" if run else ""
            raise InputError(
                f"{path} was made for the run with the key {scores.run_key}{other}. Give that run with --run."
            )
    methods = [scores.method for scores in files.values()]
    return {
        path: one if one.method and methods.count(one.method) == 1 else replace(one, method=Path(path).stem)
        for path, one in files.items()
    }


def _read_answers(
    path: StrPath | None, run: StoredRun | None, grid: Grid, template: str
) -> ModelAnswers | None:
    if path is not None:
        source = Path(path).name
    elif run is None:
        return None
    elif path := run.location.find(ANSWERS):
        source = f"the run {run.result['name']}, on {run.result['settings']['model']}"
    else:
        say(f"Warning: {run.location} holds no answers. Save some with `eval rules --save`, for --answers.")
        return None
    return ModelAnswers.read(path, source, grid.rules, template).about(grid.shown_rules)
