import json

import pytest

from routebench_dataset.errors import InputError
from routebench_dataset.rules import Property, RuleSet, default_rules


@pytest.mark.parametrize(
    ("text", "negative"),
    [
        ("is wet", "is not wet"),
        ("has a lid", "has no lid"),
        ("has an anchor", "has no anchor"),
        ("has antlers", "has no antlers"),
        ("needs oil / does not need oil", "does not need oil"),
        ("can fly / cannot fly", "cannot fly"),
        ("is silent / hums", "hums"),
        ("leaked / did not leak", "did not leak"),
        ("has an on/off switch", "has no on/off switch"),
    ],
)
def test_negation(text, negative):
    assert Property.parse(text).negative == negative


@pytest.mark.parametrize(
    "text", ["wet", "is not wet", "has no lid", "has two legs", "has been washed", "is black / white"]
)
def test_a_property_that_would_negate_badly_is_refused(text):
    with pytest.raises(InputError, match="Cannot negate"):
        Property.parse(text)


@pytest.mark.parametrize(
    "text",
    [
        "is open / closed",
        "is green / red",
        "is plastic / glass",
        "has spots / stripes",
        "locked / unlocked",
        "is wet/is dry",
        "has a lid/Has no lid",
        "is wet/ isn't wet",
        "is wet /not wet",
    ],
)
def test_a_negation_without_its_verb_or_its_spaces_is_refused(text):
    with pytest.raises(InputError, match="Cannot negate"):
        Property.parse(text)


def test_the_queue_follows_the_deciding_phrase():
    for category in default_rules().categories:
        for case in range(16):
            assert category.condition(category.queue(case)) in category.phrases(case)
            assert category.reversed().queue(case) != category.queue(case)


def test_a_rule_set_survives_json():
    rules = default_rules(queues=("North", "South"))
    assert RuleSet.from_json(json.loads(json.dumps(rules.to_json()))) == rules
    assert rules.fingerprint() != default_rules().fingerprint()


@pytest.mark.parametrize("count", [0, -1, 101])
def test_a_count_out_of_range_is_refused(count):
    with pytest.raises(InputError, match="from 1 to 100"):
        default_rules().first(count)
