"""Batches, trees, cached contexts and the float32 head, against one plain pass at a time."""

import pytest
import torch

from routebench_dataset import InputError
from routebench_dataset.models.base import ContextError
from routebench_dataset.models.hf.forward import float32_head
from routebench_dataset.models.hf.local import LocalModel
from routebench_dataset.replies import first_line
from tests.tiny import byte_tokenizer, logits, plain_score, tiny

CONTEXT = "Depot log.\nThe bench is painted. It was sent to Birch.\n\n"
PROMPTS = [
    "The sofa is painted. It was sent to",
    "The sofa is wobbly and is not painted. It was sent to",
    "A",
]
PAIRS = [(prompt, name) for prompt in PROMPTS for name in ("Cedar", "Birch")]
WINDOW = {"sliding_window": 12}
ARCHITECTURES = {
    "bloom": {},  # ALiBi
    "falcon": {},
    "gemma2": {"head_dim": 16, **WINDOW},
    "gpt_neox": {},
    "gpt_oss": {"head_dim": 16, "num_local_experts": 4, **WINDOW},  # attention sinks
    "llama4_text": {"head_dim": 16, "intermediate_size_mlp": 48, "attention_chunk_size": 12},
    "mamba": {},
    "mistral": WINDOW,
    "mixtral": {},
    "opt": {"ffn_dim": 48},
    "qwen2": {"use_sliding_window": True, "max_window_layers": 1, **WINDOW},
    "roberta": {"is_decoder": True},  # `generate` gives it other positions than a plain pass has
}
FALLS_BACK = "asked without"


def tokens(text):
    return len(byte_tokenizer()(text).input_ids)


@torch.no_grad()
def plain_text(model, tokenizer, prompt, count):
    ids = tokenizer(prompt).input_ids
    for _ in range(count):
        ids.append(int(model(input_ids=torch.tensor([ids]), use_cache=False).logits[0, -1].argmax()))
    return first_line(tokenizer.decode(ids[-count:]).partition(tokenizer.eos_token)[0])


def assert_plain(network, tokenizer):
    model = LocalModel(network, tokenizer, name="tiny")
    scores = [score.log_probability for score in model.score_after(CONTEXT, PAIRS)]
    plain = [plain_score(network, tokenizer, CONTEXT + prompt, name) for prompt, name in PAIRS]
    assert scores == pytest.approx(plain, abs=2e-4)
    written = [plain_text(network, tokenizer, CONTEXT + prompt, 4) for prompt in PROMPTS[::2]]
    assert model.generate_after(CONTEXT, PROMPTS[::2], 4, "") == written


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_the_fast_paths_are_exact(kind, capsys):
    network, tokenizer = tiny(kind, **ARCHITECTURES[kind])
    assert_plain(network, tokenizer)
    rounded = logits(network.bfloat16())
    with float32_head(network):
        torch.testing.assert_close(logits(network).float(), rounded.float(), atol=0.05, rtol=0.02)
    LocalModel(network, tokenizer, name=kind).score_after(CONTEXT, PAIRS)
    assert FALLS_BACK not in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["qwen2", "phi3"])
@pytest.mark.parametrize("switch", [4, tokens(CONTEXT), tokens(CONTEXT + PROMPTS[0]) + 1])
def test_a_rotary_scale_that_changes_with_length_is_that_of_each_whole_text(kind, switch, capsys):
    original = {"original_max_position_embeddings": switch}
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": [5.0] * 8, "factor": 4.0}
    assert_plain(*tiny(kind, rope_parameters=rope | original, **(original if kind == "phi3" else {})))
    assert FALLS_BACK not in capsys.readouterr().err


def test_dynamic_scaling_begins_only_where_a_prompt_is_refused():
    longest = max(tokens(f"{CONTEXT}{prompt} {name}") for prompt, name in PAIRS)
    rope = {"rope_type": "dynamic", "factor": 4.0}
    network, tokenizer = tiny("qwen2", rope_parameters=rope, max_position_embeddings=longest)
    logits(network, [[5] * 2 * longest])  # the scale of a long pass stays until a short one
    assert_plain(network, tokenizer)
    with pytest.raises(ContextError):
        LocalModel(network, tokenizer, name="tiny").score_after(CONTEXT * 2, PAIRS)


def without_positions(module, args, kwargs):
    return args, kwargs | {"position_ids": None}


def without_cache(module, args, kwargs):
    return args, kwargs | {"cache": None}


def refusing_masks(module, args, kwargs):
    if kwargs.get("attention_mask") is not None:
        raise ValueError("This model takes no mask.")


@pytest.mark.parametrize("habit", [without_positions, without_cache, refusing_masks])
def test_a_model_that_a_fast_path_would_mislead_is_asked_plainly(habit, capsys):
    network, tokenizer = tiny("qwen2")
    network.model.register_forward_pre_hook(habit, with_kwargs=True)
    assert_plain(network, tokenizer)
    assert capsys.readouterr().err.count(FALLS_BACK) == 1


def test_a_model_that_needs_more_than_text_is_refused():
    model = LocalModel(*tiny("xmod", is_decoder=True), name="xmod")
    for ask in (lambda: model.score(PAIRS), lambda: model.generate(PROMPTS, 2, "")):
        with pytest.raises(InputError, match=r"xmod model fails on text.*language"):
            ask()
