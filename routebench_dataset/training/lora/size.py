"""How much disk a LoRA run will take, worked out offline."""

from functools import cache
from importlib.util import find_spec
from typing import NamedTuple

from routebench_dataset.models.builtin import BUILTINS, local_folder
from routebench_dataset.training.lora.settings import LoraSettings


class AdapterShape(NamedTuple):
    per_rank: int
    """The sum of the inputs and outputs of the linear layers: LoRA's parameters at rank 1."""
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
    if not (find_spec("torch") and find_spec("transformers")):
        return None
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM
    from transformers.pytorch_utils import Conv1D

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
    head = empty.get_output_embeddings()
    layers = [m for m in empty.modules() if isinstance(m, torch.nn.Linear | Conv1D) and m is not head]
    return AdapterShape(sum(sum(layer.weight.shape) for layer in layers), head.weight.numel())
