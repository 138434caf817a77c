"""How much disk a LoRA run will take, worked out offline."""

from functools import cache
from importlib.util import find_spec
from typing import NamedTuple

from routebench_dataset.errors import InputError
from routebench_dataset.models.builtin import BUILTINS, local_folder
from routebench_dataset.training.lora.settings import LoraSettings


class AdapterShape(NamedTuple):
    per_rank: int
    """LoRA's parameters at rank 1, with those on stacked experts."""
    embedding: int


# So that the paper's sweep can be sized without the model: 0.52 GB at rank 64, and a 248,320 × 2,560
# embedding.
KNOWN = {"Qwen/Qwen3.5-4B": AdapterShape(per_rank=2_030_000, embedding=248_320 * 2560)}


def run_bytes(model: str, dtype: str, settings: LoraSettings) -> int | None:
    """None if the model's config is not on this machine."""
    shape = KNOWN.get(model) or _local_shape(model)
    if shape is None:
        return None
    lora = shape.per_rank * settings.rank
    matrices = 2 * shape.embedding * settings.train_embeddings
    adapter = 4 * lora + (2 if dtype == "bfloat16" else 4) * matrices
    moments = 8 * (lora + matrices) * settings.keep_optimizer
    return adapter + (1 + settings.checkpoints) * (adapter + moments)


@cache
def _local_shape(model: str) -> AdapterShape | None:
    if not all(map(find_spec, ("torch", "transformers", "peft"))):
        return None
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    from routebench_dataset.training.lora.layers import weights_per_rank

    if (builtin := BUILTINS.get(model)) and builtin.make:
        empty, _ = builtin.make()
    else:
        try:
            config = AutoConfig.from_pretrained(
                local_folder(model) or model, local_files_only=True, trust_remote_code=False
            )
            with torch.device("meta"):
                empty = AutoModelForCausalLM.from_config(config, trust_remote_code=False)
        except (OSError, ValueError):
            return None
    try:
        return AdapterShape(weights_per_rank(empty), empty.get_input_embeddings().weight.numel())
    except InputError:  # training will refuse it
        return None
