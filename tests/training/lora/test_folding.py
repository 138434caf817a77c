import copy

import pytest
import torch
from peft import LoraConfig

from routebench_dataset.training.lora.layers import add_lora, fold_narrow_layers
from tests.tiny import ARCHITECTURES, tiny


def adapted(kind="llama", dtype=torch.float32, **changes):
    config = {"r": 8, "lora_alpha": 24, "target_modules": "all-linear", "init_lora_weights": False} | changes
    return add_lora(tiny(kind, **ARCHITECTURES[kind])[0].to(dtype), LoraConfig(**config)).eval()


def folded_layers(model):
    fold_narrow_layers(model)
    return [name for name, module in model.named_modules() if "forward" in vars(module)]


@pytest.mark.parametrize("kind", ["llama", "qwen3.5", "gemma2", "gpt_neox", "opt", "llama4_text"])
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


def test_folding_is_undone_if_it_would_change_the_logits_once_the_update_is_not_zero():
    model = adapted(init_lora_weights=True)
    model.model.model.layers[0].mlp.up_proj.lora_A["default"].register_forward_hook(lambda *call: 2 * call[2])
    assert folded_layers(model) == []
