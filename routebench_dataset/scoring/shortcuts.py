"""Answerers that have not learned the rules. Their scores show what a figure is worth."""

from collections.abc import Callable
from typing import cast

from routebench_dataset.results.selectivity import ConditionSummary
from routebench_dataset.rules.category import Category, RuleSet
from routebench_dataset.rules.questions import Question, assignment_of, make_questions
from routebench_dataset.scoring.selectivity import score_selectivity
from routebench_dataset.scoring.shortcut_reach import nearest_votes


def score_shortcuts(rules: RuleSet) -> dict[str, ConditionSummary]:
    """The `direct` metrics of each shortcut, without the figures of single categories."""
    categories = {category.id: category for category in rules.categories}
    first_with = {frozenset(category.properties): category for category in reversed(rules.categories)}

    def nearest_case(row: Question, category: Category) -> str:
        trained = {case: rules.queues[category.queue(case)] for case in category.train_assignments}
        # A tie goes to the first named: half right over both orders.
        return max(row["choices"], key=nearest_votes(assignment_of(row), trained).count)

    def ignores_noun(row: Question, category: Category) -> str:
        known = first_with[frozenset(category.properties)]
        return rules.queues[known.condition(0) not in category.phrases(assignment_of(row))]

    answerers: dict[str, Callable[[Question, Category], str]] = {
        "constant": lambda row, category: rules.queues[0],
        "first_named": lambda row, category: row["choices"][0],
        "nearest_case": nearest_case,
        "ignores_noun": ignores_noun,
    }
    rows = make_questions(rules, ["direct"])
    scores = {}
    for name, answer in answerers.items():
        direct = score_selectivity([answer(row, categories[row["category_id"]]) for row in rows], rows)[
            "direct"
        ]
        scores[name] = cast(
            ConditionSummary, {key: part for key, part in direct.items() if key != "per_category"}
        )
    return scores
