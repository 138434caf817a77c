"""Real architectures with tiny random weights, and the plain scoring that the fast path must agree with."""

from functools import cache

import torch
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, PreTrainedTokenizerFast

from routebench_dataset.models.hf.random_qwen import random_qwen, small_tokenizer
from routebench_dataset.rules import default_rules, make_questions

DECODER = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "initializer_range": 0.3,  # large, so that every token of the context matters
}
CONFIGS = {
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 2, "initializer_range": 0.3},
    "t5": {
        "d_model": 32,
        "d_kv": 16,
        "d_ff": 48,
        "num_layers": 2,
        "num_heads": 2,
        "decoder_start_token_id": 0,
    },
}
EXPERTS = {"head_dim": 16, "num_experts_per_tok": 2}
# What each needs beside `DECODER`. They differ in their layers, their norms and what they do to the logits.
ARCHITECTURES = {
    "llama": {},
    "gpt2": {},
    "gpt_neox": {},
    "gemma2": {"head_dim": 16, "final_logit_softcapping": 2.0},
    "cohere": {"logit_scale": 0.25},
    "granite": {"logits_scaling": 4.0, "embedding_multiplier": 3.0},
    "phi": {},
    "falcon": {},
    "bloom": {},
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": 16},
    "qwen3.5": {},
    "qwen3_moe": EXPERTS | {"num_experts": 4, "moe_intermediate_size": 16},
    "mixtral": EXPERTS | {"num_local_experts": 4},
    "llama4_text": EXPERTS | {"num_local_experts": 4, "intermediate_size_mlp": 48},
    "mamba": {"state_size": 4, "num_hidden_layers": 1},
    "mamba2": {
        "state_size": 4,
        "num_hidden_layers": 1,
        "num_heads": 4,
        "head_dim": 16,
        "n_groups": 1,
        "chunk_size": 16,
    },
}
# A pass of more than 12 tokens scales its positions in another way than a shorter one.
LONG_ROPE = {
    "max_position_embeddings": 48,
    "rope_parameters": {
        "rope_type": "longrope",
        "rope_theta": 1e4,
        "factor": 4.0,
        "short_factor": [1.0] * 8,
        "long_factor": [4.0] * 8,
        "original_max_position_embeddings": 12,
    },
}
byte_tokenizer = cache(small_tokenizer)


@cache
def sentencepiece_tokenizer(template="<s> $A"):
    """As Llama's: it starts every text with a word-start mark. "Cedar" is one token, and "Birch" several."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.pre_tokenizer = pre_tokenizers.Split("▁", "merged_with_next")
    tokenizer.decoder = decoders.Metaspace()
    texts = [row["prompt"].replace("Birch", "Cedar") for row in make_questions(default_rules().first(2))]
    alphabet = [chr(code) for code in range(33, 127)]
    trainer = trainers.BpeTrainer(
        vocab_size=330,
        special_tokens=["<unk>", "<s>", "</s>"],
        initial_alphabet=alphabet,
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.post_processor = processors.TemplateProcessing(
        template, special_tokens=[("<s>", 1), ("</s>", 2)]
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, unk_token="<unk>", bos_token="<s>", eos_token="</s>"
    )


def tiny(kind, seed=0, **overrides):
    torch.manual_seed(seed)
    if kind == "qwen3.5":
        model, tokenizer = random_qwen()
        for matrix in (parameter for parameter in model.parameters() if parameter.ndim > 1):
            torch.nn.init.normal_(matrix, std=0.3)
        return model, tokenizer
    templates = {"llama": "<s> $A", "t5": "$A </s>"}
    tokenizer = sentencepiece_tokenizer(templates[kind]) if kind in templates else byte_tokenizer()
    ids = {
        "vocab_size": len(tokenizer),
        "eos_token_id": tokenizer.eos_token_id,
        "bos_token_id": None,
        "pad_token_id": 0,
    }
    config = AutoConfig.for_model(kind, **ids | CONFIGS.get(kind, DECODER) | overrides)
    return (AutoModelForSeq2SeqLM if kind == "t5" else AutoModelForCausalLM).from_config(
        config
    ).eval(), tokenizer


def save_tiny(kind, folder, **overrides):
    for part in tiny(kind, **overrides):
        part.save_pretrained(folder)
    return folder


@torch.no_grad()
def plain_score(model, tokenizer, prompt, answer):
    """One prompt and one answer in one forward pass: no batch, no padding, nothing shared."""
    head = tokenizer(prompt).input_ids
    if model.config.is_encoder_decoder:
        labels = tokenizer(answer, add_special_tokens=False).input_ids
        return -model(torch.tensor([head]), labels=torch.tensor([labels])).loss.item() * len(labels)
    whole = tokenizer(f"{prompt} {answer}").input_ids
    assert whole[: len(head)] == head
    log_probs = model(torch.tensor([whole])).logits[0].log_softmax(-1)
    return sum(log_probs[place - 1, whole[place]].item() for place in range(len(head), len(whole)))


@torch.no_grad()
def logits(model, ids=((5, 9, 14, 3, 77, 120),)):
    return model(input_ids=torch.tensor(ids)).logits
