"""Saving memory, by choice or by need, and what that does to the weights."""

from itertools import count

import pytest
import torch

from routebench_dataset import InputError, train_lora
from routebench_dataset.sweeps.recipes import read_recipe
from routebench_dataset.training.lora import trainer
from tests.compatibility.calls import counted_steps
from tests.tiny import tiny
from tests.training.lora.test_train import DOCUMENTS, train, weights


@pytest.fixture(autouse=True)
def no_trial_passes(monkeypatch):
    """These tests count the passes of the steps."""
    monkeypatch.setattr("routebench_dataset.training.lora.trainer._try_out", lambda *_: False)


def failing(base, at_pass, error):
    """One backward pass breaks off half way: the last layer has its gradient by then, and the first not."""
    passes = count(1)

    def fail(gradient):
        if next(passes) == at_pass:
            raise error

    def watch(module, inputs, output):
        output.register_hook(fail)

    base[0].model.layers[0].register_forward_hook(watch)
    return base


def limit_documents(monkeypatch, most, spared=0):
    """After the first few, a pass over more than `most` documents asks for more memory than there is."""
    real_loss, passes = trainer.step_loss, count(1)

    def step_loss(model, documents, *rest):
        if next(passes) > spared and len(documents) > most:
            torch.empty(2**60, dtype=torch.uint8)
        return real_loss(model, documents, *rest)

    monkeypatch.setattr(trainer, "step_loss", step_loss)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_activation_checkpointing_gives_the_same_weights_even_with_dropout(tmp_path, dtype):
    calls = {}
    for saving in (False, True):
        model, tokenizer = tiny("qwen3.5")
        seen = calls[saving] = []
        model.model.layers[0].linear_attn.register_forward_pre_hook(lambda *_, seen=seen: seen.append(1))
        settings = {"steps": 2, "dropout": 0.3, "train_embeddings": True, "activation_checkpointing": saving}
        train((model.to(dtype), tokenizer), tmp_path / str(saving), **settings)
    assert (len(calls[False]), len(calls[True])) == (2, 4)
    torch.testing.assert_close(weights(tmp_path / "True"), weights(tmp_path / "False"), atol=0, rtol=0)


@pytest.mark.parametrize(("dropout", "read"), [(0, 1), (0.1, 6)])
def test_a_masked_document_is_not_computed_unless_dropout_needs_it(tmp_path, dropout, read):
    (model, tokenizer), rows = tiny("gpt_neox"), []
    assert model.config.classifier_dropout
    model.get_input_embeddings().register_forward_pre_hook(lambda _, inputs: rows.append(len(inputs[0])))
    masked = [document["id"] for document in DOCUMENTS[1:]]
    train((model, tokenizer), tmp_path, masked=masked, steps=1, batch_size=6, dropout=dropout)
    assert rows == [read]


def test_the_paper_recipe_saves_memory_under_its_old_keys():
    recipe = read_recipe("paper").model_copy(update={"categories": [25], "docs": [1], "seeds": [1001, 1002]})
    assert recipe.runtime.activation_checkpointing
    plain = recipe.model_copy(update={"runtime": type(recipe.runtime)()})
    assert [run.key for run in recipe.runs()] == [run.key for run in plain.runs()]


@pytest.mark.parametrize("saving", [False, True])
def test_a_step_that_runs_out_of_memory_starts_again_with_no_trace(tmp_path, saving):
    settings = {"steps": 2, "batch_size": 4, "dropout": 0.3, "activation_checkpointing": saving}
    settings |= {"masked": [DOCUMENTS[0]["id"]]}
    expected = train(tiny("llama"), tmp_path / "asked", accumulation=4, **settings)
    base = failing(tiny("llama"), 2, torch.OutOfMemoryError("CUDA out of memory."))
    log = train(base, tmp_path / "forced", accumulation=2, **settings)
    assert log == [step | {"accumulation": 4} for step in expected]
    torch.testing.assert_close(weights(tmp_path / "forced"), weights(tmp_path / "asked"), atol=0, rtol=0)


def test_the_result_records_a_split_even_from_before_a_resume(llama_folder, tmp_path, monkeypatch):
    options = {"categories": 1, "docs": 2, "steps": 4, "batch_size": 4, "rank": 2, "dropout": 0}
    options |= {"conditions": [], "resume_every": 1}
    whole = train_lora(llama_folder, tmp_path / "whole", **options)
    limit_documents(monkeypatch, 1, spared=1)
    with pytest.raises(KeyboardInterrupt), counted_steps(interrupt_at=4):
        train_lora(llama_folder, tmp_path / "split", **options)
    split = train_lora(llama_folder, tmp_path / "split", **options)
    assert (split["out_of_memory"], split["pace"]["accumulation"]) == ([{"step": 2, "accumulation": 4}], 4)
    assert (split["key"], split["final_loss"]) == (whole["key"], pytest.approx(whole["final_loss"], abs=1e-4))
    assert "out_of_memory" not in whole


def test_a_document_that_does_not_fit_alone_is_an_error_with_a_mend(tmp_path, monkeypatch):
    limit_documents(monkeypatch, 0)
    with pytest.raises(InputError, match=r"one document a pass. Set activation_checkpointing"):
        train(tiny("llama"), tmp_path)


def test_another_error_is_not_taken_for_lack_of_memory(tmp_path):
    with pytest.raises(RuntimeError, match="device-side assert"):
        train(failing(tiny("llama"), 1, RuntimeError("device-side assert")), tmp_path)
