import json
import shutil

import pytest
import torch
from huggingface_hub import snapshot_download
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from routebench_dataset.errors import InputError
from routebench_dataset.models.checkpoint import UnavailableError
from routebench_dataset.models.load import load_model
from tests.tiny import logits, save_tiny, tiny


def save_adapter(base, folder, targets="all-linear"):
    model = get_peft_model(base, LoraConfig(r=2, target_modules=targets, init_lora_weights=False)).eval()
    model.save_pretrained(folder, save_embedding_layers=False)
    return logits(model)


def as_files(folder, prefix=""):
    return {prefix + path.name: path.read_bytes() for path in folder.iterdir()}


def test_an_adapter_is_found_in_every_layout(llama_folder, tmp_path, hub):
    folder = tmp_path / "run" / "final_model"
    expected = save_adapter(load_model(llama_folder).model, folder)
    hub.create("org/base", files=as_files(llama_folder))
    hub.create("org/adapter", files=as_files(folder))
    hub.create("org/archive", files=as_files(folder, "run/final_model/"))
    for name in (folder, folder.parent, "org/adapter", "org/archive/run", "org/archive/run/final_model@main"):
        torch.testing.assert_close(logits(load_model(name).model), expected)
    torch.testing.assert_close(logits(load_model("org/base", adapter="org/archive/run").model), expected)


def test_the_same_weights_at_another_scale_are_another_model(llama_folder, tmp_path):
    save_adapter(load_model(llama_folder).model, tmp_path)
    before, config = load_model(tmp_path).description, tmp_path / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"lora_alpha": 99}))
    assert load_model(tmp_path).description != before


def test_a_model_that_transformers_cached_loads_offline(llama_folder, hub, monkeypatch):
    hub.create("org/cached", files=as_files(llama_folder))
    snapshot_download("org/cached")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert torch.equal(logits(load_model("org/cached").model), logits(load_model(llama_folder).model))


def test_a_loaded_model_is_not_changed_by_an_adapter(llama_folder, tmp_path):
    expected = save_adapter(load_model(llama_folder).model, tmp_path)
    base = load_model(llama_folder).model
    before = logits(base)
    torch.testing.assert_close(logits(load_model(base, adapter=tmp_path).model), expected)
    assert torch.equal(logits(base), before)
    assert not torch.allclose(before, expected)


@pytest.mark.parametrize("damage", ["missing", "extra"])
def test_adapter_weights_that_do_not_all_load_are_an_error(llama_folder, tmp_path, damage):
    save_adapter(load_model(llama_folder).model, tmp_path)
    weights = load_file(tmp_path / "adapter_model.safetensors")
    name = next(iter(weights))
    weights |= {name.replace("layers.0", "layers.7"): weights[name].clone()} if damage == "extra" else {}
    save_file(
        {k: v for k, v in weights.items() if damage == "extra" or k != name},
        tmp_path / "adapter_model.safetensors",
    )
    with pytest.raises(InputError, match="does not fit"):
        load_model(tmp_path)


def test_an_adapter_of_the_multimodal_class_gets_that_class(tmp_path):
    text, tokenizer = tiny("qwen3.5")
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
    config = AutoConfig.for_model("qwen3_5", text_config=text.config.to_dict(), vision_config=vision)
    for part in (AutoModelForImageTextToText.from_config(config), tokenizer):
        part.save_pretrained(tmp_path / "base")
    multimodal = AutoModelForImageTextToText.from_pretrained(tmp_path / "base")
    expected = save_adapter(multimodal, tmp_path / "adapter", ["down_proj"])
    torch.testing.assert_close(logits(load_model(tmp_path / "adapter").model), expected)
    with pytest.raises(InputError, match="does not fit"):
        load_model(load_model(tmp_path / "base").model, adapter=tmp_path / "adapter")


def test_pickles_are_never_loaded(llama_folder, tmp_path):
    model = save_tiny("llama", tmp_path / "model")
    torch.save(load_file(model / "model.safetensors"), model / "pytorch_model.bin")
    (model / "model.safetensors").unlink()
    with pytest.raises(InputError, match="safetensors"):
        load_model(model)
    save_adapter(load_model(llama_folder).model, tmp_path / "adapter")
    (tmp_path / "adapter/adapter_model.safetensors").rename(tmp_path / "adapter/adapter_model.bin")
    with pytest.raises(InputError, match="Pickled"):
        load_model(tmp_path / "adapter")


def test_remote_code_runs_only_when_trusted(tmp_path):
    folder, ran = save_tiny("llama", tmp_path / "custom"), tmp_path / "ran"
    (folder / "own.py").write_text(
        f"from transformers import LlamaConfig, LlamaForCausalLM\nopen({str(ran)!r}, 'w').close()\n"
        "class Config(LlamaConfig):\n    model_type = 'own'\n"
        "class Model(LlamaForCausalLM):\n    config_class = Config\n"
    )
    config = json.loads((folder / "config.json").read_text())
    auto_map = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    (folder / "config.json").write_text(json.dumps(config | {"model_type": "own", "auto_map": auto_map}))
    with pytest.raises(InputError, match="--trust-remote-code"):
        load_model(folder)
    assert not ran.exists()
    assert load_model(folder, trust_remote_code=True).description["architecture"] == "own"


def test_a_checkpoint_that_lacks_weights_is_an_error(tmp_path):
    folder = save_tiny("llama", tmp_path)
    weights = load_file(folder / "model.safetensors")
    del weights["lm_head.weight"]
    save_file(weights, folder / "model.safetensors")
    with pytest.raises(InputError, match="lm_head"):
        load_model(folder)


def test_device_and_precision_are_recorded_without_a_local_path(llama_folder):
    description = load_model(llama_folder, dtype="bfloat16").description
    assert (description["name"], description["device"], description["dtype"]) == (
        "tiny-llama",
        "cpu",
        "bfloat16",
    )


def test_an_encoder_decoder_loads_from_a_folder(tmp_path):
    assert load_model(save_tiny("t5", tmp_path)).description["architecture"] == "t5"


def test_bad_names_and_options_name_their_cause(tmp_path, hub):
    with pytest.raises(UnavailableError, match="cannot be downloaded"):
        load_model("org/absent")
    with pytest.raises(InputError, match="not a model"):
        load_model(tmp_path)
    with pytest.raises(InputError, match="chat does not apply"):
        load_model(str.upper, chat=True)
    with pytest.raises(InputError, match="pass its tokenizer"):
        load_model(tiny("llama")[0])


@pytest.mark.parametrize(
    ("stored", "loaded"), [("bfloat16", "bfloat16"), ("float16", "float32"), ("float32", "float32")]
)
def test_a_gpus_default_precision_never_rounds_the_weights(
    llama_folder, tmp_path, monkeypatch, stored, loaded
):
    shutil.copytree(llama_folder, tmp_path / "model")
    AutoModelForCausalLM.from_pretrained(llama_folder, dtype=stored).save_pretrained(tmp_path / "model")
    monkeypatch.setattr("routebench_dataset.models.hf.pretrained.choose_dtype", lambda *_: torch.bfloat16)
    assert load_model(tmp_path / "model").description["dtype"] == loaded
