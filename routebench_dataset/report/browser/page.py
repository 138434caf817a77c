"""The page itself: its data, its template and its scripts."""

from dataclasses import asdict

from routebench_dataset.report.browser.answers import ModelAnswers
from routebench_dataset.report.browser.categories import category_data, documents_by_category
from routebench_dataset.report.browser.grid import Grid
from routebench_dataset.report.browser.questions import asked_data
from routebench_dataset.report.browser.rankings import AttributionData
from routebench_dataset.report.browser.regimes import Regimes
from routebench_dataset.report.glossary import glossary
from routebench_dataset.report.site import render_page
from routebench_dataset.rules import CONDITIONS
from routebench_dataset.rules.category import CROSSED

# They are joined into one script, in this order. Only the last does anything when it is read.
SCRIPTS = (
    *("elements", "address", "search"),
    *("documents", "cases", "questions", "rankings", "category", "corpora"),
    *("plots", "signs", "solvers", "episodes"),
    "start",
)


def browser_page(
    grid: Grid,
    regimes: Regimes,
    template: str,
    answers: ModelAnswers | None,
    attribution: AttributionData | None,
) -> str:
    rules = grid.taught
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
