"""Plain greedy text, whatever a checkpoint's `generation_config` asks for."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import torch

from routebench_dataset.models.base import first_line
from routebench_dataset.models.hf.prefix import Prefix
from routebench_dataset.models.hf.prompting import Ids, Prompter
from routebench_dataset.models.hf.supported import check_finite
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
        ended = ["\n" in prompter.decode(reply).lstrip() for reply in replies(ids)]
        return torch.tensor(ended, device=ids.device)

    def finite(ids: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        check_finite(logits.amax(-1))
        return logits

    # `generate` fills each setting that it is not given from the checkpoint, so each is given, as None.
    cleared = {
        name: None
        for name, value in model.generation_config.to_dict().items()
        if value is not None and name not in KEPT_SETTINGS
    }
    pad = prompter.tokenizer.pad_token_id
    settings = {
        "max_new_tokens": max_tokens,
        "eos_token_id": ends or None,
        "pad_token_id": prompter.tokenizer.eos_token_id if pad is None else pad,
    }
    output = model.generate(
        input_ids=input_ids,
        attention_mask=torch.ones_like(input_ids),
        logits_processor=[finite],
        stopping_criteria=[] if prompter.chat else [line_ended],
        **cleared | GREEDY | settings | prefix.inputs(len(batch)),
    )
    if not prompter.chat:
        return [first_line(prompter.decode(reply)) for reply in replies(output)]
    texts = [(prompter.decode(reply).strip(), len(reply) == max_tokens) for reply in replies(output)]
    return [CutReply(text) if cut else text for text, cut in texts]


def end_tokens(model: Any, tokenizer: Any) -> list[int]:
    """A chat model may end its turn with the tokenizer's end token, and its config list another."""
    listed = getattr(model, "generation_config", tokenizer).eos_token_id
    return sorted({*(listed if isinstance(listed, list) else [listed]), tokenizer.eos_token_id} - {None})
