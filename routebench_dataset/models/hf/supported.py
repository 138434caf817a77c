"""Which models and adapters can be scored, and which shortcuts are safe on them. Each entry has a test."""

import re
from collections.abc import Mapping
from typing import Any

import torch

from routebench_dataset.errors import InputError

# Their tokens mix only through attention, which obeys a given mask and position ids. Any other would let a
# tree's branches leak into each other in silence.
TREE_ARCHITECTURES = ("gpt2", "gpt_neox", "llama", "mistral", "olmo2", "qwen2", "qwen3")
# These go on from a cache by many tokens at once. Some recurrent layers would start afresh in silence.
PREFIX_ARCHITECTURES = (*TREE_ARCHITECTURES, "gemma2", "gemma3_text", "qwen3_5_text")
# PEFT's methods that treat each token alike, wherever it stands and whatever else is in the batch.
ADAPTER_METHODS = (
    "ADALORA", "ADAMSS", "BEFT", "BOFT", "C3A", "DEFT", "DELORA", "FOURIERFT", "FROD", "GLORA", "GRALORA",
    "HIRA", "HRA", "IA3", "LN_TUNING", "LOHA", "LOKR", "LORA", "MISS", "OFT", "OSF", "PACA", "PEANUT",
    "PSOFT", "PVERA", "RANDLORA", "ROAD", "SHIRA", "SUPERTUNING", "TINYLORA", "TRAINABLE_TOKENS", "UNILORA",
    "VBLORA", "VERA", "WAVEFT",
)  # fmt: skip
# Options that undo this: the first acts only after certain tokens, and the second at random.
REFUSED_OPTIONS = {
    "alora_invocation_tokens": "Activated LoRA (aLoRA)",
    "sample_at_inference": "Sampling PVERA",
}
ADAPTER_TASKS = (None, "CAUSAL_LM", "SEQ_2_SEQ_LM")
OTHER_HEADS = re.compile(r"For(MaskedLM|MultipleChoice|PreTraining|QuestionAnswering|\w+Classification)$")


def reads_trees(model: Any, longest: int) -> bool:
    config = model.config
    window = getattr(config, "sliding_window", None)
    return (
        config.model_type in TREE_ARCHITECTURES
        and config._attn_implementation in ("sdpa", "eager")
        and (window is None or longest <= window)
    )


def rope_scale(model: Any, length: int) -> int:
    """Which of its rotary scales a model takes for a whole pass of `length` tokens. Most have only one.

    Texts that would each get another scale must share neither a batch nor a cache. Dynamic NTK scaling needs
    no such care: it begins beyond the context length, where every prompt is refused.
    """
    rope = getattr(model.config.get_text_config(), "rope_parameters", None) or {}
    return sum(
        length > layer["original_max_position_embeddings"]
        for layer in (rope, *rope.values())  # some models have settings for each type of layer
        if isinstance(layer, dict) and layer.get("rope_type") == "longrope"
    )


def equal_but_for_rounding(fast: torch.Tensor, plain: torch.Tensor, dtype: torch.dtype) -> bool:
    """Whether the log-probabilities of a fast path are those of the plain one."""
    # Another order of sums alone moves one of Pythia-70M by 0.003 in float32, and by 0.4 in bfloat16.
    tolerance = 0.5 if dtype in (torch.bfloat16, torch.float16) else 0.02
    return torch.allclose(fast, plain, rtol=tolerance / 25, atol=tolerance)


def check_adapter(config: Mapping[str, Any]) -> None:
    """Refuse, by name, an adapter that our batches would not run as PEFT runs a single prompt."""
    method, task = (getattr(value, "value", value) for value in map(config.get, ("peft_type", "task_type")))
    if method not in ADAPTER_METHODS:
        raise InputError(f"{method} adapters cannot be scored. These can: {', '.join(ADAPTER_METHODS)}.")
    for option, name in REFUSED_OPTIONS.items():
        value = config.get(option)
        if any(value.values()) if isinstance(value, dict) else value:
            raise InputError(f"{name} adapters cannot be scored, and this one sets {option}.")
    if task not in ADAPTER_TASKS:
        raise InputError(f"This adapter was trained for {task}, and not to write text.")


def check_generator(model: Any) -> None:
    """Transformers loads a masked model or a classifier as a causal one, if it finds the weights for that."""
    classes = [type(model).__name__, *(model.config.architectures or [])]
    if other := next(filter(OTHER_HEADS.search, classes), None):
        raise InputError(f"This is a {other}, which was not trained to write text. Give a causal model.")
    if model.get_output_embeddings() is None:
        raise InputError(f"A {classes[0]} has no head to write text with. Load it with AutoModelForCausalLM.")


@torch.no_grad()
def check_causal(model: Any) -> None:
    """No one setting says whether a token sees those after it, so we try two texts that begin alike."""
    middle = model.config.get_text_config().vocab_size // 2
    ids = torch.tensor([[0, 1, 2, 3], [0, 1, 4, 5]], device=model.device) + middle
    logits = model(input_ids=ids, use_cache=False).logits.float()
    change = (logits[0] - logits[1]).nan_to_num(0).abs()
    # Experts see other batches for the two texts, so even a causal model may differ by its rounding.
    if change[:2].max() > change[2:].max() * torch.finfo(model.dtype).eps ** 0.5:
        raise InputError(
            f"In this {model.config.model_type} model a token sees those after it, as in a masked model, so "
            "an answer would predict itself. Give a causal model."
        )


def check_finite(values: torch.Tensor) -> None:
    if not values.isfinite().all():
        raise InputError(
            "The model's logits are not finite. Its weights are damaged, or its numbers overflow, as they "
            "can in float16: try bfloat16 or float32."
        )
