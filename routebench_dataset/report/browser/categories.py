"""Each category's rule, cases and documents."""

from collections.abc import Sequence
from typing import TypedDict

from routebench_dataset.rules import LAYOUTS, Category, Document, RuleSet, wording
from routebench_dataset.rules.category import CROSSED
from routebench_dataset.rules.crossed import groups_of


class CaseData(TypedDict):
    text: str
    queue: int


class CategoryData(TypedDict):
    id: str
    rule: str
    conditions: list[str]
    """The phrase that leads to each queue."""
    properties: list[str]
    twin: str | None
    group: int | None
    """In the crossed rule set, counted from 1."""
    trainNouns: Sequence[str]
    heldOutNouns: Sequence[str]
    trainCases: list[CaseData]
    heldOutCases: list[CaseData]


class DocumentData(TypedDict):
    id: str
    index: int
    lines: list[str]
    outcomes: list[int | None]
    """The queue that each line ends with."""
    rule: int
    """The line that states it."""
    paraphrase: str | None


def category_data(rules: RuleSet) -> list[CategoryData]:
    groups = groups_of(rules) if rules.name == CROSSED else []
    group_of = {member.id: number for number, members in enumerate(groups, 1) for member in members}
    return [_category(category, rules.queues, group_of.get(category.id)) for category in rules.categories]


def documents_by_category(rows: Sequence[Document], rules: RuleSet) -> list[list[DocumentData]]:
    documents: list[list[DocumentData]] = [[] for _ in rules.categories]
    for row in sorted(rows, key=lambda row: row["doc_index"]):
        documents[row["category_index"]].append(_document(row, rules.queues))
    return documents


def _category(category: Category, queues: Sequence[str], group: int | None) -> CategoryData:
    def cases(assignments: Sequence[int]) -> list[CaseData]:
        return [
            {"text": wording.join_phrases(category.phrases(case)), "queue": category.queue(case)}
            for case in assignments
        ]

    return {
        "id": category.id,
        "rule": wording.fixed_rule(category, queues, category.train_nouns[0]),
        "conditions": [category.condition(queue) for queue in range(len(queues))],
        "properties": [item.positive for item in category.properties],
        "twin": category.twin_id,
        "group": group,
        "trainNouns": category.train_nouns,
        "heldOutNouns": category.eval_nouns,
        "trainCases": cases(category.train_assignments),
        "heldOutCases": cases(category.eval_assignments),
    }


def _document(row: Document, queues: Sequence[str]) -> DocumentData:
    """By lines, since JavaScript counts characters otherwise than `outcome_spans` does."""
    lines = row["text"].split("\n")
    endings = [f"{wording.OUTCOME} {name}." for name in queues]
    return {
        "id": row["id"],
        "index": row["doc_index"],
        "lines": lines,
        "outcomes": [
            next((q for q, end in enumerate(endings) if line.endswith(end)), None) for line in lines
        ],
        "rule": 1 + LAYOUTS[row["layout"]].before_rule,
        "paraphrase": row["paraphrase_id"],
    }
