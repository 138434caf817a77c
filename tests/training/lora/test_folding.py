import copy

import pytest
import torch
from peft import LoraConfig, get_peft_model

from routebench_dataset.training.lora.folding import fold_narrow_layers
from tests.tiny import tiny


def adapted(kind="llama", dtype=torch.float32, **changes):
    config = {"r": 8, "lora_alpha": 24, "target_modules": "all-linear", "init_lora_weights": False} | changes
    return get_peft_model(tiny(kind)[0].to(dtype), LoraConfig(**config))


def folded_layers(model):
    fold_narrow_layers(model)
    return [name for name, module in model.named_modules() if "forward" in vars(module)]


@pytest.mark.parametrize("kind", ["llama", "qwen3.5"])
def test_folded_layers_give_pefts_loss_and_gradients(kind):
    stock = adapted(kind)
    folded, tokens = copy.deepcopy(stock), torch.arange(3, 23).view(2, 10)
    assert folded_layers(folded)
    outcomes = []
    for model in (stock, folded):
        model.double()  # so that only a real difference shows
        loss = model(tokens, labels=tokens).loss
        outcomes.append((loss, torch.autograd.grad(loss, [p for p in model.parameters() if p.requires_grad])))
    torch.testing.assert_close(*outcomes)


@pytest.mark.parametrize(
    "changes", [{"lora_dropout": 0.1}, {"dtype": torch.bfloat16}, {"kind": "gpt2"}, {"r": 1}]
)
def test_a_layer_that_would_change_or_slow_down_is_left_to_peft(changes):
    assert folded_layers(adapted(**changes)) == []
