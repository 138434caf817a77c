import pytest
import torch
from peft import LoraConfig
from torch import nn

from routebench_dataset import InputError
from routebench_dataset.models.hf.adapters import Adapter
from routebench_dataset.training.lora import train as lora
from routebench_dataset.training.lora.layers import add_lora
from tests.tiny import logits, tiny
from tests.training.lora.test_train import train, weights

EXPERTS = {"head_dim": 16, "num_experts_per_tok": 2}
MODELS = {
    "qwen3_moe": EXPERTS | {"num_experts": 4, "moe_intermediate_size": 16},
    "mixtral": EXPERTS | {"num_local_experts": 4},
    "mamba": {"state_size": 4, "num_hidden_layers": 1},
    "mamba2": {
        "state_size": 4,
        "num_hidden_layers": 1,
        "num_heads": 4,
        "head_dim": 16,
        "n_groups": 1,
        "chunk_size": 16,
    },
}


@pytest.mark.parametrize("kind", MODELS)
def test_every_update_is_trained_and_survives_saving(tmp_path, monkeypatch, kind):
    live = []
    monkeypatch.setattr(lora, "add_lora", lambda *args: live.append(add_lora(*args)) or live[0])
    base = tiny(kind, **MODELS[kind])
    before = logits(base[0])
    train(base, tmp_path, steps=2, batch_size=1, documents=[{"id": "0", "text": "The cup goes to Cedar."}])
    updates = {name: value for name, value in weights(tmp_path).items() if "lora_B" in name}
    assert all(value.any() for value in updates.values())
    assert any(("in_proj" if "mamba" in kind else "experts") in name for name in updates)
    assert {layer.p for layer in live[0].modules() if isinstance(layer, nn.Dropout)} == {0.05}
    torch.testing.assert_close(logits(Adapter.find(tmp_path).attach(base[0])), logits(live[0].eval()))
    assert torch.equal(logits(base[0]), before)


def test_what_peft_refuses_is_an_input_error():
    with pytest.raises(InputError, match=r"cannot put LoRA on this llama model.*not supported"):
        add_lora(tiny("llama")[0], LoraConfig(target_modules=["mlp"]))
