from collections import Counter
from dataclasses import replace
from random import Random

import pytest

from routebench_dataset.errors import InputError
from routebench_dataset.models.builtin import unfamiliar
from routebench_dataset.rules import RuleSet, default_rules, make_queries, make_questions, read_rules
from routebench_dataset.rules.category import ASSIGNMENTS, holds
from routebench_dataset.rules.draw import fair_splits, groups_of, held_out
from routebench_dataset.rules.guarantees import find_faults
from routebench_dataset.scoring.selectivity import score_selectivity

RULES = default_rules(rule_set="crossed")


def nouns_of(rules):
    return Counter((category.id, category.train_nouns, category.eval_nouns) for category in rules.categories)


def test_it_regroups_every_built_in_family_in_words_that_the_pocket_model_knows():
    assert nouns_of(RULES) == nouns_of(default_rules())
    assert [category.index for category in RULES.categories] == list(range(100))
    assert unfamiliar(RULES) == []


@pytest.mark.parametrize("seed", range(8))
def test_a_group_splits_two_and_two_and_is_asked_the_same_queries(seed):
    rules = default_rules(seed, rule_set="crossed")
    for group in groups_of(rules):
        assert all(sorted(member.queue(case) for member in group) == [0, 0, 1, 1] for case in ASSIGNMENTS)
        twins = {member.twin_id: member for member in group}
        assert all(member.condition(0) == twins[member.id].condition(1) for member in group)
        queries = make_queries(replace(rules, categories=group))
        asked = Counter((row["prompt"].replace(row["noun"], ""), row["answer"]) for row in queries)
        assert list(asked.values()) == [2] * 8


def test_any_split_that_suits_two_properties_gives_both_the_same_queries():
    for one in range(4):
        for other in range(one):
            for trained in {*fair_splits(one)} & {*fair_splits(other)}:
                member = replace(
                    RULES.categories[0], train_assignments=trained, eval_assignments=held_out(trained)
                )
                first, second = (make_queries(RuleSet((replace(member, deciding=k),))) for k in (one, other))
                assert [row["id"] for row in first] == [row["id"] for row in second]


def noun_blind_scores(answer):
    """`answer` is given a group's deciding properties, an assignment and an order, and picks a queue."""
    rules = RULES.first(8)
    deciding = [sorted({member.deciding for member in group}) for group in groups_of(rules)]
    rows = make_questions(rules, ["direct"])
    picks = [answer(deciding[row["category_index"] // 4], row["assignment"], row["order"]) for row in rows]
    return score_selectivity([rules.queues[pick] for pick in picks], rows)["direct"]


@pytest.mark.parametrize("seed", range(10))
def test_any_answerer_that_ignores_the_noun_is_at_chance(seed):
    scores = noun_blind_scores(lambda *seen: Random(repr((seed, seen))).randrange(2))
    assert scores["accuracy"] == 0.5
    assert scores["selectivity_directed"] <= 0


@pytest.mark.parametrize(("followed", "selectivity"), [(1, 1 / 3), (2, 2 / 3)])
def test_undirected_selectivity_rewards_following_the_deciding_properties_blindly(followed, selectivity):
    scores = noun_blind_scores(lambda deciding, case, _: sum(holds(case, k) for k in deciding[:followed]) % 2)
    assert (scores["accuracy"], scores["selectivity"]) == (0.5, pytest.approx(selectivity))


@pytest.mark.parametrize(
    ("change", "guarantee", "cause"),
    [
        (lambda one: replace(one, train_assignments=one.eval_assignments), "groups_crossed", "trained cases"),
        (lambda one: one.reversed(), "groups_crossed", "different rules"),
        (lambda one: replace(one, deciding=spare_property()), "groups_crossed", "two and two"),
        (lambda one: replace(one, properties=RULES.categories[4].properties), "groups_distinct", "shares"),
    ],
)
def test_a_broken_group_is_found(change, guarantee, cause):
    broken = replace(RULES, categories=(change(RULES.categories[0]), *RULES.categories[1:8]))
    assert any(fault.guarantee == guarantee and cause in fault.cause for fault in find_faults(broken))


def spare_property():
    return min({0, 1, 2, 3} - {member.deciding for member in RULES.categories[:4]})


def test_it_is_cut_only_between_groups_even_after_it_was_stored():
    stored = RuleSet.from_json(RULES.to_json())
    assert stored == RULES
    assert all(find_faults(stored.first(count)) == [] for count in (4, 8, 12, 24, 48))
    with pytest.raises(InputError, match="Choose 24 or 28"):
        stored.first(25)


def test_it_takes_no_file_and_no_other_name():
    with pytest.raises(InputError, match="built-in categories"):
        read_rules("mine.csv", rule_set="crossed")
    with pytest.raises(InputError, match="Did you mean 'crossed'"):
        read_rules(None, rule_set="cross")
