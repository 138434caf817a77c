from collections import Counter
from itertools import product

import pytest

from routebench_dataset.rules import QUEUES, default_rules, make_questions, read_rules
from routebench_dataset.rules.questions import make_queries
from tests.rules.samples import write_published


def assert_balanced_and_held_out(rules):
    queries = make_queries(rules)
    assert Counter((row["category_id"], row["answer"], row["order"]) for row in queries) == dict.fromkeys(
        product([category.id for category in rules.categories], QUEUES, ("ab", "ba")), 1
    )
    assert len({(row["category_id"], row["assignment"]) for row in queries}) == len(queries)
    direct = {row["id"]: row for row in make_questions(rules, ["direct"])}
    assert all(row["held_out"] and row == direct[row["id"]] for row in queries)


@pytest.mark.parametrize("seed", [0, 7])
def test_each_queue_is_the_answer_once_in_each_order(seed):
    assert_balanced_and_held_out(default_rules(seed))


def test_a_published_split_has_queries_too(tmp_path):
    assert_balanced_and_held_out(read_rules(write_published(tmp_path)))


def test_the_queries_of_fewer_categories_are_a_prefix():
    assert make_queries(default_rules().first(14)) == make_queries(default_rules())[:56]
