import pytest
import torch
from peft import LoraConfig, get_peft_model
from scipy.special import logsumexp

from routebench_dataset.evaluation.rules import ask_questions
from routebench_dataset.models.hf.local import LocalModel
from routebench_dataset.models.scored import calibrated
from routebench_dataset.rules import default_rules, make_questions
from tests.log_odds import log_odds
from tests.tiny import plain_score, tiny


def question(condition):
    return make_questions(default_rules().first(1), [condition])[-1]


@pytest.mark.parametrize("kind", ["llama", "qwen3.5", "t5"])
@pytest.mark.parametrize("condition", ["direct", "self", "retrieval_rule"])
def test_the_log_odds_are_those_of_the_scores_that_evaluation_compares(kind, condition):
    model, asked = LocalModel(*tiny(kind), name=kind), question(condition)
    answer = ask_questions(model, [asked])[asked["id"]]
    scores = calibrated(answer["scores"], answer.get("neutral_scores"))
    right = scores.pop(asked["choices"].index(asked["answer"]))
    odds = log_odds(model, asked, answer.get("recollection"))
    assert odds.item() == pytest.approx(right - logsumexp(scores), abs=1e-4)


def test_every_token_of_a_long_queue_name_counts():
    (network, tokenizer), asked = tiny("llama"), question("direct")
    model = LocalModel(network, tokenizer, name="llama")
    cedar, birch = model.score([(asked["prompt"], "Cedar"), (asked["prompt"], "Birch")])
    assert cedar.tokens == 1 < birch.tokens
    plain = {name: plain_score(network, tokenizer, asked["prompt"], name) for name in asked["choices"]}
    for answer, other in (("Cedar", "Birch"), ("Birch", "Cedar")):
        odds = log_odds(model, asked | {"answer": answer})
        assert odds.item() == pytest.approx(plain[answer] - plain[other], abs=1e-4)


def test_the_gradient_predicts_a_small_step_of_an_adapter_that_is_in_training():
    base, tokenizer = tiny("llama")
    config = LoraConfig(r=2, target_modules="all-linear", lora_dropout=0.5, init_lora_weights=False)
    adapted, asked = get_peft_model(base, config).train(), question("cloze")
    model = LocalModel(adapted, tokenizer, name="adapter")
    weights = [weight for weight in adapted.parameters() if weight.requires_grad]
    before = log_odds(model, asked)
    gradients = torch.autograd.grad(before, weights)
    rise, square = 0.01, sum(gradient.square().sum() for gradient in gradients)
    with torch.no_grad():
        for weight, gradient in zip(weights, gradients, strict=True):
            weight += rise * gradient / square
    assert (log_odds(model, asked) - before).item() == pytest.approx(rise, rel=0.02)
    assert adapted.training
