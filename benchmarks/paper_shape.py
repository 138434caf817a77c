"""The `paper` recipe at its heaviest, on a model of Qwen3.5-4B's shape that needs no download."""

from dataclasses import replace
from typing import Any

from transformers import AutoConfig

from routebench_dataset.models.hf.random_qwen import small_tokenizer
from routebench_dataset.sweeps.recipes import read_recipe
from routebench_dataset.training.lora.recipe import LoraRecipe
from routebench_dataset.training.lora.run import LoraExperiment

GIB = 2**30
CARD_GIB = 36
"""What torch may use of a 40 GB card, with room left for the driver."""
QWEN_4B = {
    "vocab_size": 248_320,
    "hidden_size": 2560,
    "intermediate_size": 9216,
    "num_hidden_layers": 32,
    "full_attention_interval": 4,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "tie_word_embeddings": True,
}


def config_and_tokenizer(**changes: Any) -> tuple[Any, Any]:
    """The tokenizer has few words, so it makes a document longer than a real one does."""
    tokenizer = small_tokenizer(2000)
    config = AutoConfig.for_model("qwen3_5_text", eos_token_id=tokenizer.eos_token_id, **QWEN_4B | changes)
    return config, tokenizer


def heaviest_run(**axes: list[int]) -> LoraExperiment:
    """The largest cell's run, with one batch of its longest documents for a corpus."""
    recipe = read_recipe("paper")
    assert isinstance(recipe, LoraRecipe)
    largest = {"categories": [max(recipe.categories)], "docs": [max(recipe.docs)]} | axes
    _, experiment = next(recipe.model_copy(update=largest).experiments())
    by_length = sorted(experiment.corpus.documents, key=lambda document: len(document["text"]))
    longest = by_length[-experiment.settings.batch_size :]
    return replace(experiment, corpus=replace(experiment.corpus, documents=longest))
