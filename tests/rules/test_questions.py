import re
from collections import Counter
from itertools import product

import pytest

from routebench_dataset.errors import InputError
from routebench_dataset.rules import CONDITIONS, QUEUES, default_rules, make_questions, read_rules
from routebench_dataset.rules.questions import make_queries
from tests.rules.samples import write_published

RULES = default_rules().first(25)
ROWS = make_questions(RULES, CONDITIONS)


@pytest.mark.parametrize("condition", ["gold", "gold_reversed"])
def test_a_reader_of_the_prompt_alone_gets_gold_right(condition):
    for row in (row for row in ROWS if row["condition"] == condition):
        rule, question = row["prompt"].split("\n")
        queues = dict(re.findall(rf"If the {row['noun']} (.+?), it goes to (\w+)\.", rule))
        phrases = re.split(", | and ", question.removeprefix(f"The {row['noun']} ").partition(".")[0])
        assert [queues[phrase] for phrase in phrases if phrase in queues] == [row["answer"]]


def test_reversing_the_rule_reverses_every_answer():
    answers = {row["id"]: row["answer"] for row in ROWS}
    assert len(answers) == len(ROWS)
    assert all(
        answers[name.replace("gold_reversed", "direct")] != answers[name]
        for name in answers
        if "gold_reversed" in name
    )


def test_retrieval_names_the_phrase_that_leads_to_the_first_queue():
    for row in (row for row in ROWS if row["condition"] == "retrieval_rule"):
        category, queue = (
            RULES.categories[row["category_index"]],
            re.search(r"goes to (\w+)", row["prompt"])[1],
        )
        cases = [case for case in range(16) if row["answer"] in category.phrases(case)]
        assert {RULES.queues[category.queue(case)] for case in cases} == {queue}


def test_all_nouns_asks_about_each_held_out_noun():
    rows = make_questions(RULES.first(1), ["cloze"], all_nouns=True)
    assert {row["noun"] for row in rows} == set(RULES.categories[0].eval_nouns)


def test_a_template_words_the_question():
    rows = make_questions(
        RULES, ["direct"], template="{{x}} {noun}: {p1}; {p2}; {p3}; {p4}. {first}/{second}? "
    )
    category = RULES.categories[0]
    assert (
        rows[1]["prompt"] == f"{{x}} {category.eval_nouns[0]}: {'; '.join(category.phrases(0))}. Birch/Cedar?"
    )


@pytest.mark.parametrize(
    "template", ["{noun.__class__} {description}", "{noun}", "{noun} {", "{} {noun} {description}"]
)
def test_a_bad_template_is_refused(template):
    with pytest.raises(InputError, match="template"):
        make_questions(RULES, template=template)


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
