"""Perplexity, and a question's log-odds with its gradient."""

import math
from collections.abc import Iterable

import torch

from routebench_dataset.errors import InputError
from routebench_dataset.models.base import ForcedChoice
from routebench_dataset.models.hf.local import LocalModel, context_length
from routebench_dataset.rules import Question


def log_odds(model: LocalModel, question: Question, recollection: str | None = None) -> torch.Tensor:
    """The log-odds of a question's answer against its other choices.

    Each choice has the score that `evaluate_rules` compares: the log-probability of all its tokens, without
    dropout, less that after the neutral prompt if there is one. With two choices, the log-odds are the
    difference of their scores, and are positive when the model answers rightly.

    Args:
        model: A transformers model, as `load_model` gives it. Gradients reach each weight that requires them.
        question: A row of `make_questions`.
        recollection: For a `self` question, the rule as the model recalled it.

    Returns:
        A scalar.

    Raises:
        InputError: A `self` question has no recollection, or the prompt does not fit the model's context.
    """
    if question["recall_prompt"] and recollection is None:
        raise InputError(f"{question['id']} is asked under the model's own recollection. Give that too.")
    asked = ForcedChoice.of(question, recollection)
    scores = _scores(model, asked.text, asked.choices)
    if asked.neutral_prompt is not None:
        scores = scores - _scores(model, asked.context + asked.neutral_prompt, asked.choices)
    right = asked.choices.index(question["answer"])
    return scores[right] - torch.cat([scores[:right], scores[right + 1 :]]).logsumexp(0)


def _scores(model: LocalModel, prompt: str, choices: tuple[str, ...]) -> torch.Tensor:
    return model.log_probabilities(model.prompter.pairs([(prompt, choice) for choice in choices]))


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
