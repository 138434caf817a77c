import pytest

from routebench_dataset.errors import InputError
from routebench_dataset.evaluation.rules import ask_questions
from routebench_dataset.models.load import load_model
from routebench_dataset.models.scored import Likelihood, ScoredModel
from routebench_dataset.rules import default_rules, make_questions

ROWS = make_questions(default_rules().first(3), ["self", "retrieval_rule"])


class Recorder(ScoredModel):
    def __init__(self):
        self.description, self.generated, self.scored = {"name": "recorder"}, [], set()

    def generate(self, prompts, max_tokens, instruction):
        self.generated.append(prompts)
        return ["Recalled."] * len(prompts)

    def score(self, pairs):
        self.scored |= {prompt for prompt, _ in pairs}
        return [Likelihood(-1.0, 1)] * len(pairs)


def test_the_context_goes_before_all_that_a_model_reads():
    rows = [row | {"context": f"About {row['noun']}.\n\n"} for row in ROWS]
    ask_questions(model := Recorder(), rows)
    recalls = dict.fromkeys(row["context"] + row["recall_prompt"] for row in rows if row["recall_prompt"])
    assert model.generated == [[prompt] for prompt in recalls]
    assert model.scored == {
        row["context"] + prompt
        for row in rows
        for prompt in (
            [f"Rule: Recalled.\n{row['prompt']}"]
            if row["recall_prompt"]
            else [row["prompt"], row["neutral_prompt"]]
        )
    }


def test_a_callable_is_shown_the_context():
    seen = []
    model = load_model(lambda prompt, choices: seen.append(prompt) or (choices and [0] * len(choices)))
    ask_questions(model, [row | {"context": "Logs.\n\n"} for row in ROWS])
    assert {prompt[:7] for prompt in seen} == {"Logs.\n\n"}


def test_rules_are_recalled_in_one_batch():
    ask_questions(model := Recorder(), ROWS)
    assert list(map(len, model.generated)) == [3]


def test_saved_answers_are_not_reused_after_other_documents(tmp_path):
    ask_questions(Recorder(), ROWS, file := tmp_path / "answers.jsonl")
    with pytest.raises(InputError, match="Save to another file"):
        ask_questions(Recorder(), [row | {"context": "Logs.\n\n"} for row in ROWS], file)
