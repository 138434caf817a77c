"""A tiny random Qwen3.5, made from a seed: the `paper` recipe's architecture, with nothing to download."""

from typing import Any

import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from routebench_dataset.rules import default_rules, make_documents, make_questions

END = "<|endoftext|>"


def small_tokenizer(size: int = 500) -> Any:
    rules = default_rules()
    texts = [row["text"] for row in make_documents(rules, 1, None)]
    texts += [row["prompt"] for row in make_questions(rules.first(2))]
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(texts, vocab_size=size, special_tokens=[END], show_progress=False)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer._tokenizer, eos_token=END, pad_token=END)


def random_qwen() -> tuple[Any, Any]:
    tokenizer = small_tokenizer()
    config = AutoConfig.for_model(
        "qwen3_5_text",
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        layer_types=["linear_attention", "full_attention"],
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=16,
        linear_num_key_heads=1,
        linear_num_value_heads=1,
        linear_key_head_dim=16,
        linear_value_head_dim=16,
        tie_word_embeddings=True,
        eos_token_id=tokenizer.eos_token_id,
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return AutoModelForCausalLM.from_config(config).eval(), tokenizer
