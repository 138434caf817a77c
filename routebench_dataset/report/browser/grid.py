"""Which corpora the page holds: a default build's, a release's, or a single one."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from routebench_dataset.data.load_rules import (
    document_key,
    find_corpora,
    load_corpus,
    load_rules,
    read_provenance,
)
from routebench_dataset.errors import InputError
from routebench_dataset.files import StrPath
from routebench_dataset.release import load_split
from routebench_dataset.rules import Document, RuleSet
from routebench_dataset.rules.configs import DOC_COUNTS, EDITIONS

MAX_DOCUMENTS = 50_000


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
    rules: RuleSet
    """These may go on past the largest cell."""
    cells: Sequence[GridCell]
    corpora: Sequence[Sequence[Document]]

    @property
    def taught(self) -> RuleSet:
        """The categories that have a place on the page."""
        return self.rules.first(max(cell.categories for cell in self.cells))


def whole_grid(data: StrPath | None, rule_set: str | None) -> Grid:
    rules = load_rules(data, rule_set=rule_set)
    if data is not None:
        return _stored_grid(data, rules)
    counts = EDITIONS[rules.name].category_counts
    rows = load_corpus(categories=max(counts), docs=max(DOC_COUNTS), rule_set=rules.name).rows
    return Grid(rules, [GridCell(c, d, c * d) for c in counts for d in DOC_COUNTS], [rows])


def one_cell(rules: RuleSet, categories: int, docs: int, rows: Sequence[Document]) -> Grid:
    _check_size(len(rows), "The corpus")
    return Grid(rules, [GridCell(categories, docs, len(rows))], [rows])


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


def _check_size(documents: int, owner: str) -> None:
    if documents > MAX_DOCUMENTS:
        raise InputError(
            f"{owner} has {documents:,} documents, and one page holds {MAX_DOCUMENTS:,}. "
            "Browse a smaller build."
        )
