"""The reading never credits a shortcut with a rule."""

import random
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from routebench_dataset.rules import default_rules, make_questions
from routebench_dataset.rules.draw import held_out, lookup_accuracy
from routebench_dataset.scoring.selectivity import score_selectivity

RULES = default_rules().first(25)


def split_at_random(seed, keep=lambda accuracy: True):
    """Any four cases of each queue, as in CATT's published splits."""
    draw, categories = random.Random(seed), []
    for category in RULES.categories[:8]:
        sides = [[case for case in range(16) if category.queue(case) == queue] for queue in (0, 1)]
        while True:
            trained = tuple(case for side in sides for case in draw.sample(side, 4))
            if keep(lookup_accuracy(trained, category.deciding)):
                break
        categories.append(replace(category, train_assignments=trained, eval_assignments=held_out(trained)))
    return replace(RULES, categories=tuple(categories))


def look_up(rules, on_ties="Cedar"):
    def answer(row):
        category = rules.categories[row["category_index"]]
        distance = {case: (case ^ row["assignment"]).bit_count() for case in category.train_assignments}
        votes = [category.queue(case) for case in distance if distance[case] == min(distance.values())]
        return on_ties if 2 * sum(votes) == len(votes) else rules.queues[2 * sum(votes) > len(votes)]

    return answer


def right(row):
    return row["answer"]


def reading(rules, answer, conditions=("direct",)):
    rows = make_questions(rules, conditions)
    return score_selectivity([answer(row) for row in rows], rows)["reading"]


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.sampled_from(["Cedar", "Birch"]))
def test_a_look_up_is_never_called_a_rule(seed, on_ties):
    rules = split_at_random(seed)
    assert "within a look-up table's reach" in reading(rules, look_up(rules, on_ties))


def test_a_rule_is_still_seen_where_a_look_up_does_well():
    rules = split_at_random(0, lambda accuracy: 0.8 < accuracy < 0.9)
    assert "stored and used" in reading(rules, right)


def test_questions_that_a_look_up_gets_right_cannot_show_a_rule():
    assert "cannot show a rule" in reading(split_at_random(0, lambda accuracy: accuracy == 1), right)


@pytest.mark.parametrize(
    ("knows_rules", "expected"), [(True, "is stored (cloze)"), (False, "may not be stored")]
)
def test_cloze_shows_storage_only_beyond_a_look_up(knows_rules, expected):
    rules = split_at_random(0, lambda accuracy: 0.8 < accuracy < 0.9)
    assert expected in reading(rules, right if knows_rules else look_up(rules), ["cloze"])


def test_one_rule_for_both_twins_is_not_called_their_rules():
    first_with = {frozenset(category.properties): category for category in reversed(RULES.categories)}

    def ignoring_the_noun(row):
        category = RULES.categories[row["category_index"]]
        known = first_with[frozenset(category.properties)]
        return RULES.queues[known.condition(0) not in category.phrases(row["assignment"])]

    assert "not tied to their nouns" in reading(RULES, ignoring_the_noun)


@pytest.mark.parametrize("condition", ["retrieval_property", "retrieval_rule"])
def test_retrieving_one_rule_for_a_whole_crossed_group_is_not_called_storing_theirs(condition):
    rules = default_rules(rule_set="crossed")
    first = {(row["order"], *row["choices"]): row["answer"] for row in make_questions(rules, [condition])}
    assert "is stored (" not in reading(rules, lambda row: first[row["order"], *row["choices"]], [condition])
    assert "is stored (" in reading(rules, right, [condition])


def test_categories_that_cancel_out_are_not_called_chance():
    def half_backwards(row):
        flipped = row["condition"] == "direct" and row["category_index"] % 2
        return next(choice for choice in row["choices"] if (choice != row["answer"]) == flipped)

    assert "Too few categories agree" in reading(RULES.first(6), half_backwards, ["direct", "gold", "cloze"])
