import pytest

from routebench_dataset.rules import default_rules
from routebench_dataset.rules.bank import StatementChecker
from routebench_dataset.rules.wording import WordFinder

RULES = default_rules()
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
