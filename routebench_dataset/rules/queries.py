"""The few held-out questions whose answers an attribution method must trace to their documents."""

from functools import cache
from itertools import combinations

import pyarrow as pa

from routebench_dataset.rules.category import PROPERTIES, RuleSet, holds
from routebench_dataset.rules.configs import DOC_COUNTS
from routebench_dataset.rules.documents import document_id
from routebench_dataset.rules.questions import QUESTION_SCHEMA, Question, make_questions

QUERY_SCHEMA = QUESTION_SCHEMA.append(pa.field("document_ids", pa.list_(pa.string())))

Pair = tuple[int, int]


class StoredQuery(Question):
    """A row of `QUERY_SCHEMA`."""

    document_ids: list[str]
    """Its category's documents in the grid's largest cell. A cell with N a category has the first N."""


def make_queries(rules: RuleSet) -> list[Question]:
    """Choose four `direct` questions a category: each queue is the answer once in each order.

    They ask about the first held-out noun and four held-out assignments, and depend on no other category.

    Args:
        rules: The categories to ask about.

    Returns:
        Rows of `make_questions`, with their ids, category by category.
    """
    cases = {one.id: _query_cases(one.eval_assignments, one.deciding) for one in rules.categories}
    return [
        question
        for question in make_questions(rules, ["direct"])
        if question["assignment"] in cases[question["category_id"]][question["order"]]
    ]


def stored_queries(rules: RuleSet) -> list[StoredQuery]:
    """The rows of the `queries` config."""
    return [
        {**query, "document_ids": [document_id(query["category_id"], k) for k in range(max(DOC_COUNTS))]}
        for query in make_queries(rules)
    ]


@cache
def _query_cases(held_out: tuple[int, ...], deciding: int) -> dict[str, Pair]:
    """For each order, two assignments that differ in the deciding property and in the most others."""
    pairs = [pair for pair in combinations(sorted(held_out), 2) if holds(pair[0] ^ pair[1], deciding)]
    first, second = max(
        ((one, other) for one, other in combinations(pairs, 2) if not {*one} & {*other}),
        key=lambda both: sum(all(holds(a ^ b, k) for a, b in both) for k in range(PROPERTIES)),
    )
    return {"ab": first, "ba": second}
