"""Plain greedy text, whatever a checkpoint's `generation_config` asks for."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import torch

from routebench_dataset.models.base import first_line
from routebench_dataset.models.hf.likelihood import last_logits, score_plainly
from routebench_dataset.models.hf.prefix import Prefix
from routebench_dataset.models.hf.prompting import Ids, Prompter
from routebench_dataset.models.hf.supported import check_finite, equal_but_for_rounding, rope_scale
from routebench_dataset.replies import CutReply

GREEDY = {"do_sample": False, "num_beams": 1, "num_return_sequences": 1, "use_cache": True}
KEPT_SETTINGS = ("bos_token_id", "decoder_start_token_id", "transformers_version", "_from_model_config")


@torch.no_grad()
def continue_greedily(
    model: Any, prompter: Prompter, batch: Sequence[Ids], max_tokens: int, prefix: Prefix
) -> list[str]:
    """The prompts have one length, and begin with `prefix`. In plain text, a reply is one line."""
    input_ids = torch.tensor(batch, device=model.device)
    start = 1 if model.config.is_encoder_decoder else input_ids.shape[1]
    ends = end_tokens(model, prompter.tokenizer)

    def replies(ids: torch.Tensor) -> list[list[int]]:
        # An end token need not be a special one, so skipping those is not enough.
        return [list(takewhile(lambda token: token not in ends, row)) for row in ids[:, start:].tolist()]

    def line_ended(ids: torch.Tensor, scores: Any, **_: Any) -> torch.Tensor:
        return torch.tensor([_line_ended(prompter, reply) for reply in replies(ids)], device=ids.device)

    def finite(ids: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        check_finite(logits.amax(-1))
        return logits

    pad = prompter.tokenizer.pad_token_id
    output = _generate(
        model,
        input_ids,
        max_new_tokens=max_tokens,
        eos_token_id=ends or None,
        pad_token_id=prompter.tokenizer.eos_token_id if pad is None else pad,
        logits_processor=[finite],
        stopping_criteria=[] if prompter.chat else [line_ended],
        **prefix.inputs(len(batch)),
    )
    return [_text(prompter, reply, max_tokens) for reply in replies(output)]


@torch.no_grad()
def continue_plainly(model: Any, prompter: Prompter, batch: Sequence[Ids], max_tokens: int) -> list[str]:
    """`continue_greedily` for a causal model, with a whole forward pass for each token and no cache."""
    ends, texts = end_tokens(model, prompter.tokenizer), []
    for prompt in batch:
        reply: list[int] = []
        while len(reply) < max_tokens and (prompter.chat or not _line_ended(prompter, reply)):
            logits = last_logits(model, (*prompt, *reply), 1)
            check_finite(logits.amax())
            if (token := int(logits.argmax())) in ends:
                break
            reply.append(token)
        texts.append(_text(prompter, reply, max_tokens))
    return texts


@torch.no_grad()
def generate_is_exact(model: Any) -> bool:
    """Whether `generate` gets the logits of a plain pass. For RoBERTa, it numbers the positions otherwise."""
    middle = model.config.get_text_config().vocab_size // 2
    prompt = tuple(range(middle, middle + 4))
    ids = torch.tensor([prompt], device=model.device)
    output = _generate(model, ids, max_new_tokens=3, output_logits=True, return_dict_in_generate=True)
    plain = score_plainly(model, prompt, tuple(output.sequences[0, len(prompt) :].tolist()))
    return equal_but_for_rounding(torch.cat(output.logits).log_softmax(-1).amax(-1), plain, model.dtype)


def keeps_scale(model: Any, length: int, max_tokens: int) -> bool:
    """Whether the rotary scale stays the same throughout a reply. If not, cached keys would go stale."""
    return rope_scale(model, length) == rope_scale(model, length + max_tokens - 1)


def end_tokens(model: Any, tokenizer: Any) -> list[int]:
    """A chat model may end its turn with the tokenizer's end token, and its config list another."""
    listed = getattr(model, "generation_config", tokenizer).eos_token_id
    return sorted({*(listed if isinstance(listed, list) else [listed]), tokenizer.eos_token_id} - {None})


def _generate(model: Any, ids: torch.Tensor, **settings: Any) -> Any:
    # `generate` fills each setting that it is not given from the checkpoint, so each is given, as None.
    cleared = {
        name: None
        for name, value in model.generation_config.to_dict().items()
        if value is not None and name not in KEPT_SETTINGS
    }
    return model.generate(input_ids=ids, attention_mask=torch.ones_like(ids), **cleared | GREEDY | settings)


def _line_ended(prompter: Prompter, reply: list[int]) -> bool:
    return "\n" in prompter.decode(reply).lstrip()


def _text(prompter: Prompter, reply: list[int], max_tokens: int) -> str:
    text = prompter.decode(reply).strip()
    if not prompter.chat:
        return first_line(text)
    return CutReply(text) if len(reply) == max_tokens else text
