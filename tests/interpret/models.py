"""Tiny real models of each kind that can be hooked."""

from functools import cache

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from routebench_dataset.episodes.splits import Split
from routebench_dataset.models.dense.architecture import VALUES, Architecture, make_tokenizer
from routebench_dataset.models.dense.network import Network
from routebench_dataset.models.dense.regressor import DenseRegressor
from routebench_dataset.models.hf.local import LocalModel

STOCK = {
    "llama": {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2},
    "gpt2": {"n_embd": 16, "n_layer": 2, "n_head": 2},
}


@cache
def rows(config, count):
    return Split(config, "test").table(count).to_pylist()


@cache
def tokenizer():
    return make_tokenizer(4, 1024)


def dense(encoding, experts=0, **more):
    shape = {
        "layers": 2,
        "width": 16,
        "heads": 2,
        "feed_forward": 16,
        "init_std": 0.3,
        "dimensions": 4,
    } | more
    network = Network.untrained(Architecture(encoding=encoding, experts=experts, **shape), seed=1).eval()
    return DenseRegressor(network, tokenizer(), name="small", default_config="pairwise_tiny")


def stock(architecture, **more):
    """A language model with random weights, whose every token is a number."""
    ends = {"bos_token_id": None, "eos_token_id": None, "tie_word_embeddings": False}
    config = AutoConfig.for_model(
        architecture,
        vocab_size=len(tokenizer()),
        initializer_range=0.3,
        **STOCK[architecture],
        **ends,
        **more,
    )
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config)
    model.lm_head.weight.data[len(VALUES) :] = 0
    return LocalModel(model, tokenizer(), name=architecture)
