"""Saving and loading. Weights are safetensors in float32, and `dense.json` marks the folder as ours.

A `tokens` folder is a stock causal language model with its tokenizer. A `rows` folder has no `config.json`,
so that no Auto class takes it for one.
"""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import nn
from transformers import AutoModelForCausalLM, GenerationConfig

from routebench_dataset.errors import InputError
from routebench_dataset.files import read_json, validate, write_json
from routebench_dataset.formats import Format
from routebench_dataset.models.checkpoint import DENSE_RECORD, Checkpoint
from routebench_dataset.models.dense.architecture import Architecture
from routebench_dataset.models.dense.ends import TokenHead
from routebench_dataset.models.dense.network import Network, backbone_config
from routebench_dataset.models.dense.regressor import DenseRegressor
from routebench_dataset.models.dense.vocabulary import VALUES
from routebench_dataset.models.hf.pretrained import choose_device, choose_dtype, load_pretrained
from routebench_dataset.models.location import Location

WEIGHTS = "model.safetensors"


def save(model: DenseRegressor, folder: Path) -> None:
    """Write a model that was made here, by training or as an untrained twin."""
    folder.mkdir(parents=True, exist_ok=True)
    network = model.network
    if isinstance(network.head, TokenHead):
        _save_language_model(model, network.head, folder)
    else:
        save_file(network.state_dict(), folder / WEIGHTS)
    record = {"architecture": model.architecture.model_dump(), "default_config": model.default_config}
    write_json(folder / DENSE_RECORD, {"format_version": Format.DENSE_MODEL.version} | record)


def load(location: Location, name: str, device: str = "auto", dtype: str = "auto") -> DenseRegressor:
    place = choose_device(device)
    # Rounding moves answers between solvers, so half precision is only on request.
    precision = choose_dtype("float32" if dtype == "auto" else dtype, place)
    record = read_json(location.require(DENSE_RECORD), Format.DENSE_MODEL)
    architecture = validate(Architecture, record.get("architecture", {}), f"{name}: {DENSE_RECORD}")
    tokenizer = None
    try:
        if architecture.encoding == "tokens":
            stock, tokenizer = load_pretrained(
                Checkpoint(name, "dense", location), device="cpu", dtype="float32"
            )
            head = nn.Linear(architecture.width, len(VALUES), bias=False, device="meta")
            head.weight = nn.Parameter(stock.lm_head.weight[: len(VALUES)].clone())
            network = Network(architecture, stock.model, stock.get_input_embeddings(), head)
        else:
            network = Network.untrained(architecture, seed=0)
            network.load_state_dict(load_file(location.require(WEIGHTS)))
        config = record["default_config"]
    except (SafetensorError, RuntimeError, KeyError) as error:
        raise InputError(f"{name} is damaged: {' '.join(str(error).split())[:200]}") from None
    return DenseRegressor(
        network.to(place).eval(), tokenizer, name=name, default_config=config, dtype=precision
    )


@torch.no_grad()
def _save_language_model(model: DenseRegressor, head: TokenHead, folder: Path) -> None:
    size, pad = len(model.tokenizer), model.tokenizer.pad_token_id
    with torch.device("meta"):
        stock = AutoModelForCausalLM.from_config(
            backbone_config(model.architecture, vocab_size=size, pad_token_id=pad)
        )
    weights = model.backbone.state_dict(prefix="model.") | {
        "model.embed_tokens.weight": model.network.embed(torch.arange(size, device=model.device)),
        "lm_head.weight": head.matrix(),
    }
    stock.load_state_dict(weights, assign=True)
    stock.generation_config = GenerationConfig(max_new_tokens=1, pad_token_id=pad)  # an answer is one token
    stock.save_pretrained(folder)
    model.tokenizer.save_pretrained(folder)
