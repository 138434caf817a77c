from dataclasses import replace

import pytest

from routebench_dataset.errors import InputError
from routebench_dataset.rules import Property, default_rules
from routebench_dataset.rules.guarantees import GUARANTEES, check_queues, find_faults

RULES = default_rules()
FIRST, SECOND = RULES.categories[:2]


def split(*trained):
    unseen = tuple(sorted(set(range(16)) - set(trained)))
    return {"deciding": 0, "train_assignments": trained, "eval_assignments": unseen}


def properties(*texts):
    return {"properties": (*map(Property.parse, texts), *SECOND.properties[len(texts) :])}


PLANTED = [
    ("nouns_unique", {"train_nouns": ("boot", "Chair")}),
    ("nouns_held_out", {"train_nouns": ("boot", "sofa shoe")}),
    ("nouns_held_out", properties("has mugs")),
    ("nouns_held_out", {"eval_nouns": ("log",)}),
    ("properties_independent", properties("is wet", "is dry")),
    ("properties_independent", properties("floats / sinks", "sinks / floats")),
    ("words_neutral", properties("has a birch sole")),
    ("words_neutral", properties("is made of oak / is made of cedar")),
    ("splits_balanced", split(0, 1, 3, 5, 7, 9, 11, 14)),
    ("splits_balanced", {"eval_assignments": SECOND.train_assignments}),
    ("rule_identifiable", split(0, 3, 4, 7, 8, 11, 12, 15)),
    ("held_out_flips", split(0, 3, 5, 6, 9, 10, 12, 15)),
    ("lookup_fails", split(*range(8))),
    ("twins_differ", {"twin_id": FIRST.id}),
    ("twins_differ", vars(FIRST) | {"id": SECOND.id, "twin_id": FIRST.id}),
    ("first_eight_distinct", properties("is painted")),
]


@pytest.mark.parametrize(("guarantee", "changes"), PLANTED)
def test_a_planted_fault_is_found(guarantee, changes):
    rules = replace(RULES, categories=(FIRST, replace(SECOND, **changes), *RULES.categories[2:8]))
    assert (guarantee, SECOND.id) in {(fault.guarantee, fault.category.id) for fault in find_faults(rules)}


def test_too_few_twins_is_a_fault_of_the_built_in_set_alone():
    rules = replace(RULES, categories=tuple(replace(c, twin_id=None) for c in RULES.categories))
    assert [fault.guarantee for fault in find_faults(rules)] == ["enough_twins"] * 3
    assert find_faults(replace(rules, origin="own file")) == []
    planted_with_their_rule_set = {"groups_crossed", "groups_distinct", "no_rule"}
    assert {name for name, _ in PLANTED} | {"enough_twins"} | planted_with_their_rule_set == set(GUARANTEES)


@pytest.mark.parametrize(
    "queues",
    ["AB", ["Oak"], ["Oak", "oak"], ["Bay 1", "Bay 12"], ["Oak", " "], ["Oak", "a\nb"], ["Oak", "{noun}"]],
)
def test_bad_queue_names(queues):
    with pytest.raises(InputError, match="queue"):
        check_queues(queues)


def test_a_queue_name_that_a_property_suggests_is_refused():
    with pytest.raises(InputError, match="is blue"):
        default_rules(queues=("Red", "Blue"))
    assert default_rules(queues=("A", "B")).queues == ("A", "B")
    assert default_rules(queues=("Yes", "No")).queues == ("Yes", "No")
