import json
import shutil

import pytest
import torch

from routebench_dataset import InputError, load_run, train_lora
from routebench_dataset.models.builtin import BUILTINS, Builtin
from routebench_dataset.models.load import load_model
from tests.tiny import logits

NAME = "builtin:example"


@pytest.fixture
def example(llama_folder, tmp_path, monkeypatch):
    text = tmp_path / "own-text.txt"
    text.write_text("The first box was sent to Cedar.")
    builtin = Builtin(
        folder=shutil.copytree(llama_folder, tmp_path / "installed"),
        perplexity_text=text,
    )
    monkeypatch.setitem(BUILTINS, NAME, builtin)
    return builtin


def test_a_folder_in_the_table_is_a_model(example):
    model = load_model(NAME)
    assert model.description["name"] == NAME
    assert torch.equal(logits(model.model), logits(load_model(example.folder).model))


def test_an_adapter_names_its_built_in_base_and_survives_a_reinstall(example, tmp_path, monkeypatch):
    run = tmp_path / "run"
    result = train_lora(NAME, run, categories=2, docs=1, conditions=(), steps=2, rank=2, batch_size=2)
    assert result["settings"]["scoring"]["perplexity_text"] == "own-text.txt"
    config = json.loads((run / "final_model" / "adapter_config.json").read_text())
    assert config["base_model_name_or_path"] == NAME
    assert not any(str(example.folder) in path.read_text() for path in run.rglob("*.json"))

    before = logits(load_run(run)[0])
    moved = Builtin(folder=example.folder.rename(tmp_path / "elsewhere"))
    monkeypatch.setitem(BUILTINS, NAME, moved)
    assert torch.equal(logits(load_model(run).model), before)


def test_a_loaded_built_in_model_finds_its_tokenizer():
    named = load_model("builtin:random-qwen3.5")
    assert load_model(named.model).tokenizer.get_vocab() == named.tokenizer.get_vocab()


def test_a_misspelt_name_gets_the_nearest():
    with pytest.raises(InputError, match="Did you mean 'builtin:tiny'"):
        load_model("builtin:tin")
