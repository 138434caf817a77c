import json
from dataclasses import replace

import evaluate
import pytest

from routebench_dataset import InputError, evaluate_rules, metric_path
from routebench_dataset.evaluation.answers import spread
from routebench_dataset.models.hf.local import LocalModel
from routebench_dataset.models.record import ModelRecord, TrainingRules
from routebench_dataset.rules import default_rules, make_questions
from routebench_dataset.rules.wording import fixed_rule
from tests.tiny import tiny

RULES = default_rules()
ANSWERS = {row["prompt"]: row["answer"] for row in make_questions(RULES.first(5))}


class Recaller:
    """Knows each rule, and can apply one only when it is in the prompt."""

    def __init__(self, fail_after=None):
        self.prompts, self.fail_after = [], fail_after

    def __getstate__(self):
        """Neither its log nor its interruption decides an answer."""

    def __call__(self, prompt, choices):
        if len(self.prompts) == self.fail_after:
            raise KeyboardInterrupt
        self.prompts.append(prompt)
        if choices is None:
            category = next(c for c in RULES.categories if f" {c.eval_nouns[0]}." in prompt)
            return fixed_rule(category, RULES.queues, category.eval_nouns[0])
        return ANSWERS[prompt] if prompt.startswith("Rule:") else choices[0]


def test_self_is_asked_under_the_models_own_recollection():
    model = Recaller()
    result = evaluate_rules(model, categories=5)
    assert [result[name]["selectivity"] for name in ("direct", "cloze", "gold", "self")] == [0, 0, 1, 1]
    assert result["self"]["recollections"]["sofa"] == fixed_rule(RULES.categories[0], RULES.queues, "sofa")
    assert sum(prompt.startswith("State the rule") for prompt in model.prompts) == 5
    assert "but not used" in result["reading"]


def test_the_command_the_call_and_the_module_agree(llama_folder, tmp_path, cli):
    saved = tmp_path / "answers.jsonl"
    command = cli("eval", "rules", llama_folder, "--categories", 2, "--save", saved, "--json").json()
    metric = evaluate.load(metric_path("selectivity"))
    assert (
        command
        == evaluate_rules(llama_folder, categories=2)
        == metric.compute(model=llama_folder, categories=2)
    )

    lines = {line["id"]: line for line in map(json.loads, saved.read_text().splitlines())}
    rows = make_questions(RULES.first(2))
    again = metric.compute(predictions=[lines[row["id"]]["prediction"] for row in rows], references=rows)
    assert all(
        again[name]["per_category"] == command[name]["per_category"]
        for name in ("direct", "self", "retrieval_rule")
    )
    assert all(len(lines[row["id"]]["scores"]) == len(row["choices"]) for row in rows)
    assert 0 < command["direct"]["choice_mass"] < 1

    table = cli("eval", "rules", llama_folder, "--categories", 2, "--save", saved)
    assert command["reading"] in table.out
    assert "Resuming: 232 of 232" in table.err


def test_an_interrupted_evaluation_resumes(tmp_path):
    saved = tmp_path / "answers.jsonl"
    with pytest.raises(KeyboardInterrupt):
        evaluate_rules(Recaller(fail_after=150), categories=3, save=saved)
    saved.write_bytes(saved.read_bytes()[:-25])
    whole_lines = saved.read_text().count("\n")
    model = Recaller()
    assert evaluate_rules(model, categories=3, save=saved) == evaluate_rules(Recaller(), categories=3)
    assert whole_lines > 100
    assert len(model.prompts) == 348 - whole_lines + 2 + len(
        spread(range(whole_lines))
    )  # two rules to recall
    assert len([json.loads(line) for line in saved.read_text().splitlines()]) == 348


def test_saved_answers_are_never_passed_off_as_anothers(tmp_path):
    saved, options = tmp_path / "answers.jsonl", {"categories": 1, "conditions": ["cloze"]}
    evaluate_rules(LocalModel(*tiny("gpt2"), name="same"), save=saved, **options)
    before = saved.read_bytes()
    with pytest.raises(InputError, match="another model"):
        evaluate_rules(LocalModel(*tiny("gpt2", seed=1), name="same"), save=saved, **options)
    with pytest.raises(InputError, match="another version"):
        evaluate_rules(LocalModel(*tiny("gpt2"), name="same"), save=saved, queues=("Oak", "Elm"), **options)
    assert saved.read_bytes() == before


def test_saved_answers_are_not_reused_after_one_weight_is_edited(tmp_path):
    model = LocalModel(*tiny("gpt2"), name="same")
    options = {"categories": 1, "conditions": ["cloze"], "save": tmp_path / "answers.jsonl"}
    evaluate_rules(model, **options)
    model.model.lm_head.weight.data[250, 1] *= -1
    with pytest.raises(InputError, match="another model"):
        evaluate_rules(model, **options)


@pytest.mark.parametrize("text", ["my notes", "my notes\n", '{"id": 1}\n'])
def test_a_file_of_the_users_is_not_written_to(tmp_path, text):
    (tmp_path / "notes").write_text(text)
    with pytest.raises(InputError, match="not an answer that we saved"):
        evaluate_rules(Recaller(), categories=1, save=tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == text


def test_an_adapter_is_asked_about_what_it_was_taught():
    model = LocalModel(*tiny("gpt2"), name="adapter")
    model.record = ModelRecord(TrainingRules(default_rules(5), 2))
    result = evaluate_rules(model, conditions=["cloze"], untrained=3)
    assert result["settings"]["rules"] == default_rules(5).first(2).fingerprint()[:16]
    assert list(result["cloze"]["per_category"]) == [c.id for c in RULES.categories[:2]]
    assert list(result["untrained"]["cloze"]["per_category"]) == [c.id for c in RULES.categories[2:5]]
    with pytest.raises(InputError, match="at least 0, not -1"):
        evaluate_rules(model, untrained=-1)
    with pytest.raises(InputError, match="--untrained 98"):
        evaluate_rules(model, categories=100)
    with pytest.raises(InputError, match="other rules"):
        evaluate_rules(model, seed=0)


def test_a_record_that_names_other_twins_holds_the_same_rules():
    model, rules = LocalModel(*tiny("gpt2"), name="adapter"), default_rules().first(2)
    first, second = rules.categories
    model.record = ModelRecord(
        TrainingRules(replace(rules, categories=(replace(first, twin_id=second.id), second)), 1)
    )
    assert evaluate_rules(model, seed=0, conditions=["cloze"])["cloze"]["categories"] == 1


def test_an_untrained_model_retrieves_at_chance_and_not_by_length():
    model, conditions = LocalModel(*tiny("gpt2"), name="random"), ["retrieval_property", "retrieval_rule"]
    result = evaluate_rules(model, conditions=conditions)
    for name, chance in zip(conditions, (0.25, 0.125), strict=True):
        assert result[name]["chance"] == chance
        assert result[name]["accuracy"] == pytest.approx(chance, abs=3 * (chance * (1 - chance) / 100) ** 0.5)

    def prefers_short(prompt, choices):
        return [-len(choice) + (choice == ANSWERS.get(prompt)) / 10 for choice in choices]

    result = evaluate_rules(prefers_short, categories=3, conditions=conditions)
    assert [result[name]["accuracy"] for name in conditions] == [1, 1]


def test_catts_question_is_asked_by_name_and_recorded_in_full():
    prompts = []
    options = {"categories": 1, "conditions": ["direct"]}
    result = evaluate_rules(
        lambda prompt: prompts.append(prompt) or "Cedar", question_template="catt", **options
    )
    category = RULES.categories[0]
    assert {
        f"The {category.eval_nouns[0]} {'; '.join(category.phrases(case))}.\n"
        f"Should it be sent to the {first} queue or the {second} queue?\nAnswer:"
        for case in range(16)
        for first, second in (("Cedar", "Birch"), ("Birch", "Cedar"))
    } == set(prompts)
    recorded = result["settings"]["question_template"]
    assert make_questions(RULES.first(1), template=recorded) == make_questions(
        RULES.first(1), template="CATT"
    )
    assert "{p4}" in recorded
    with pytest.raises(InputError, match=r"called 'cat'\. Give default or catt"):
        evaluate_rules(lambda _: "Cedar", question_template="cat", **options)


def test_a_template_and_a_function_come_from_the_command_line(tmp_path, monkeypatch, cli):
    (tmp_path / "my_model.py").write_text(
        "def ask(prompt):\n    return 'Birch' * prompt.endswith('?\\nAnswer:')\n"
    )
    monkeypatch.chdir(tmp_path)
    arguments = ("eval", "rules", "python:my_model:ask", "--categories", 1, "--condition", "direct")
    assert "direct 32 of 32" in cli(*arguments).out
    result = cli(*arguments, "--question-template", r"{noun} {description}?\nAnswer:", "--json").json()
    assert result["direct"]["unanswered"] == 0
