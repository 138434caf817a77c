"""A Llama with a byte-level tokenizer, as the float32 file that llama.cpp serves.

llama.cpp's converter is in none of its packages, and takes only the tokenizers that it knows.
"""

import json
from pathlib import Path
from typing import Any

import gguf
from safetensors.torch import load_file


def write_gguf(folder: Path, file: Path, pre_tokenizer: str) -> None:
    """`pre_tokenizer` is llama.cpp's name for the way that the tokenizer splits words."""
    config = json.loads((folder / "config.json").read_text())
    heads, shared_heads = config["num_attention_heads"], config["num_key_value_heads"]
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(shared_heads)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])
    writer.add_eos_token_id(config["eos_token_id"])
    _add_tokenizer(writer, json.loads((folder / "tokenizer.json").read_text("utf-8")), pre_tokenizer)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(folder / "model.safetensors").items():
        # transformers rotates the two halves of a head, and llama.cpp its neighbouring pairs.
        if count := {"q_proj": heads, "k_proj": shared_heads}.get(name.split(".")[-2]):
            tensor = tensor.reshape(count, 2, -1, tensor.shape[1]).transpose(1, 2).reshape(tensor.shape)
        writer.add_tensor(str(names.get_name(name, try_suffixes=[".weight"])), tensor.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer: Any, tokenizer: dict[str, Any], pre_tokenizer: str) -> None:
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    special = {token["content"] for token in tokenizer["added_tokens"]}

    def entry(token: str) -> tuple[str, gguf.TokenType]:
        if token in special:
            return token, gguf.TokenType.CONTROL
        if not merges and len(token) > 1:  # the pocket model's words and phrases, which are matched whole
            return token.replace("Ġ", " ").replace("Ċ", "\n"), gguf.TokenType.USER_DEFINED
        return token, gguf.TokenType.NORMAL

    tokens, types = zip(*map(entry, sorted(vocabulary, key=vocabulary.get)), strict=True)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_add_bos_token(False)
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    # llama.cpp wants at least one merge. This one, of two zero bytes, never applies.
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges] or ["Ā Ā"])
