"""Perplexity on general text: what fine-tuning cost the model elsewhere."""

import math
from collections.abc import Iterable

from routebench_dataset.errors import InputError
from routebench_dataset.models.hf.local import LocalModel, context_length

WINDOW = 256
MAX_TOKENS = 20_000


def perplexity(model: LocalModel, texts: Iterable[str]) -> tuple[float, int]:
    """The perplexity of about the first `MAX_TOKENS` tokens, and their count.

    Each text is read alone, in windows that overlap by one token, so all but its first token are predicted.
    If the tokenizer begins a text with a special token, so does every window: many models fail without it.
    """
    opening = model.prompter.opening()
    limit = context_length(model.model)
    size = WINDOW if limit is None else min(WINDOW, limit - len(opening))
    windows = []
    tokens = 0
    for text in texts:
        (ids,) = model.prompter.prompts([text])
        for start in range(0, len(ids) - 1, size):
            if tokens < MAX_TOKENS:
                first = opening + ids[start : start + 1] if start else ids[:1]
                windows.append((first, ids[start + 1 : start + 1 + size]))
                tokens += len(windows[-1][1])
    if not windows:
        raise InputError("The perplexity text is too short: no text in it has two tokens.")
    # A few windows at a time, since every position here needs the logits of the whole vocabulary.
    total = sum(sum(model.score_ids(windows[start : start + 8])) for start in range(0, len(windows), 8))
    if not -700 < total / tokens <= 0:
        raise InputError("The model's perplexity is not a finite number.")
    return math.exp(-total / tokens), tokens
