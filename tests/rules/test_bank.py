from dataclasses import replace

import pytest

from routebench_dataset.errors import InputError
from routebench_dataset.rules import default_rules, frame_bank
from routebench_dataset.rules.bank import StatementChecker, frame_statements, frames
from routebench_dataset.rules.wording import WordFinder, words

RULES = default_rules()


def test_frames_are_many_and_differ():
    assert len({words(frame) for frame in frames()}) == len(frames()) >= 120
    lengths = [len(words(frame)) for frame in frames()]
    assert max(lengths) > 3 * min(lengths)
    assert all(
        slot in frame for frame in frames() for slot in ("{noun}", "{when}", "{queue}", "{other_queue}")
    )


def test_every_frame_passes_the_checks_and_is_true_of_one_direction_only():
    category, checker = RULES.categories[0], StatementChecker(RULES)
    statements = frame_statements(category, RULES.queues)
    assert [text for text in statements if checker.faults(text, category)] == []
    assert not statements & frame_statements(category.reversed(), RULES.queues)


def test_thirty_statements_a_category_with_either_queue_first():
    bank = frame_bank(RULES)
    assert {len({item.text for item in items}) for items in bank.values()} == {30}
    texts = [item.text for items in bank.values() for item in items]
    assert 0.45 < sum(text.index("Cedar") < text.index("Birch") for text in texts) / len(texts) < 0.55
    assert frame_bank(RULES.first(2))["footwear"] == bank["footwear"] != frame_bank(RULES, 1)["footwear"]


def test_frames_that_hold_a_reserved_word_are_left_out():
    categories = tuple(replace(c, eval_nouns=("case", "form")) for c in RULES.categories[:3])
    rules = replace(RULES, categories=categories, queues=("Left", "Right"))
    used = {word for items in frame_bank(rules).values() for item in items for word in item.text.split()}
    assert not {word.strip(".,;:") for word in used} & {"case", "cases", "form", "left", "right"}
    with pytest.raises(InputError, match="too common"):
        frame_bank(replace(rules, queues=("The", "And")))


CHECKER = StatementChecker(RULES)
GOOD = "If the {noun} is painted it goes to Cedar, and otherwise to Birch."


@pytest.mark.parametrize(
    ("check", "text"),
    [
        ("placeholder", GOOD.replace("{noun}", "chair")),
        ("placeholder", GOOD.replace("{noun}", "{{noun}}")),
        ("placeholder", GOOD.replace("the {noun}", "a {noun}")),
        ("placeholder", GOOD.replace("{noun}", "{noun}s")),
        ("both_directions", GOOD.replace("Birch", "Birchwood")),
        ("plain_text", GOOD.replace("Cedar", "**Cedar**")),
        ("plain_text", "- " + GOOD),
        ("plain_text", GOOD.replace(", ", ",\n")),
        ("length", GOOD + " Yes. Really. Always."),
        ("length", "{noun}: Cedar, Birch."),
        ("length", "Now " * 80 + GOOD),
        ("outcome_wording", GOOD.replace("goes", "is Sent")),
        ("held_out_noun", GOOD + " Not so for mugs."),
    ],
)
def test_each_check_fails_alone(check, text):
    assert list(CHECKER.faults(text, RULES.categories[0])) == [check]


def test_a_duplicate_may_differ_in_case_and_punctuation():
    assert CHECKER.faults(GOOD, RULES.categories[0]) == {}
    assert list(CHECKER.faults(GOOD, RULES.categories[0], [GOOD.upper().replace(",", ";")])) == ["duplicate"]


def test_words_are_found_whole_in_any_case_and_as_plurals():
    finder = WordFinder(["tea cup", "box", "trolley", "berry", "A"])
    assert finder.find("Tea-cups, BOXES and trolleys of berries") == ["berry", "box", "tea cup", "trolley"]
    assert finder.find("as teacup, boxer, tea") == []
