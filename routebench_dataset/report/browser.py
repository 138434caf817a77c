"""The corpus browser's page. The corpus travels in it as JSON, and its script draws only what is opened."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, TypedDict

import numpy as np

from routebench_dataset.report.site import render_page
from routebench_dataset.rules import LAYOUTS, Category, Document, RuleSet, wording
from routebench_dataset.rules.category import CROSSED

Row = Mapping[str, Any]


@dataclass(frozen=True)
class GridCell:
    name: str
    categories: int
    docs: int
    rows: int
    corpus: int
    """The corpus that it is a filter of. Cells that nest share one."""


Case = tuple[list[str], int]
"""An item's phrases, and the queue that it goes to."""


class CategoryData(TypedDict):
    """As browser.js reads it."""

    id: str
    rule: str
    condition: str
    deciding: int
    twin: str | None
    trainNouns: Sequence[str]
    heldOutNouns: Sequence[str]
    trainCases: list[Case]
    heldOutCases: list[Case]


class DocumentData(TypedDict):
    """As browser.js reads it."""

    id: str
    index: int
    lines: list[str]
    outcomes: list[int | None]
    """The queue that each line ends with."""
    rule: int
    """The line that states it."""
    paraphrase: str | None


def browser_page(
    rules: RuleSet,
    cells: Sequence[GridCell],
    corpora: Sequence[Sequence[Document]],
    episodes: Sequence[Row],
    episodes_origin: str,
) -> str:
    data = {
        "queues": rules.queues,
        "cells": {cell.name: asdict(cell) for cell in cells},
        "categories": [_category(category, rules.queues) for category in rules.categories],
        "corpora": [_by_category(rows, rules) for rows in corpora],
    }
    return render_page(
        "browser.html",
        "browser.js",
        data=data,
        grid={(cell.categories, cell.docs): cell for cell in cells},
        category_counts=sorted({cell.categories for cell in cells}),
        doc_counts=sorted({cell.docs for cell in cells}),
        crossed=rules.name == CROSSED,
        nested=len(corpora) == 1,
        episodes=[_episode(row) for row in episodes],
        episodes_origin=episodes_origin,
    )


def _category(category: Category, queues: Sequence[str]) -> CategoryData:
    def cases(assignments: Sequence[int]) -> list[Case]:
        return [(category.phrases(case), category.queue(case)) for case in assignments]

    return {
        "id": category.id,
        "rule": wording.fixed_rule(category, queues, category.train_nouns[0]),
        "condition": category.condition(0),
        "deciding": category.deciding,
        "twin": category.twin_id,
        "trainNouns": category.train_nouns,
        "heldOutNouns": category.eval_nouns,
        "trainCases": cases(category.train_assignments),
        "heldOutCases": cases(category.eval_assignments),
    }


def _by_category(rows: Sequence[Document], rules: RuleSet) -> list[list[DocumentData]]:
    documents: list[list[DocumentData]] = [[] for _ in rules.categories]
    for row in sorted(rows, key=lambda row: row["doc_index"]):
        documents[row["category_index"]].append(_document(row, rules.queues))
    return documents


def _document(row: Document, queues: Sequence[str]) -> DocumentData:
    """By lines, since JavaScript counts characters otherwise than `outcome_spans` does."""
    lines = row["text"].split("\n")
    rule = 1 + LAYOUTS[row["layout"]].before_rule
    endings = [f"{wording.OUTCOME} {name}." for name in queues]
    return {
        "id": row["id"],
        "index": row["doc_index"],
        "lines": lines,
        "outcomes": [
            next((q for q, end in enumerate(endings) if line.endswith(end)), None) for line in lines
        ],
        "rule": rule,
        "paraphrase": row["paraphrase_id"],
    }


def _episode(row: Row) -> dict[str, Any]:
    solvers = []
    for name, answer in row["solver_predictions"].items():
        errors = np.subtract(row["extra_solver_predictions"][name], row["extra_targets"])
        solvers.append({"name": name, "answer": answer, "rmse": float(np.sqrt(np.mean(errors**2)))})
    return {**row, "solvers": solvers}
