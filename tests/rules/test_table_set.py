from dataclasses import replace

import pytest
from datasets import load_dataset
from hypothesis import given
from hypothesis import strategies as st

from routebench_dataset import InputError, build, evaluate_rules, train_lora, verify
from routebench_dataset.rules import RuleSet, default_rules, make_documents, make_questions
from routebench_dataset.rules.category import holds
from routebench_dataset.rules.guarantees import find_faults
from routebench_dataset.scoring.selectivity import score_selectivity, score_shortcuts

TABLE = default_rules(rule_set="table")


@given(st.integers(0, 5), st.integers(0, 99))
def test_no_property_explains_the_trained_cases_and_all_else_is_as_in_the_default_set(seed, index):
    category, plain = (default_rules(seed, rule_set=name).categories[index] for name in ("table", "default"))
    queues = [category.queue(case) for case in category.train_assignments]
    assert sum(queues) == sum(map(category.queue, category.eval_assignments)) == 4
    for k in range(4):
        agree = sum(
            holds(case, k) == queue for case, queue in zip(category.train_assignments, queues, strict=True)
        )
        assert 2 <= agree <= 6
    assert category.to_row() == plain.to_row() | {"cedar_cases": list(category.cedar_cases)}


def test_its_documents_are_the_default_ones_with_other_queues_and_no_rule():
    tabled = make_documents(TABLE.first(3), 2, None, "cases_only")
    for ours, plain in zip(tabled, make_documents(default_rules().first(3), 2, None), strict=True):
        assert "Rule" not in ours["text"]
        assert sorted(ours["text"].split()) == sorted(plain["text"].partition("\nRule:")[0].split())
    with pytest.raises(InputError, match="no rule for a log8 document"):
        make_documents(TABLE, 1, None, "log8")


def test_it_is_stored_whole_and_the_look_up_is_at_chance_on_it():
    assert RuleSet.from_json(TABLE.to_json()) == TABLE
    look_up = score_shortcuts(TABLE)["nearest_case"]
    assert look_up["accuracy_seen"] == 1
    assert look_up["intervals"]["accuracy"][0] < 0.5 < look_up["intervals"]["accuracy"][1]


def test_a_table_that_is_a_rule_is_a_fault():
    (one,) = default_rules().first(1).categories
    ruled = replace(one, cedar_cases=tuple(case for case in one.train_assignments if not one.queue(case)))
    assert "no_rule" in {fault.guarantee for fault in find_faults(replace(TABLE, categories=(ruled,)))}


def test_gold_follows_the_rule_that_it_states():
    gold = (make_questions(rules.first(2), ["gold"]) for rules in (TABLE, default_rules()))
    assert next(gold) == next(gold)


def test_an_answerer_that_knows_only_the_seen_cases_is_read_as_a_table():
    rows = make_questions(default_rules().first(10), ["direct"])
    result = score_selectivity(
        [row["choices"][0] if row["held_out"] else row["answer"] for row in rows], rows
    )
    assert (result["direct"]["accuracy_seen"], result["direct"]["accuracy"]) == (1, 0.5)
    assert "a table, and no rule" in result["reading"]
    assert "a table," not in score_selectivity([row["choices"][0] for row in rows], rows)["reading"]


def test_held_out_answers_that_follow_the_deciding_property_are_not_a_table():
    """Some categories have the rule backwards, so accuracy alone could be chance."""
    rows = make_questions(default_rules().first(25), ["direct"])

    def answer(row):
        if not row["held_out"] or row["category_index"] < 8:
            return row["answer"]
        return min({*row["choices"]} - {row["answer"]}) if row["category_index"] < 12 else "Cedar"

    result = score_selectivity(list(map(answer, rows)), rows)
    assert result["direct"]["intervals"]["accuracy"][0] < 0.5
    assert "no rule" not in result["reading"]


def test_a_slight_lead_on_the_seen_cases_is_not_a_table():
    rows = make_questions(default_rules().first(25), ["direct"])
    known = {(row["category_id"], row["assignment"]) for row in rows if not row["held_out"]}
    known = set(sorted(known)[::3])
    answers = [
        row["answer"] if (row["category_id"], row["assignment"]) in known else row["choices"][0]
        for row in rows
    ]
    result = score_selectivity(answers, rows)
    assert result["direct"]["intervals"]["accuracy_seen"][0] > result["direct"]["accuracy"] == 0.5
    assert "a table," not in result["reading"]


@pytest.mark.parametrize(
    "options", [{"rule_set": "table"}, {"layout": "cases_only"}, {"layout": "rule_only"}], ids=str
)
def test_a_build_verifies(tmp_path, options):
    configs = ["c8_d2", "categories", "questions_c8", "queries"]
    (name,) = build("corpora", tmp_path, configs=configs, **options)["datasets"]
    assert verify(tmp_path / name)["passed"]
    text = load_dataset(str(tmp_path / name), "c8_d2", split="train")[0]["text"]
    assert ("Rule:" in text, "sent to" in text) == (
        (True, False) if "rule_only" in str(options) else (False, True)
    )


def test_it_has_no_paraphrases(tmp_path):
    with pytest.raises(InputError, match="no rules to state"):
        build("paraphrases", tmp_path, rule_set="table")


def test_a_trained_model_learns_the_seen_cases_and_is_at_chance_on_the_rest(tmp_path):
    cell = {"categories": 8, "docs": 20, "conditions": ["direct"], "checkpoints": 0, "steps": 150}
    scores = train_lora(out=tmp_path, recipe="pocket", rule_set="table", **cell)["scores"]
    assert scores["direct"]["accuracy_seen"] > 0.85
    assert "a table, and no rule" in scores["reading"]
    assert (
        evaluate_rules(tmp_path, conditions=["direct"], seed=0)["direct"]["accuracy"]
        == scores["direct"]["accuracy"]
    )
