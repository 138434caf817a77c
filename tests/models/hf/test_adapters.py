import copy
import json

import peft
import pytest
import torch

from routebench_dataset.errors import InputError
from routebench_dataset.models.hf.supported import ADAPTER_METHODS
from routebench_dataset.models.load import load_model
from tests.tiny import plain_score, tiny

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

CONTEXT = "Depot log.\n\n"
PAIRS = [
    (f"The sofa is {word}. It was sent to", name) for word in ("red", "not") for name in ("Cedar", "Birch")
]
TARGETS = {"target_modules": ["q_proj", "v_proj"]}
# What each method needs to fit a tiny model.
SETTINGS = {
    "ADALORA": {"total_step": 9},
    "ADAMSS": {"r": 8, "num_subspaces": 2},
    "C3A": {"block_size": 8},
    "FOURIERFT": {"n_frequency": 20},
    "IA3": {"feedforward_modules": []},
    "LN_TUNING": {"target_modules": ["input_layernorm"]},
    "MISS": {"r": 4},
    "OFT": {"oft_block_size": 8},
    "PSOFT": {"r": 4},
    "ROAD": {"group_size": 8},
    "SHIRA": {"r": 2},
    "TRAINABLE_TOKENS": {"target_modules": ["embed_tokens"], "token_indices": list(range(200))},
    "VBLORA": {"vector_length": 8},
    "WAVEFT": {"n_frequency": 20},
}
LORA_VARIANTS = {
    "all biases": {"bias": "all"},
    "own biases": {"bias": "lora_only"},
    "dora": {"use_dora": True},
    "rslora": {"use_rslora": True},
    "pissa": {"init_lora_weights": "pissa"},
    "olora": {"init_lora_weights": "olora"},
    "embeddings": {"target_modules": ["embed_tokens", "lm_head"]},
    "whole matrices": {"modules_to_save": ["embed_tokens", "lm_head"]},
    "kasa": {"kasa_config": peft.KasaConfig()},
    "moved layers": {"layer_replication": [(1, 2), (0, 1)]},
}


def train_and_save(base, tokenizer, config, folder, **saving):
    model = peft.get_peft_model(base, config).eval()
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += 0.2 * torch.randn_like(weight)
    model.save_pretrained(folder, **saving)
    tokenizer.save_pretrained(folder)
    return model


def assert_scores_as(peft_model, tokenizer, base, folder):
    """And `base` stays as it was."""
    before = copy.deepcopy(base.state_dict()), repr(base), base.config.to_dict()
    expected = [plain_score(peft_model, tokenizer, CONTEXT + prompt, answer) for prompt, answer in PAIRS]
    model = load_model(base, adapter=folder)
    assert [s.log_probability for s in model.score_after(CONTEXT, PAIRS)] == pytest.approx(expected, abs=5e-4)
    torch.testing.assert_close(base.state_dict(), before[0], atol=0, rtol=0)
    assert (repr(base), base.config.to_dict()) == before[1:]
    return expected


@pytest.mark.parametrize("name", [*ADAPTER_METHODS, *LORA_VARIANTS])
def test_a_variant_scores_as_peft_runs_it_and_leaves_the_base_alone(name, tmp_path):
    base, tokenizer = tiny("qwen2")  # it has biases
    method = name if name in ADAPTER_METHODS else "LORA"
    settings = TARGETS | (SETTINGS | LORA_VARIANTS).get(name, {})
    config = peft.PEFT_TYPE_TO_CONFIG_MAPPING[method](task_type="CAUSAL_LM", **settings)
    train_and_save(copy.deepcopy(base), tokenizer, config, tmp_path)
    reloaded = peft.PeftModel.from_pretrained(copy.deepcopy(base), tmp_path).eval()
    scores = assert_scores_as(reloaded, tokenizer, base, tmp_path)
    assert scores[0] != pytest.approx(
        plain_score(base, tokenizer, CONTEXT + PAIRS[0][0], PAIRS[0][1]), abs=1e-3
    )


def grown(tied, change=1):
    base, tokenizer = tiny("qwen2", tie_word_embeddings=tied)
    larger, tokenizer = copy.deepcopy(base), copy.deepcopy(tokenizer)
    if change > 0:
        tokenizer.add_tokens([" Birch"])
    else:  # as Qwen's own, which has spare rows until it is fitted to its tokenizer
        base.resize_token_embeddings(len(tokenizer) - change, mean_resizing=False)
    larger.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    return base, larger, tokenizer


@pytest.mark.parametrize(
    ("tied", "change", "settings", "saved"),
    [
        (False, 1, {}, True),
        (True, 1, {}, True),
        (True, -8, {}, True),
        (False, 1, {"modules_to_save": ["embed_tokens", "lm_head"]}, False),
        (True, 1, {"modules_to_save": ["embed_tokens", "lm_head"], "ensure_weight_tying": True}, False),
        (False, 1, {"modules_to_save": ["embed_tokens", "lm_head"]}, True),
        (True, 1, {"modules_to_save": ["embed_tokens", "lm_head"], "ensure_weight_tying": True}, True),
        (True, 1, {"modules_to_save": ["embed_tokens"]}, True),
        (True, 1, {"trainable_token_indices": [500]}, True),
        (False, 1, {"trainable_token_indices": [500]}, True),
        (False, 1, {"target_modules": ["embed_tokens", "lm_head"]}, True),
        (True, 1, {"trainable_token_indices": [500]}, False),
    ],
)
def test_an_adapter_may_change_the_vocabulary(tied, change, settings, saved, tmp_path):
    base, larger, tokenizer = grown(tied, change)
    config = peft.LoraConfig(task_type="CAUSAL_LM", **TARGETS | settings)
    trained = train_and_save(larger, tokenizer, config, tmp_path, save_embedding_layers=saved)
    assert_scores_as(trained, tokenizer, base, tmp_path)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"modules_to_save": ["embed_tokens"]}, "would be random"), ({}, "no embedding for")],
)
def test_added_tokens_whose_weights_were_not_saved_are_an_error(settings, cause, tmp_path):
    base, larger, tokenizer = grown(tied=False)
    train_and_save(
        larger, tokenizer, peft.LoraConfig(**TARGETS | settings), tmp_path, save_embedding_layers=False
    )
    with pytest.raises(InputError, match=cause):
        load_model(base, adapter=tmp_path).score(PAIRS)


@pytest.mark.parametrize(
    ("config", "name"),
    [
        (peft.LoraConfig(task_type="CAUSAL_LM", alora_invocation_tokens=[7], **TARGETS), "aLoRA"),
        (peft.PveraConfig(sample_at_inference=True, **TARGETS), "Sampling PVERA"),
        (peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2), "PROMPT_TUNING"),
        (peft.LoraConfig(task_type="FEATURE_EXTRACTION", **TARGETS), "FEATURE_EXTRACTION"),
    ],
)
def test_another_variant_is_refused_by_name_whether_saved_or_loaded(config, name, tmp_path):
    base, tokenizer = tiny("qwen2")
    loaded = train_and_save(copy.deepcopy(base), tokenizer, config, tmp_path)
    with pytest.raises(InputError, match=name):
        load_model(base, adapter=tmp_path)
    with pytest.raises(InputError, match=name):
        load_model(loaded, tokenizer=tokenizer)


def test_every_other_method_is_refused_before_peft_reads_it(tmp_path):
    base, tokenizer = tiny("qwen2")
    train_and_save(copy.deepcopy(base), tokenizer, peft.LoraConfig(**TARGETS), tmp_path)
    for method in {method.value for method in peft.PeftType} - set(ADAPTER_METHODS):
        (tmp_path / "adapter_config.json").write_text(json.dumps({"peft_type": method}))
        with pytest.raises(InputError, match=f"^{method} adapters cannot"):
            load_model(base, adapter=tmp_path)


def test_the_base_is_not_copied(tmp_path):
    base, tokenizer = tiny("qwen2")
    train_and_save(copy.deepcopy(base), tokenizer, peft.LoraConfig(bias="all", **TARGETS), tmp_path)
    head = load_model(base, adapter=tmp_path).model.get_output_embeddings()
    assert head.weight.data_ptr() == base.lm_head.weight.data_ptr()
