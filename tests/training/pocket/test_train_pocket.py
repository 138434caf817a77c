import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from routebench_dataset import InputError, push, train_pocket, verify, write_report
from routebench_dataset.training.pocket import trainer as train
from routebench_dataset.training.pocket.trainer import Scaffold
from routebench_dataset.training.pocket.vocabulary import Lexicon, make_tokenizer

SMALL = {"steps": 4, "test_categories": 1}


def test_a_stopped_run_resumes_to_the_same_weights(tmp_path, monkeypatch, cli, hub):
    monkeypatch.setattr(train, "RESUME_EVERY", 2)
    done = cli("train", "pocket", "--steps", 4, "--test-categories", 1, "--out", tmp_path / "whole")
    assert "Selectivity before it is taught" in done.out
    step_inputs, asked = train.step_inputs, []

    def stopping(lexicon, seed, step):
        asked.append(step)
        if asked == [0, 1, 2, 3]:
            raise KeyboardInterrupt
        return step_inputs(lexicon, seed, step)

    monkeypatch.setattr(train, "step_inputs", stopping)
    with pytest.raises(KeyboardInterrupt):
        train_pocket(tmp_path / "stopped", **SMALL)
    result = train_pocket(tmp_path / "stopped", **SMALL)
    assert write_report(tmp_path / "stopped", tmp_path / "report")["tables"] == ["pretraining"]
    assert asked[4:] == [2, 3]
    whole, resumed = (
        load_file(tmp_path / name / "final_model/model.safetensors") for name in ("whole", "stopped")
    )
    torch.testing.assert_close(resumed, whole, atol=0, rtol=0)

    final = tmp_path / "stopped" / "final_model"
    assert AutoModelForCausalLM.from_pretrained(final).num_parameters() == result["parameters"]
    assert "routebench train pocket --seed 0 --steps 4" in (final / "README.md").read_text()
    assert verify(tmp_path / "stopped")["passed"]
    push(tmp_path / "stopped", "org/pocket")
    assert b"model organism" in hub.repos["model", "org/pocket"].files["README.md"]
    with pytest.raises(InputError, match=r"other settings \(steps\)"):
        train_pocket(tmp_path / "stopped", steps=5, test_categories=1)


def test_the_stock_model_is_the_scaffolds_own_network():
    scaffold = Scaffold(Lexicon.of(make_tokenizer()))
    ids, table = torch.arange(300, 340)[None], scaffold.embeddings()
    expected = scaffold.body(inputs_embeds=table[ids]).last_hidden_state @ table.T
    torch.testing.assert_close(scaffold.stock_model()(ids).logits, expected)


def test_an_unknown_setting_is_refused(tmp_path):
    with pytest.raises(InputError, match="width: no such setting"):
        train_pocket(tmp_path, width=8)
