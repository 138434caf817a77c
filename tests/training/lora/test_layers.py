import pytest
import torch
from peft import LoraConfig
from torch import nn

from routebench_dataset import InputError, train_dense, train_lora
from routebench_dataset.models.hf.adapters import Adapter
from routebench_dataset.training.lora import trainer as lora
from routebench_dataset.training.lora.layers import add_lora
from routebench_dataset.training.lora.settings import LoraSettings, run_bytes
from tests.tiny import ARCHITECTURES, logits, tiny
from tests.training.lora.test_train import train, weights

ONE = [{"id": "0", "text": "The cup goes to Cedar."}]


@pytest.mark.parametrize("kind", ["qwen3_moe", "mixtral", "llama4_text", "mamba", "mamba2"])
def test_every_update_is_trained_and_survives_saving(tmp_path, monkeypatch, kind):
    live = []
    monkeypatch.setattr(lora, "add_lora", lambda *args: live.append(add_lora(*args)) or live[0])
    base = tiny(kind, **ARCHITECTURES[kind])
    before = logits(base[0])
    train(base, tmp_path, steps=2, batch_size=1, documents=ONE)
    updates = {name: value for name, value in weights(tmp_path).items() if "lora_B" in name}
    assert all(value.any() for value in updates.values())
    assert any(("in_proj" if "mamba" in kind else "expert") in name for name in updates)
    assert {layer.p for layer in live[0].modules() if isinstance(layer, nn.Dropout)} == {0.05}
    torch.testing.assert_close(logits(Adapter.find(tmp_path).attach(base[0])), logits(live[0].eval()))
    assert torch.equal(logits(base[0]), before)
    base[0].config.save_pretrained(tmp_path / "base")
    expected = run_bytes(str(tmp_path / "base"), "float32", LoraSettings(rank=2))
    assert expected == 2 * sum(value.nbytes for value in weights(tmp_path).values())  # initial and final


def test_a_layer_norm_model_trains_its_embeddings_in_bfloat16(tmp_path):
    model, tokenizer = tiny("gpt_neox")
    train((model.bfloat16(), tokenizer), tmp_path, steps=1, documents=ONE, train_embeddings=True)
    before, after = weights(tmp_path, "initial"), weights(tmp_path)
    (name,) = (name for name in after if "embed_in" in name)
    assert not after[name].equal(before[name])


def test_a_model_that_breaks_under_lora_is_refused(tmp_path):
    model, tokenizer = tiny("llama")
    model.model.layers[0].mlp.register_forward_pre_hook(lambda mlp, _: mlp.up_proj.in_features_of_old)
    with pytest.raises(
        InputError, match=r"Cannot train LoRA on this llama model in float32 \(AttributeError"
    ):
        train((model, tokenizer), tmp_path)


@pytest.mark.parametrize(
    "name", ["rank", "alpha", "batch_size", "steps", "epochs", "checkpoints", "learning_rate", "queue_weight"]
)
def test_an_absurd_setting_is_refused(tmp_path, name):
    with pytest.raises(InputError, match=f"{name}: Input should be less"):
        train_lora("builtin:pocket", tmp_path / "run", **{name: 10**308})


def test_weights_that_cannot_fit_are_refused_before_they_are_made(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"do not fit in the .* smaller size"):
        train_dense(tmp_path / "dense", size="nano", feed_forward=10**13)
    monkeypatch.setattr("routebench_dataset.training.trainer.device_bytes", lambda _: 2**20)
    with pytest.raises(InputError, match=r"do not fit in the .* Lower the rank"):
        train(tiny("llama"), tmp_path, rank=2**10)


def test_what_peft_refuses_is_an_input_error():
    with pytest.raises(InputError, match=r"cannot put LoRA on this llama model.*not supported"):
        add_lora(tiny("llama")[0], LoraConfig(target_modules=["mlp"]))
