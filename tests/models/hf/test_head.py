import pytest
import torch
from peft import LoraConfig, get_peft_model

from routebench_dataset.models.hf.forward import float32_head
from routebench_dataset.models.hf.local import LocalModel
from tests.tiny import logits, tiny

HEADS = {
    "plain": None,
    "trained whole": {"target_modules": ["q_proj"], "modules_to_save": ["lm_head"]},
    "with LoRA": {"target_modules": ["lm_head"], "init_lora_weights": False},
}


@pytest.mark.parametrize("head", HEADS)
def test_the_logits_are_those_of_the_same_head_in_float32(monkeypatch, head):
    monkeypatch.setattr("routebench_dataset.models.hf.forward.HEAD_ROWS", 100)
    model = tiny("llama")[0].bfloat16()
    model = get_peft_model(model, LoraConfig(**HEADS[head])).eval() if HEADS[head] else model
    layer, states = model.get_output_embeddings(), []
    layer.register_forward_pre_hook(lambda _, args: states.append(args[0]))
    rounded = logits(model)
    with float32_head(model):
        exact = logits(model)
    assert torch.equal(logits(model), rounded)
    torch.testing.assert_close(exact, layer.float()(states[0].float()))


@pytest.mark.parametrize("kind", ["llama", "gemma2", "t5"])
def test_two_choices_that_bfloat16_would_tie_are_told_apart(kind):
    model, tokenizer = tiny(kind)
    weight = model.bfloat16().get_output_embeddings().weight
    with torch.no_grad():
        weight[20, 0] = 0
        weight[21] = weight[20]
        weight[21, 0] = 1e-4
    totals = LocalModel(model, tokenizer, name=kind).log_probabilities([((5, 9), (20,)), ((5, 9), (21,))])
    assert 0 < abs(totals[0] - totals[1]) < 1e-3
    totals[0].backward()
    assert weight.grad[20].any()
