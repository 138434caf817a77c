import pytest
import torch
import transformers

from routebench_dataset import InputError
from routebench_dataset.models.hf.local import LocalModel
from routebench_dataset.models.load import load_model
from tests.tiny import tiny

PAIRS = [("It was sent to", "Cedar")]


@pytest.mark.parametrize(("kind", "head"), [("bert", "MaskedLM"), ("gpt2", "SequenceClassification")])
def test_a_model_with_another_head_is_refused_whether_saved_or_loaded(kind, head, tmp_path):
    causal, tokenizer = tiny(kind)
    model = getattr(transformers, f"AutoModelFor{head}").from_config(causal.config)
    with pytest.raises(InputError, match=head):
        load_model(model, tokenizer=tokenizer)
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    with pytest.raises(InputError, match=head):
        load_model(tmp_path)


def test_a_model_without_a_head_and_a_pipeline_are_refused():
    model, tokenizer = tiny("llama")
    with pytest.raises(InputError, match="no head"):
        load_model(model.model, tokenizer=tokenizer)
    with pytest.raises(InputError, match=r"pipeline\.model"):
        load_model(transformers.pipeline("text-generation", model, tokenizer=tokenizer))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("kind", "settings"), [("bert", {}), ("llama", {"is_causal": False})])
def test_a_model_that_sees_ahead_is_refused(kind, settings, dtype):
    network, tokenizer = tiny(kind, **settings)
    model = LocalModel(network.to(dtype), tokenizer, name=kind)
    with pytest.raises(InputError, match="sees those after it"):
        model.score(PAIRS)
    with pytest.raises(InputError, match="sees those after it"):
        model.generate(["The sofa"], 2, "")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("kind", "settings"), [("bert", {"is_decoder": True}), ("mixtral", {})])
def test_a_causal_bert_and_a_mixture_of_experts_are_scored(kind, settings, dtype):
    network, tokenizer = tiny(kind, **settings)
    assert LocalModel(network.to(dtype), tokenizer, name=kind).score(PAIRS)[0].log_probability < 0


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_logits_that_are_not_finite_are_an_error(value):
    model = LocalModel(*tiny("llama"), name="broken")
    model.model.lm_head.register_forward_hook(
        lambda _, __, logits: logits.index_fill(-1, torch.tensor(9), value)
    )
    with pytest.raises(InputError, match="not finite"):
        model.score(PAIRS)
    with pytest.raises(InputError, match="not finite"):
        model.generate(["The sofa"], 2, "")
