"""The few held-out questions whose answers an attribution method must trace to their documents."""

from functools import cache
from itertools import combinations

from routebench_dataset.rules.category import PROPERTIES, RuleSet, holds
from routebench_dataset.rules.questions import Question, make_questions

Pair = tuple[int, int]


def make_queries(rules: RuleSet) -> list[Question]:
    """Choose four `direct` questions a category: each queue is the answer once in each order.

    They ask about the first held-out noun and four held-out assignments, and depend on no other category.

    Args:
        rules: The categories to ask about.

    Returns:
        Rows of `make_questions`, with their ids, category by category.
    """
    cases = {one.id: query_cases(one.eval_assignments, one.deciding) for one in rules.categories}
    return [
        question
        for question in make_questions(rules, ["direct"])
        if question["assignment"] in cases[question["category_id"]][question["order"]]
    ]


@cache
def query_cases(held_out: tuple[int, ...], deciding: int) -> dict[str, Pair]:
    """For each order, two assignments that differ in the deciding property and in the most others."""
    pairs = [pair for pair in combinations(sorted(held_out), 2) if holds(pair[0] ^ pair[1], deciding)]
    first, second = max(
        ((one, other) for one, other in combinations(pairs, 2) if not {*one} & {*other}),
        key=lambda both: sum(all(holds(a ^ b, k) for a, b in both) for k in range(PROPERTIES)),
    )
    return {"ab": first, "ba": second}
